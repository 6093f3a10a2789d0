"""Pairs a candidate's parameters and buffers with the baseline's."""

from collections.abc import Callable

from kernelsight.optimize.judge.messages import Slot


def _squeezed(slot: Slot) -> list[int]:
    return [size for size in slot.shape if size != 1]


_RULES: tuple[Callable[[Slot, Slot], bool], ...] = (
    lambda one, other: one.name == other.name and one.shape == other.shape,
    # Both models are built from one seed, so the same layer under another name often has the same values.
    lambda one, other: one.mark is not None and one.mark == other.mark and _squeezed(one) == _squeezed(other),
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
