"""Reductions of lazy tensors: within a tile where they fit, else a sweep and then its partial results."""

from collections.abc import Callable, Sequence
from dataclasses import replace

from torch.fx import Node

from kernelsight.optimize.generate.codegen.functions import NEUTRAL, REDUCE
from kernelsight.optimize.generate.codegen.kernel import Axis, Index, Kernel, product
from kernelsight.optimize.generate.codegen.lazy import Lazy, combined, present, reshaped, size_of
from kernelsight.optimize.generate.codegen.program import Program
from kernelsight.optimize.generate.codegen.sweeps import sweep
from kernelsight.optimize.generate.codegen.text import grouped

_LONGEST_LANE = 8192
# A lane across the grain of memory leaves room for 32 rows, which keep the loads coalesced.
_LONGEST_CROSS_LANE = 128


def reducible(program: Program, node: Node, dimensions: Sequence[int], twice: bool = False) -> tuple[Lazy, list[Axis]]:
    """The node, and its axes at `dimensions`. `twice` says that a second pass will read it again."""
    value = program.lazy(node)
    over = list(present(value.axes[position] for position in dimensions))
    clashes = value.lane and {*value.lane} != {*over} and (twice or {*value.lane} & {*over})
    if clashes or (value.window > 1 and twice and not fits(value, over)):
        value = program.materialize(node)
    return value, over


def fits(source: Lazy, over: Sequence[Axis]) -> bool:
    """Whether a tile can hold all of `over`."""
    if source.lane or not over:
        return not over or {*source.lane} == {*over}
    limit = _LONGEST_LANE if source.order[-1] in over else _LONGEST_CROSS_LANE
    if source.window > 1:
        limit = max(limit, 4 * _LONGEST_CROSS_LANE)
    return size_of(over) * min(source.window, 4) <= limit


def reduced(program: Program, source: Lazy, over: Sequence[Axis], kind: str) -> Lazy:
    """The sum, max or min. The dimensions stay, with size 1, here and below."""
    if fits(source, over):
        return _within_tile(source, over, kind)
    (part,) = sweep(program, source, over, kind)
    return _without_splits(_within_tile(part, present(part.axes[-1:]), kind))


def exponentials(program: Program, source: Lazy, over: Sequence[Axis], finite: bool) -> tuple[Lazy, Lazy]:
    """A shift that keeps exponentials in range, and the sum of exp(source - shift).

    In torch an infinity passes through logsumexp, which takes a `finite` shift, and makes a softmax NaN.
    """
    shifting = "finite_or_zero({})" if finite else "{}"
    if fits(source, over):
        shift = combined("shift", shifting, _within_tile(source, over, "max", "peak"))
        return shift, _within_tile(combined("weight", "tl.exp({} - {})", source, shift), over, "sum", "total")
    peak, scaled = sweep(program, source, over, "exponentials")
    splits = present(peak.axes[-1:])
    shift = combined("shift", shifting, _within_tile(peak, splits, "max", "peak"))
    total = _within_tile(combined("weight", "{} * tl.exp({} - {})", scaled, peak, shift), splits, "sum", "total")
    return _without_splits(shift), _without_splits(total)


def moments(
    program: Program,
    source: Lazy,
    over: Sequence[Axis],
    regroup: Callable[[Lazy], Lazy] | None = None,
    also: Sequence[Axis] = (),
) -> tuple[Lazy, Lazy]:
    """The mean and the biased variance. `also` are more axes to reduce, which appear once `regroup` is applied."""
    count = grouped(product([*over, *also]))
    if regroup and (size_of(over) < 256 or fits(regroup(source), [*over, *also])):
        source, over, regroup, also = regroup(source), [*over, *also], None, ()
    if not regroup and fits(source, over):
        mean = combined("mean", f"{{}} / {count}", _within_tile(source, over, "sum", "total"))
        centred = combined("centred", "{} - {}", source, mean)
        squares = _within_tile(combined("square", "{0} * {0}", centred), over, "sum", "squares")
        return mean, combined("variance", f"{{}} / {count}", squares)
    counts, means, squares = (regroup(part) if regroup else part for part in sweep(program, source, over, "moments"))
    rest = [*also, *present(counts.axes[-1:])]
    total = _within_tile(combined("weighted", "{} * {}", counts, means), rest, "sum", "total")
    mean = combined("mean", f"{{}} / {count}", total)
    spread = combined("spread", "{0} + {1} * ({2} - {3}) * ({2} - {3})", squares, counts, means, mean)
    variance = combined("variance", f"{{}} / {count}", _within_tile(spread, rest, "sum", "squares"))
    return _without_splits(mean), _without_splits(variance)


def _within_tile(source: Lazy, over: Sequence[Axis], kind: str, hint: str = "") -> Lazy:
    if not over:
        return source

    def at(kernel: Kernel, index: Index) -> str:
        value = f"tl.where(col_mask, {source.at(kernel, index)}, {NEUTRAL[kind]})"
        return kernel.let(hint or f"after_{kind}", REDUCE[kind].format(value, 1), drop="col")

    axes = tuple(None if axis in over else axis for axis in source.axes)
    lane = source.lane or tuple(axis for axis in source.order if axis in over)
    return replace(source, axes=axes, at=at, lane=lane, stored=None)


def _without_splits(value: Lazy) -> Lazy:
    return reshaped(value, value.axes[:-1])
