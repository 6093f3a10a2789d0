"""Questions about the nodes of a traced graph."""

from typing import Any

import torch
from torch.fx import Node

FLOATS = (torch.float32, torch.bfloat16, torch.float16)


def operator_name(node: Node) -> str:
    """`add` for `aten.add.Tensor` and for `aten.add_.Tensor`; empty for what is no ATen operator."""
    if node.op != "call_function" or getattr(node.target, "namespace", None) != "aten":
        return ""
    return str(node.target.overloadpacket.__name__).removesuffix("_")


def arguments(node: Node) -> dict[str, Any]:
    """An ATen call's arguments under their names in its schema, defaults included."""
    found = {}
    for position, argument in enumerate(node.target._schema.arguments):
        given = node.args[position] if position < len(node.args) else argument.default_value
        found[argument.name] = node.kwargs.get(argument.name, given)
    return found


def shape_of(node: Node) -> tuple[int, ...]:
    return tuple(node.meta["val"].shape)


def is_float(node: Node) -> bool:
    """Whether the node is a tensor, not empty, that fp32 arithmetic can stand in for."""
    value = node.meta.get("val")
    return isinstance(value, torch.Tensor) and value.dtype in FLOATS and value.numel() > 0


def per_axis(value: Any, rank: int) -> list[int]:
    """A size, stride or padding with one entry for each of `rank` axes."""
    values = [value] if isinstance(value, int) else list(value)
    return values * rank if len(values) == 1 else values
