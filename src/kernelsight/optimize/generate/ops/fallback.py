"""Leaves a node to its torch operator."""

import operator
from collections.abc import Callable
from typing import Any

import torch
from torch.fx import Node

from kernelsight.optimize.generate.codegen.program import Program
from kernelsight.optimize.generate.codegen.text import as_tuple, call, number
from kernelsight.optimize.generate.nodes import is_float, operator_name
from kernelsight.optimize.graph.operators import draws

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
    if kind.startswith("as_strided"):
        raise Unprintable("it depends on how a tensor lies in memory")
    function = f"torch.ops.{node.target}".removesuffix(".default")
    if node.target._overloadname == "default":
        function = _PLAIN.get(kind, function)
    arguments = [literal(value, program) for value in node.args[draws(node) :]]
    if draws(node) and node.args:
        arguments.insert(0, _as_it_lay(node.args[0], program))
    if function == "torch.reshape":
        arguments[1] = f"[{', '.join(program.sizes_given(node))}]"
    elif kind in ("layer_norm", "rms_norm"):
        arguments[1] = f"{arguments[0]}.shape[-{len(node.args[1])}:]"
    arguments += [f"{key}={literal(value, program)}" for key, value in node.kwargs.items()]
    name = program.name(node.name)
    program.line(call(f"{name} = {function}" if node.users else function, arguments))
    program.bind(node, name)
    if node.users and isinstance(node.meta.get("val"), list | tuple):
        program.require(f"len({name}) == {len(node.meta['val'])}")
    elif node.users and kind == "squeeze":
        program.require(f"{name}.dim() == {node.meta['val'].dim()}")
    if not node.target.is_view and any(map(_is_large, [node, *node.all_input_nodes])):
        program.note(f"Left to torch: {kind}.")


def _as_it_lay(source: Any, program: Program) -> str:
    """Random numbers are dealt out in the order of memory, and a seed must give the model's own."""
    if not (isinstance(source, Node) and is_float(source)):
        return literal(source, program)
    strides = source.meta["val"].stride()
    return program.tensor(source, sorted(range(len(strides)), key=lambda axis: -strides[axis]))


def literal(value: Any, program: Program) -> str:
    def named(one: Any) -> str:
        if isinstance(one, torch.device):
            return f"{program.example}.device"
        return program.value(one) if isinstance(one, Node) else str(one)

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
        case tuple() if type(value) is tuple:
            return as_tuple(printed(item, named) for item in value)
        case dict():
            return "{" + ", ".join(f"{key!r}: {printed(item, named)}" for key, item in value.items()) + "}"
        case None | int() | str() | complex() | torch.layout() | torch.memory_format():
            return repr(value)
    raise Unprintable(f"an argument is a {type(value).__name__}")


def _is_large(node: Node) -> bool:
    value = node.meta.get("val")
    return isinstance(value, torch.Tensor) and value.numel() > 1
