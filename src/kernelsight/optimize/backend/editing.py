"""What all changes to a graph need."""

from collections.abc import Sequence
from typing import Any

import torch
from torch.fx import GraphModule, Node

from kernelsight.optimize.graph.operators import name_of, value
from kernelsight.optimize.graph.tracing import aten, has_effect, mutates, tensors
from kernelsight.optimize.rewrites.building import call

_SWITCHES = ("_set_grad_enabled", "_enter_autocast", "_exit_autocast", "_enter_inference_mode", "_exit_inference_mode")


def calls(module: GraphModule, *names: str) -> list[Node]:
    return [node for node in module.graph.nodes if name_of(node) in names]


def is_switch(node: Node) -> bool:
    """Of gradients or of autocast, on or off."""
    return name_of(node) in _SWITCHES


def is_undisturbed(nodes: Sequence[Node]) -> bool:
    """Whether they may be computed together, anywhere from the first to the last."""
    node, last = min(nodes), max(nodes)
    while node is not last:
        node = node.next
        # A batch norm's counter is read by nothing.
        if is_switch(node) or (mutates(node) and (node.users or value(node).is_floating_point())):
            return False
    return True


def sweep(module: GraphModule) -> None:
    """Drops what nothing needs. A node that gives no tensor is a switch or an assertion."""
    module.graph.eliminate_dead_code(lambda node: has_effect(node) or not (tensors(node) or name_of(node) == "getitem"))
    module.recompile()


def cast(node: Any, dtype: torch.dtype) -> Any:
    """As autocast would have. An operand that is absent stays so."""
    return node if node is None or value(node).dtype == dtype else call(aten.to.dtype, node, dtype)


def substitute(old: Node, new: Node) -> None:
    """`new` takes the old one's type and layout too, since a later view may rest on that."""
    new, wanted = cast(new, value(old).dtype), value(old)
    if _strides(value(new)) != _strides(wanted):
        order = sorted(range(wanted.dim()), key=lambda axis: -wanted.stride(axis))
        if order == sorted(order):
            new = call(aten.contiguous.default, new)
        else:
            dense = call(aten.contiguous.default, call(aten.permute.default, new, order))
            new = call(aten.permute.default, dense, [order.index(axis) for axis in range(wanted.dim())])
    old.replace_all_uses_with(new)


def keep_lines(module: GraphModule) -> None:
    """New nodes stand before the one that they replace, and take its stack, so that kernels still lead to a line."""
    for node in reversed(module.graph.nodes):
        if node.op == "call_function" and node.next.stack_trace and not node.stack_trace:
            node.stack_trace = node.next.stack_trace


def signature(node: Node) -> str:
    """The same for calls that would take the same time."""
    given = torch.fx.map_arg((node.args, node.kwargs), lambda one: (value(one).dtype, *value(one).shape))
    return f"{name_of(node)}{given}"


def _strides(tensor: torch.Tensor) -> list[int]:
    return [stride for stride, size in zip(tensor.stride(), tensor.shape, strict=True) if size > 1]
