"""Pointwise operators, and views that move no data."""

from dataclasses import replace

from torch.fx import Node

from kernelsight.optimize.generate.codegen.lazy import Axes, combined, present, reshaped
from kernelsight.optimize.generate.codegen.program import Program
from kernelsight.optimize.generate.nodes import is_float, operator_name, shape_of
from kernelsight.optimize.generate.ops.pointwise import expression, is_copy, is_pointwise
from kernelsight.optimize.graph.operators import arguments

RESHAPES = ("view", "reshape", "_unsafe_view", "squeeze", "unsqueeze", "flatten")
_LONGEST_CHAIN = 100


def claim(node: Node, program: Program) -> bool:
    name = operator_name(node)
    if is_pointwise(node) and not is_copy(node):
        _pointwise(node, program)
        return True
    if name == "clone" and is_pointwise(node):
        program.bind(node, replace(program.lazy(node.args[0]), stored=None))
        return True
    if not (is_pointwise(node) or name in (*RESHAPES, "permute", "transpose")):
        return False
    if name == "view" and "dtype" in arguments(node):
        return False
    source = node.args[0]
    if not (is_float(node) and node.meta["val"].dtype == source.meta["val"].dtype and program.is_lazy(source)):
        return False
    value = program.lazy(source)
    axes = _viewed(node, value.axes)
    if axes is None:
        return False
    if name in ("view", "reshape", "_unsafe_view"):
        for size, axis in zip(program.sizes_given(node), axes, strict=True):
            if size not in ("-1", actual := axis.name if axis else "1"):
                program.require(f"{actual} == {size}")
    elif name == "squeeze":
        chosen = arguments(node).get("dim", range(len(value.axes)))
        for axis in present(value.axes[at] for at in ([chosen] if isinstance(chosen, int) else chosen) if value.axes):
            program.require(f"{axis.name} > 1")
    program.bind(node, reshaped(value, axes))
    return True


def _viewed(node: Node, axes: Axes) -> Axes | None:
    name, given = operator_name(node), arguments(node)
    if name == "permute":
        return tuple(axes[position] for position in given["dims"])
    if name == "transpose" and axes:
        swapped = list(axes)
        swapped[given["dim0"]], swapped[given["dim1"]] = axes[given["dim1"]], axes[given["dim0"]]
        return tuple(swapped)
    if [axis.size for axis in present(axes)] != [size for size in shape_of(node) if size > 1]:
        return None
    remaining = iter(present(axes))
    return tuple(next(remaining) if size > 1 else None for size in shape_of(node))


def _pointwise(node: Node, program: Program) -> None:
    # The largest operand names the axes, and the others follow it.
    operands = sorted(node.all_input_nodes, key=lambda each: (-each.meta["val"].numel(), not program.is_lazy(each)))
    axes: Axes = (None,) * len(shape_of(node))
    for operand in operands:
        own = program.lazy(operand, axes).axes
        own = (None,) * (len(axes) - len(own)) + own
        # An outer product of a tensor with itself meets one axis in two places.
        clashes = [
            None if old or not new or new not in axes else program.axis("S", new.size, new.name)
            for old, new in zip(axes, own, strict=True)
        ]
        axes = tuple(old or clash or new for old, clash, new in zip(axes, clashes, own, strict=True))

    divisor = None
    if node.name in program.followed:  # A loss's mean over its batch.
        divisor = program.axis("BATCH", node.args[1], program.sizes_given(node)[0])

    values = []
    lane: tuple[object, ...] = ()
    for operand in operands:
        value = program.lazy(operand, axes)
        repeats = not {*present(axes)} <= {*value.axes, *value.lane}
        costly = repeats and (value.lane or value.window > 1)
        if costly or (lane and value.lane not in ((), lane)) or value.depth > _LONGEST_CHAIN:
            program.materialize(operand)
            value = program.lazy(operand, axes)
        lane = lane or value.lane
        values.append(value)

    def formula(*variables: str) -> str:
        if divisor:
            return f"{variables[0]} / {divisor.name}"
        return expression(node, dict(zip(operands, variables, strict=True)).__getitem__)

    name = operator_name(node)
    program.bind(node, combined(f"after_{name}", formula, *values, step=name))
