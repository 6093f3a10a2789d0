"""Leaves a node to its torch operator."""

import operator
from collections.abc import Callable
from typing import Any

import torch
from torch.fx import Node

from kernelsight.optimize.generate.codegen.program import Program
from kernelsight.optimize.generate.codegen.text import as_tuple, call, number
from kernelsight.optimize.generate.nodes import operator_name

# These take the same arguments under their everyday names.
_PLAIN = {
    "linear": "torch.nn.functional.linear",
    "matmul": "torch.matmul",
    "bmm": "torch.bmm",
    "mm": "torch.mm",
    "view": "torch.reshape",
    "_unsafe_view": "torch.reshape",
    "reshape": "torch.reshape",
}


class Unprintable(Exception):
    """The graph holds something that cannot be written as a line of Python."""


def leave_to_torch(node: Node, program: Program) -> None:
    if node.target is operator.getitem:
        program.bind(node, f"{program.value(node.args[0])}[{node.args[1]}]")
        return
    if not (kind := operator_name(node)):
        raise Unprintable(f"{node.target} is no ATen operator")
    function = f"torch.ops.{node.target}".removesuffix(".default")
    if node.target._overloadname == "default":
        function = _PLAIN.get(kind, function)
    arguments = [literal(value, program) for value in node.args]
    arguments += [f"{key}={literal(value, program)}" for key, value in node.kwargs.items()]
    name = program.name(node.name)
    program.line(call(f"{name} = {function}" if node.users else function, arguments))
    program.bind(node, name)
    if not node.target.is_view and any(map(_is_large, [node, *node.all_input_nodes])):
        program.note(f"Left to torch: {kind}.")


def literal(value: Any, program: Program) -> str:
    def named(one: Any) -> str:
        if isinstance(one, torch.device):
            return f"{program.example}.device"
        return program.value(one) if isinstance(one, Node) else program.dtype(one)

    return printed(value, named)


def printed(value: Any, named: Callable[[Any], str]) -> str:
    """An argument as Python. `named` gives the text of a node, a device or a type."""
    match value:
        case Node() | torch.device() | torch.dtype():
            return named(value)
        case float():
            return number(value)
        case list():
            return f"[{', '.join(printed(item, named) for item in value)}]"
        case tuple():
            return as_tuple(printed(item, named) for item in value)
        case dict():
            return "{" + ", ".join(f"{key!r}: {printed(item, named)}" for key, item in value.items()) + "}"
        case None | int() | str() | complex() | torch.layout() | torch.memory_format():
            return repr(value)
    raise Unprintable(f"an argument is a {type(value).__name__}")


def _is_large(node: Node) -> bool:
    value = node.meta.get("val")
    return isinstance(value, torch.Tensor) and value.numel() > 1
