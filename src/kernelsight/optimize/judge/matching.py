"""Pairs a candidate's parameters and buffers with the baseline's."""

from collections.abc import Callable

from kernelsight.optimize.judge.messages import Slot


def _squeezed(slot: Slot) -> list[int]:
    return [size for size in slot.shape if size != 1]


def _sizes(slot: Slot) -> list[int]:
    return sorted(_squeezed(slot))


def _start_alike(one: Slot, other: Slot) -> bool:
    """Tells apart a norm's weight, bias, mean and variance, in whatever order they were written."""
    return one.fill is not None and (one.fill, one.learned) == (other.fill, other.learned)


_RULES: tuple[Callable[[Slot, Slot], bool], ...] = (
    lambda one, other: one.name == other.name and one.shape == other.shape,
    lambda one, other: one.name == other.name and _squeezed(one) == _squeezed(other),
    # Both models are built from one seed, so the same layer under another name often has the same values.
    lambda one, other: one.mark is not None and one.mark == other.mark and _sizes(one) == _sizes(other),
    lambda one, other: _start_alike(one, other) and one.shape == other.shape,
    lambda one, other: _start_alike(one, other) and _squeezed(one) == _squeezed(other),
    lambda one, other: one.shape == other.shape,
    lambda one, other: _squeezed(one) == _squeezed(other),
)


def matched(baseline: list[Slot], candidate: list[Slot]) -> dict[str, str]:
    """The candidate's name for each of the baseline's that has a counterpart: by name, or else by order and shape."""
    names: dict[str, str] = {}
    left = list(candidate)
    for rule in _RULES:
        for slot in baseline:
            if slot.name not in names and (found := next((other for other in left if rule(slot, other)), None)):
                names[slot.name] = found.name
                left.remove(found)
    return names
