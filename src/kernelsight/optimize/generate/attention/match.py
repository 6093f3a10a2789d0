"""Finds attention in a graph: `scaled_dot_product_attention`, or the same thing written out."""

import math
from dataclasses import dataclass, field
from typing import Any, Literal

import torch
from torch.fx import Node, map_arg

from kernelsight.optimize.generate.nodes import is_float, only_user, operator_name, shape_of
from kernelsight.optimize.graph.operators import ancestors, arguments, draws, value
from kernelsight.optimize.graph.tracing import mutates

_GEMMS = ("matmul", "bmm", "mm")
_MASKS = ("masked_fill", "add")
# The output tile stays in registers, and the query's in shared memory.
_WIDEST_HEAD = {torch.float32: 128, torch.bfloat16: 256, torch.float16: 256}
_LARGEST_MASK_TO_EVALUATE = 2**26
# Beside any score that fp32 can still tell from its neighbours, this weighs exactly nothing.
_AS_GOOD_AS_INFINITE = -1e9


@dataclass
class Attention:
    query: Node
    key: Node
    value: Node
    nodes: list[Node] = field(default_factory=list)
    scale: float = 1.0
    key_transposed: bool = False
    """Whether `key` has its positions last."""
    causal: bool = False
    mask: Node | None = None
    """Added to the scores if it holds numbers. Otherwise it picks the scores to keep, or with `fill` to replace."""
    fill: float | None = None
    empty_row: float = math.nan
    """The result for a query that may see no key."""
    dropped_mask: Node | None = None
    """One that hides nothing, or that `causal` stands for."""
    dropout: float = 0.0
    biases: list[Node] = field(default_factory=list)
    """Added to the scores before the mask."""

    @property
    def dtype(self) -> Any:
        return self.query.meta["val"].dtype

    @property
    def head_sizes(self) -> tuple[int, int]:
        return shape_of(self.query)[-1], shape_of(self.value)[-1]


def attention_at(node: Node) -> Attention | None:
    """`node` is the first operator: the whole call, or the GEMM of queries and keys."""
    name = operator_name(node)
    if name == "scaled_dot_product_attention":
        found = _from_call(node)
    elif name in _GEMMS:
        found = written_out(node)
    else:
        return None
    return found if found and _fits(found) else None


def unneeded_masks(start: Node) -> set[Node]:
    """If `start` makes a tensor from nothing, and only for masks that are dropped, every node that builds those."""
    if start.all_input_nodes:
        return set()
    matches = [found for found in map(attention_at, start.graph.nodes) if found and found.dropped_mask]
    masks = {found.dropped_mask for found in matches}
    fused = {node for found in matches for node in found.nodes}
    unneeded: set[Node] = set()
    for node in reversed(start.graph.nodes):
        if node.users and all(user in unneeded or (node in masks and user in fused) for user in node.users):
            unneeded.add(node)
    return unneeded if start in unneeded else set()


def _from_call(node: Node) -> Attention | None:
    given = arguments(node)
    if given["dropout_p"] or (given["is_causal"] and given["attn_mask"] is not None):
        return None
    found = Attention(given["query"], given["key"], given["value"], [node], causal=given["is_causal"], empty_row=0.0)
    found.scale = shape_of(found.query)[-1] ** -0.5 if given["scale"] is None else given["scale"]
    _set_mask(found, given["attn_mask"])
    return found


def constant_mask(node: Node) -> Literal["causal", "open"] | None:
    """What the mask of a call of `scaled_dot_product_attention` always is, if it need not be loaded."""
    found = Attention(*node.args[:3])
    _set_mask(found, arguments(node)["attn_mask"])
    return None if found.mask else "causal" if found.causal else "open"


def written_out(scores: Node) -> Attention | None:
    """From the GEMM of queries and keys on. It may have casts, biases and dropout, which our kernel does not take."""
    if min(len(shape_of(operand)) for operand in scores.all_input_nodes) < 2:
        return None
    found = Attention(scores.args[0], scores.args[1], scores, [scores], key_transposed=True)
    node = only_user(scores)
    while node and (factor := _factor(node)) is not None:
        found.scale *= factor
        node = _take(found, node)
    while node and (bias := _bias(found, node)):
        found.biases.append(bias)
        node = _take(found, node)
    if node and _take_mask(found, node):
        node = _take(found, node)
    while node and _is_copy(node):
        node = _take(found, node)
    if not node or operator_name(node) != "softmax" or not _is_like(node, scores):
        return None
    if arguments(node)["dim"] not in (-1, len(shape_of(node)) - 1):
        return None
    node = _take(found, node)
    while node and (_is_copy(node) or (operator_name(node) == "dropout" and not found.dropout)):
        found.dropout += arguments(node)["p"] if draws(node) else 0
        node = _take(found, node)
    if not node or operator_name(node) not in _GEMMS or node.args[1] is found.nodes[-1]:
        return None
    found.value = node.args[1]
    found.nodes.append(node)
    return found


def _take(found: Attention, node: Node) -> Node | None:
    found.nodes.append(node)
    return only_user(node)


def _is_like(node: Node, other: Node) -> bool:
    return is_float(node) and shape_of(node) == shape_of(other)


def _factor(node: Node) -> float | None:
    name = operator_name(node)
    if name not in ("mul", "div") or node.kwargs or not isinstance(node.args[1], int | float) or not node.args[1]:
        return None
    return float(node.args[1] if name == "mul" else 1 / node.args[1])


def _is_copy(node: Node) -> bool:
    return operator_name(node) in ("to", "contiguous", "clone") and _is_like(node, node.args[0])


def _bias(found: Attention, node: Node) -> Node | None:
    """What `node` adds to the scores, if a mask follows it."""
    following, others = only_user(node), [one for one in node.all_input_nodes if one is not found.nodes[-1]]
    if operator_name(node) != "add" or node.kwargs or len(others) != 1 or not _is_like(node, found.nodes[-1]):
        return None
    return others[0] if is_float(others[0]) and following and operator_name(following) in _MASKS else None


def _take_mask(found: Attention, node: Node) -> bool:
    name, scores = operator_name(node), found.nodes[-1]
    others = [operand for operand in node.all_input_nodes if operand is not scores]
    if name not in _MASKS or len(others) != 1 or node.kwargs or not _is_like(node, scores):
        return False
    if name == "masked_fill" and isinstance(node.args[2], int | float):
        found.fill = float(node.args[2])
    elif name == "masked_fill" or not is_float(others[0]):
        return False
    _set_mask(found, others[0])
    return True


def _set_mask(found: Attention, mask: Node | None) -> None:
    """A mask that `forward` builds from nothing may turn out to be the causal one, or to hide nothing."""
    found.mask = mask
    values = _constant(mask) if mask and not found.biases else None
    if values is None:
        return
    if (values if found.fill is None and not values.is_floating_point() else values == 0).all():
        found.dropped_mask, found.mask, found.fill = mask, None, None
        return
    lengths = shape_of(found.query)[-2], shape_of(found.key)[-1 if found.key_transposed else -2]
    if values.shape[-2:] != lengths:
        return
    future = torch.ones(lengths, dtype=torch.bool, device=values.device).triu(1).expand_as(values)
    if values.is_floating_point():
        causal = (values[future] <= _AS_GOOD_AS_INFINITE).all() and (values[~future] == 0).all()
    elif found.fill is None:
        causal = values.equal(~future)
    else:
        causal = found.fill <= _AS_GOOD_AS_INFINITE and values.equal(future)
    if causal:
        found.causal, found.dropped_mask, found.mask, found.fill = True, mask, None, None


def _constant(node: Node) -> torch.Tensor | None:
    """The node's value, if it depends on no input, no tensor of the model and no chance."""
    if not all(map(_is_repeatable, ancestors(node))):
        return None
    values: dict[Node, Any] = {}
    for each in sorted(ancestors(node)):
        values[each] = each.target(*map_arg(each.args, values.__getitem__), **map_arg(each.kwargs, values.__getitem__))
    return values[node]


def _is_repeatable(node: Node) -> bool:
    result, name = node.meta.get("val"), operator_name(node)
    if not name or "empty" in name or torch.Tag.nondeterministic_seeded in node.target.tags:
        return False
    if any(operator_name(user) and mutates(user) for user in node.users):
        return False
    return isinstance(result, torch.Tensor) and result.numel() <= _LARGEST_MASK_TO_EVALUATE


def _fits(found: Attention) -> bool:
    operands, result = (found.query, found.key, found.value), found.nodes[-1]
    if found.dropout or found.biases:
        return False
    if not all(is_float(one) and value(one).dtype == found.dtype for one in (*operands, *found.nodes)):
        return False
    query, key, values = map(shape_of, operands)
    if not 2 <= len(query) == len(key) == len(values) <= 4 or shape_of(result)[:-1] != query[:-1]:
        return False
    # Several heads of queries may share one of keys and values.
    shared = key[:-2] == values[:-2] and key[:-3] == query[:-3]
    return shared and max(found.head_sizes) <= _WIDEST_HEAD[found.dtype]
