"""Max and average pooling, as loops over the window inside whichever kernel reads the result."""

import math
from contextlib import ExitStack
from dataclasses import dataclass

from torch.fx import Node

from kernelsight.optimize.generate.codegen.functions import NEUTRAL
from kernelsight.optimize.generate.codegen.kernel import Axis, Index, Kernel
from kernelsight.optimize.generate.codegen.lazy import Lazy, once
from kernelsight.optimize.generate.codegen.program import Program
from kernelsight.optimize.generate.nodes import is_float, operator_name, shape_of
from kernelsight.optimize.graph.operators import arguments, per_axis

_NAMES = {f"{kind}_pool{rank}d": rank for kind in ("max", "avg") for rank in (1, 2, 3)}
_MOST_UNROLLED = 16
# Beyond this, overlapping windows would compute their source again too often.
_MOST_READS = 128


@dataclass(frozen=True)
class _Window:
    """The pooling along one axis."""

    source: Axis
    result: Axis | None
    size: int
    stride: int
    padding: int
    dilation: int

    def position(self, index: Index, tap: str) -> str:
        terms = [_times(index[self.result], self.stride)] if self.result else []
        terms += [_times(tap, self.dilation)] if tap else []
        return (" + ".join(terms) or "0") + (f" - {self.padding}" if self.padding else "")


def claim(node: Node, program: Program) -> bool:
    name = operator_name(node)
    rank = _NAMES.get(name, 0)
    if not (rank and is_float(node)):
        return False
    given = arguments(node)
    if given["ceil_mode"] or 1 in shape_of(given["self"])[-rank:]:
        return False
    sizes = per_axis(given["kernel_size"], rank)
    strides = per_axis(given["stride"] or sizes, rank)
    source = program.lazy(given["self"])
    overlaps = any(stride < size for stride, size in zip(strides, sizes, strict=True))
    repeats = source.window * math.prod(sizes) > _MOST_READS or (overlaps and source.lane)
    if {*source.lane} & {*source.axes[-rank:]} or (repeats and (source.window > 1 or source.lane)):
        source = program.materialize(given["self"])

    windows = []
    settings = sizes, strides, per_axis(given["padding"], rank), per_axis(given.get("dilation", 1), rank)
    for axis, length, size, stride, padding, dilation in zip(
        source.axes[-rank:], shape_of(node)[-rank:], *settings, strict=True
    ):
        assert axis is not None
        lost = dilation * (size - 1) + 1 - 2 * padding - stride
        formula = f"({axis.name} {'-' if lost > 0 else '+'} {abs(lost)})" if lost else axis.name
        formula += f" // {stride}"
        program.require(f"{formula} {'==' if length == 1 else '>='} 1")
        result = program.axis(f"{axis.name[0]}_POOLED", length, formula) if length > 1 else None
        windows.append(_Window(axis, result, size, stride, padding, dilation))
    divisor = given.get("divisor_override") or (math.prod(sizes) if given.get("count_include_pad") else None)
    program.bind(node, _pooled(source, windows, name[:3], divisor))
    return True


def _pooled(source: Lazy, windows: list[_Window], kind: str, divisor: int | None) -> Lazy:
    neutral = NEUTRAL["max" if kind == "max" else "sum"]

    def at(kernel: Kernel, index: Index) -> str:
        inner, inside = dict(index), []
        with ExitStack() as loops:
            for depth, window in enumerate(windows):
                letter = window.source.name[0].lower()
                tap = kernel.name(f"tap_{letter}")
                unrolled = source.window * math.prod(each.size for each in windows[depth:]) <= _MOST_UNROLLED
                loops.enter_context(kernel.loop(tap, f"{'tl.static_range' if unrolled else 'range'}({window.size})"))
                position = kernel.let(letter, window.position(index, tap))
                if window.padding:
                    inside.append(f"({position} >= 0) & ({position} < {window.source.name})")
                    position = kernel.let(letter, f"tl.minimum(tl.maximum({position}, 0), {window.source.name} - 1)")
                inner[window.source] = position
            value = source.at(kernel, inner)
            if inside:
                is_inside = kernel.let("inside", " & ".join(inside))
                value = kernel.let("padded", f"tl.where({is_inside}, {value}, {neutral})")
            pooled = kernel.accumulator("pooled", neutral, value, len(windows))
            kernel.line(f"{pooled} = maximum({pooled}, {value})" if kind == "max" else f"{pooled} += {value}")
            count = str(float(divisor or math.prod(window.size for window in windows)))
            if kind == "avg" and inside and not divisor:
                count = kernel.accumulator("count", "0.0", is_inside, len(windows))
                kernel.line(f"{count} += tl.where({is_inside}, 1.0, 0.0)")
        return pooled if kind == "max" else kernel.let("average", f"{pooled} / {count}")

    new = {window.source: window.result for window in windows}
    axes = tuple(axis and new.get(axis, axis) for axis in source.axes)
    order = tuple(result for axis in source.order if (result := new.get(axis, axis)))
    reads = source.window * math.prod(window.size for window in windows)
    return Lazy(axes, order, once(at), (*source.steps, f"{kind}_pool"), source.lane, reads, depth=source.depth + 1)


def _times(variable: str, factor: int) -> str:
    return variable if factor == 1 else f"{variable} * {factor}"
