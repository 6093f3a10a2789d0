"""What a node means, whichever of ATen's spellings it has."""

import math
from collections.abc import Iterator
from dataclasses import dataclass
from operator import getitem
from typing import Any

import torch
from torch.fx import Node

from kernelsight.core.costs import REDUCTIONS
from kernelsight.optimize.graph.tracing import tensors

SPELLINGS = {"multiply": "mul", "divide": "div", "true_divide": "div", "subtract": "sub", "clip": "clamp"}


def name_of(node: object) -> str:
    """`conv2d`, or nothing for what is not an operator. The `min` of two tensors is `minimum`."""
    if not isinstance(node, Node) or node.op != "call_function":
        return ""
    if node.target is getitem:
        return "getitem"
    name: str = getattr(node.target, "overloadpacket", node.target).__name__
    if name in ("min", "max") and node.target._overloadname == "other":
        return f"{name}imum"
    return SPELLINGS.get(name, name)


def arguments(node: Node) -> dict[str, Any]:
    """By their names in the operator's schema, with the defaults."""
    declared = node.target._schema.arguments
    given = dict(zip((each.name for each in declared), node.args, strict=False))
    return {each.name: each.default_value for each in declared} | given | dict(node.kwargs)


def draws(node: Node) -> bool:
    """Whether it takes random numbers. A dropout that is off does not."""
    if torch.Tag.nondeterministic_seeded not in getattr(node.target, "tags", ()):
        return False
    given = arguments(node)
    return all(given.get(switch, True) for switch in ("train", "training", "dropout", "dropout_p", "p"))


def value(node: Node) -> torch.Tensor:
    return tensors(node)[0]


def alike(one: Node, other: Node) -> bool:
    return bool(value(one).shape == value(other).shape and value(one).dtype == value(other).dtype)


def number(operand: object) -> float | None:
    """The operand's value, if it is written in the model's code."""
    if isinstance(operand, Node):
        return number(operand.args[1]) if name_of(operand) == "full" and not operand.args[0] else None
    return operand if isinstance(operand, int | float) else None


def ancestors(node: Node) -> Iterator[Node]:
    """The node, and every node that it is computed from."""
    pending, seen = [node], {node}
    while pending:
        latest = pending.pop()
        yield latest
        fresh = set(latest.all_input_nodes) - seen
        seen |= fresh
        pending += fresh


def depends_on_inputs(node: object) -> bool:
    return isinstance(node, Node) and any(each.op == "placeholder" for each in ancestors(node))


@dataclass(frozen=True, slots=True)
class Reduction:
    name: str
    source: Node
    axes: tuple[int, ...]
    keepdim: bool

    @property
    def count(self) -> int:
        return math.prod(value(self.source).shape[axis] for axis in self.axes)


def reduction(node: Node) -> Reduction | None:
    """An adaptive average pool down to one value counts as a mean."""
    name = name_of(node)
    if name in REDUCTIONS:
        given, rank = arguments(node), value(node.args[0]).dim()
        axes = [given["dim"]] if isinstance(given.get("dim"), int) else given.get("dim") or range(rank)
        axes = sorted(axis % rank for axis in axes) if rank else []
        return Reduction(name, node.args[0], tuple(axes), bool(given.get("keepdim")))
    if name.startswith("adaptive_avg_pool") and set(value(node).shape[-int(name[-2]) :]) == {1}:
        rank = value(node).dim()
        return Reduction("mean", node.args[0], tuple(range(rank - int(name[-2]), rank)), True)
    return None


@dataclass(frozen=True, slots=True)
class Convolution:
    source: Node
    weight: Node
    bias: Node | None
    stride: list[int]
    padding: list[int]
    dilation: list[int]
    output_padding: list[int]
    groups: int
    transposed: bool

    @property
    def window(self) -> list[int]:
        return list(value(self.weight).shape[2:])


def convolution(node: object) -> Convolution | None:
    """Only of a batch, and with its padding given in numbers."""
    if not (isinstance(node, Node) and name_of(node)[:-2] in ("conv", "conv_transpose")):
        return None
    given, rank = arguments(node), int(name_of(node)[-2])
    if isinstance(given["padding"], str) or value(node).dim() != rank + 2:
        return None
    stride, padding, dilation, extra = (
        per_axis(given.get(key, 0), rank) for key in ("stride", "padding", "dilation", "output_padding")
    )
    operands = given["input"], given["weight"], given["bias"]
    return Convolution(*operands, stride, padding, dilation, extra, given["groups"], "transpose" in name_of(node))


def per_axis(setting: int | list[int], rank: int) -> list[int]:
    """A size, stride or padding with one entry for each of `rank` axes."""
    values = [setting] if isinstance(setting, int) else list(setting)
    return values * rank if len(values) == 1 else values
