"""The inputs that a check may use, in order of preference."""

from collections.abc import Callable, Generator
from typing import Any

import torch

from kernelsight.optimize.judge import inputs as variants
from kernelsight.optimize.judge.messages import BaselineTraits, Variant
from kernelsight.problem.tensors import copied, mapped


def input_choices(
    make: Callable[[], Any], variant: Variant, seed: int, traits: BaselineTraits, accepts: Callable[[Any], bool]
) -> Generator[Any, None, None]:
    """All free inputs varied at once, and then, in case one must stay as it is, each alone.

    `make` gives the inputs to start from, and `accepts` says whether the baseline runs on others.
    """
    given, free = make(), traits.free

    def changed(change: Callable[..., torch.Tensor], chosen: list[int], *more: int) -> Any:
        return mapped(given, lambda at, one: change(one, variant, *more, traits.bounds.get(at, variants.ANY)), chosen)

    if variant == "given":
        yield given
    elif variant in ("odd", "odd rows"):
        axes: set[tuple[int, int]] = set()
        for more in variants.cuts(given, leading_only=variant == "odd rows"):
            if not more <= axes and accepts(variants.cut(given, axes | more)):
                axes |= more
        if axes:
            yield variants.cut(given, axes)
    elif variant == "few rows":
        yield from (copied(parts[0]) for parts in variants.partitions(given))
    elif variant in ("nudged", "spliced"):
        if free:
            yield changed(variants.altered, free, seed)
    else:
        if variant not in variants.FACTORS:
            free = [number for number in free if variants.may_change_sign(traits.bounds.get(number))]
        each_alone = [[number] for number in free] if len(free) > 1 else []
        for chosen in filter(None, [free, *each_alone]):
            yield changed(variants.varied, chosen)
        if free and variant in variants.FACTORS:
            yield changed(variants.scaled, free)
