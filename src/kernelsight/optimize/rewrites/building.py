"""Adds nodes to a graph, and names what rules match."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, TypeAlias

from torch.fx import Node, map_arg

from kernelsight.optimize.graph.operators import Convolution, alike, depends_on_inputs, name_of, number, value
from kernelsight.optimize.graph.tracing import aten

LAYERS = ("linear", "matmul", "mm", "addmm")
Operand: TypeAlias = Node | float
Rewrite = tuple[Node, str]
"""What takes a node's place, and why."""
Rule = Callable[[Node], Rewrite | None]


def call(operator: Any, *args: Any, **kwargs: Any) -> Node:
    """A new node at the graph's insertion point, with its fake value."""
    first = args[0][0] if isinstance(args[0], list) else args[0]
    node = first.graph.call_function(operator, args, kwargs)
    with value(first).fake_mode:
        node.meta["val"] = operator(*map_arg(args, lambda each: each.meta["val"]), **kwargs)
    return node


def scaled(node: Node, factor: float) -> Node:
    return node if factor == 1 else call(aten.mul.Tensor, node, factor)


def reshaped(node: Node, shape: Any) -> Node:
    return node if list(value(node).shape) == list(shape) else call(aten.reshape.default, node, list(shape))


def reduced(name: str, node: Node, axes: list[int]) -> Node:
    """A sum or a mean that keeps its axes."""
    axes = [axis for axis in axes if value(node).shape[axis] != 1]
    if not axes:
        return node
    return call(aten.mean.dim if name == "mean" else aten.sum.dim_IntList, node, axes, True)


def convolved(conv: Convolution) -> Node:
    rank, common = len(conv.stride), (conv.source, conv.weight, conv.bias, conv.stride, conv.padding)
    if not conv.transposed:
        return call(getattr(aten, f"conv{rank}d").default, *common, conv.dilation, conv.groups)
    operator = getattr(getattr(aten, f"conv_transpose{rank}d"), "default" if rank == 1 else "input")
    return call(operator, *common, conv.output_padding, conv.groups, conv.dilation)


@dataclass(frozen=True, slots=True)
class Linear:
    source: Node
    weight: Node
    bias: Node | None
    outputs: int
    """The weight's axis that runs over the outputs."""

    def with_weights(self, weight: Node, bias: Node | None) -> Node:
        weight = call(aten.t.default, weight) if self.outputs else weight
        return call(aten.linear.default, self.source, weight, bias)


def linear(node: Node) -> Linear | None:
    """A linear layer, or a GEMM with one matrix on its right."""
    name = name_of(node)
    if name not in LAYERS or node.kwargs:
        return None
    operands: Any = (*node.args[1:], node.args[0]) if name == "addmm" else (*node.args, None)
    source, weight, bias = operands[:3]
    if value(weight).dim() != 2:
        return None
    if bias is not None and value(bias).shape != value(node).shape[-1:]:
        return None
    if name != "linear" and name_of(weight) in ("t", "numpy_T"):
        return Linear(source, weight.args[0], bias, 0)
    return Linear(source, weight, bias, int(name != "linear"))


@dataclass(frozen=True, slots=True)
class AffineStep:
    """`source + other`, or minus, times or over it, where `other` is a number or comes from the parameters alone."""

    name: str
    source: Node
    other: Operand

    @property
    def shifts(self) -> bool:
        return self.name in ("add", "sub")

    @property
    def varies_along(self) -> set[int]:
        shape = value(self.other).shape if isinstance(self.other, Node) else ()
        return {axis for axis, size in enumerate(shape, value(self.source).dim() - len(shape)) if size != 1}

    def applied(self, node: Node, other: Operand) -> Node:
        return call(getattr(aten, self.name).Tensor, node, other)


def affine_step(node: Node) -> AffineStep | None:
    name = name_of(node)
    if name not in ("add", "sub", "mul", "div") or node.kwargs or len(node.args) != 2:
        return None
    source, other = node.args
    if name in ("add", "mul") and depends_on_inputs(other):
        source, other = other, source
    if depends_on_inputs(other) or not depends_on_inputs(source) or not alike(source, node):
        return None
    if (written := number(other)) is not None:
        return AffineStep(name, source, written) if abs(written) < float("inf") and (written or name != "div") else None
    same_type = isinstance(other, Node) and value(other).dtype == value(node).dtype
    return AffineStep(name, source, other) if same_type else None
