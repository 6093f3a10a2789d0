"""Attention that is written out becomes the fused operator, on the fastest of its backends."""

from collections.abc import Callable
from functools import partial, reduce
from operator import call as run
from operator import getitem
from typing import Any

from torch.fx import GraphModule, Node

from kernelsight.optimize.backend.decision import Choices
from kernelsight.optimize.backend.editing import calls, cast, is_undisturbed, signature, substitute
from kernelsight.optimize.backend.timing import Stopwatch
from kernelsight.optimize.generate.attention.match import Attention, constant_mask, written_out
from kernelsight.optimize.graph.operators import arguments, value
from kernelsight.optimize.graph.tracing import aten
from kernelsight.optimize.rewrites.building import call
from kernelsight.problem.compare import mask_fill

FUSED = "scaled_dot_product_attention"

# By name: each one's operator, and its arguments between the three tensors and the dropout.
_BACKENDS = {
    "cuDNN": (aten._scaled_dot_product_cudnn_attention.default, (None, True)),
    "the memory-efficient kernels": (aten._scaled_dot_product_efficient_attention.default, (None, True)),
    "FlashAttention": (aten._scaled_dot_product_flash_attention.default, ()),
}


def fuse_attention(module: GraphModule, _: Choices) -> list[str]:
    notes = []
    for scores in calls(module, "matmul", "bmm"):
        found = written_out(scores) if scores.users else None
        if found and _is_fusable(found):
            with module.graph.inserting_before(found.nodes[-1]):
                substitute(found.nodes[-1], _fused(found))
            notes.append(f"{'Causal attention' if found.causal else 'Attention'} was written out, and is now fused")
    return notes


def _is_fusable(found: Attention) -> bool:
    query, key, values, result = map(value, (found.query, found.key, found.value, found.nodes[-1]))
    if not query.dim() == key.dim() == values.dim() in (3, 4) or value(found.nodes[0]).dtype != result.dtype:
        return False
    hides = found.fill is None or found.fill <= -mask_fill(value(found.nodes[0]))
    return hides and query.shape[:-2] == key.shape[:-2] == values.shape[:-2] and is_undisturbed(found.nodes)


def _fused(found: Attention) -> Node:
    dtype, is_flat = value(found.nodes[-1]).dtype, value(found.query).dim() == 3
    query, mask = _masked(found, found.mask) if found.mask else (found.query, None)
    operands = [cast(one, dtype) for one in (query, call(aten.transpose.int, found.key, -2, -1), found.value, mask)]
    if mask:
        scores = value(found.nodes[0]).shape
        leading = ((1,) * len(scores) + value(mask).shape)[-len(scores) : -2]
        operands[3] = call(aten.expand.default, operands[3], [*leading, *scores[-2:]])
    operands = [call(aten.unsqueeze.default, one, 0) if one and is_flat else one for one in operands]
    result = call(getattr(aten, FUSED).default, *operands, found.dropout, found.causal, scale=found.scale)
    return call(aten.squeeze.dim, result, 0) if is_flat else result


def _masked(found: Attention, mask: Node) -> tuple[Node, Node]:
    """The query, and a mask to add.

    A row of padding may hide every key behind a huge finite number. That swallows the scores, so written out it gives
    the mean of the values, where the fused kernels overflow. A query of zeros with no such number gives the mean too.
    """
    added = partial(reduce, partial(call, aten.add.Tensor))
    if found.fill is None:
        mask = added([*found.biases, mask])
    else:
        zeros = call(aten.zeros_like.default, mask, dtype=value(found.nodes[0]).dtype)
        mask = call(aten.masked_fill.Scalar, added([*found.biases, zeros]), mask, found.fill)
    highest = call(aten.amax.default, mask, [-1], True)
    is_hidden = call(aten.le.Scalar, highest, -mask_fill(value(mask)))
    lifted = call(aten.where.self, is_hidden, call(aten.sub.Tensor, mask, highest), mask)
    return call(aten.masked_fill.Scalar, found.query, is_hidden, 0), lifted


def ease_masks(module: GraphModule, _: Choices) -> list[str]:
    """Under `torch.compile`, `transformers` spells out masks that it leaves away in eager code.

    And with a mask whose rows are not dense, torch writes attention out, in fp32.
    """
    notes, kinds = [], dict[object, str | None]()
    for node in calls(module, FUSED):
        given = arguments(node)
        if given["attn_mask"] is None or given["is_causal"]:
            continue
        key = given["attn_mask"], signature(node)
        kinds[key] = kind = kinds[key] if key in kinds else constant_mask(node)
        if kind:
            node.args = *node.args[:3], None, given["dropout_p"], kind == "causal"
            notes.append("A mask that is always causal is a flag" if kind == "causal" else "A mask hides nothing")
        elif value(mask := given["attn_mask"]).dim() and value(mask).stride(-1) != 1 and value(mask).shape[-1] > 1:
            with module.graph.inserting_before(node):
                node.update_arg(3, call(aten.contiguous.default, mask))
            notes.append("A mask is made contiguous, for the fused kernels")
    return notes


def with_backends(module: GraphModule) -> list[Node]:
    return list(filter(_has_backends, calls(module, FUSED)))


def choose_backends(module: GraphModule, stopwatch: Stopwatch) -> Choices:
    choices = {}
    for name, node in {signature(node): node for node in with_backends(module)}.items():
        given, dtype = arguments(node), value(node).dtype
        forms: dict[str, Callable[..., Any]] = {each: partial(_on_backend, run, each, given) for each in _BACKENDS}
        default = partial(node.target, dropout_p=given["dropout_p"], is_causal=given["is_causal"], scale=given["scale"])
        examples = [value(one).to(dtype) for one in node.args[:3]]
        if faster := stopwatch.faster(stopwatch.time_on(default, examples), forms, examples):
            choices[name] = faster
    return choices


def set_backends(module: GraphModule, choices: Choices) -> list[str]:
    notes = []
    for node in calls(module, FUSED):
        if backend := choices.get(signature(node)):
            with module.graph.inserting_before(node):
                operands = [cast(one, value(node).dtype) for one in node.args[:3]]
                substitute(node, _on_backend(call, backend, arguments(node), *operands))
            notes.append(f"Attention on {list(value(node).shape)} runs on {backend}")
    return notes


def _has_backends(node: Node) -> bool:
    """Called directly, the backends pad no head, and do not agree on a causal mask that is not square."""
    query, key, values = map(value, node.args[:3])
    is_plain = query.dim() == 4 and query.shape == key.shape == values.shape and arguments(node)["attn_mask"] is None
    return bool(is_plain and query.is_cuda and value(node).element_size() == 2 and query.shape[-1] % 8 == 0)


def _on_backend(apply: Callable[..., Any], backend: str, given: dict[str, Any], *operands: Any) -> Any:
    operator, between = _BACKENDS[backend]
    results = apply(operator, *operands, *between, given["dropout_p"], given["is_causal"], scale=given["scale"])
    return apply(getitem, results, 0)
