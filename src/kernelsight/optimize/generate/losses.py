"""Writes losses out in the pointwise operators and reductions that the patterns fuse."""

from collections.abc import Callable
from dataclasses import replace
from typing import Any

import torch
from torch.fx import Node

from kernelsight.optimize.generate.nodes import is_float, operator_name, shape_of
from kernelsight.optimize.graph.operators import arguments, name_of, value
from kernelsight.optimize.graph.tracing import Traced, aten, copied, prune
from kernelsight.optimize.rewrites.building import call, scaled

Arguments = dict[str, Any]
_NONE, _MEAN = 0, 1


def with_losses_written_out(traced: Traced) -> Traced:
    if not any(operator_name(node) in _LOSSES for node in traced.nodes):
        return traced
    module = copied(traced.module)
    for node in list(module.graph.nodes):
        loss = _LOSSES.get(operator_name(node))
        if loss is None or not is_float(node):
            continue
        given = {name: _before_broadcast(each) for name, each in arguments(node).items()}
        floats = {value(each).dtype for each in node.all_input_nodes if value(each).is_floating_point()}
        with module.graph.inserting_before(node):
            result = loss(given) if floats == {value(node).dtype} else None
        if result:
            node.replace_all_uses_with(result)
    prune(module)
    return replace(traced, module=module)


def _before_broadcast(operand: Any) -> Any:
    if name_of(operand) == "getitem" and name_of(operand.args[0]) == "broadcast_tensors":
        return operand.args[0].args[0][operand.args[1]]
    return operand


def _reduced(terms: Node, given: Arguments) -> Node:
    if given["reduction"] == _NONE:
        return terms
    return call(aten.mean.default if given["reduction"] == _MEAN else aten.sum.default, terms)


def _error(given: Arguments) -> Node:
    return call(aten.sub.Tensor, given["self"], given["target"])


def _squared(given: Arguments) -> Node:
    return _reduced(call(aten.square.default, _error(given)), given)


def _huber(given: Arguments) -> Node:
    """Also smooth L1, which is that over its threshold, and L1, which has none."""
    size, threshold = call(aten.abs.default, _error(given)), given.get("delta", given.get("beta"))
    if not threshold:
        return _reduced(size, given)
    capped = call(aten.clamp_max.default, size, threshold)
    terms = call(aten.mul.Tensor, capped, call(aten.sub.Tensor, size, scaled(capped, 0.5)))
    return _reduced(terms if "delta" in given else scaled(terms, 1 / threshold), given)


def _divergence(given: Arguments) -> Node | None:
    logs, target = given["self"], given["target"]
    if not is_float(target):
        return None
    if given["log_target"]:
        terms = call(aten.mul.Tensor, call(aten.exp.default, target), call(aten.sub.Tensor, target, logs))
    else:
        terms = call(aten.sub.Tensor, call(aten.xlogy.Tensor, target, target), call(aten.mul.Tensor, target, logs))
    return _reduced(terms, given)


def _triplet(given: Arguments) -> Node | None:
    def distance(one: str, other: str) -> Node:
        gap = call(aten.add.Tensor, call(aten.sub.Tensor, given[one], given[other]), given["eps"])
        return call(aten.linalg_vector_norm.default, gap, given["p"], [-1])

    if not all(is_float(given[name]) and shape_of(given[name]) for name in ("anchor", "positive", "negative")):
        return None
    near, far = distance("anchor", "positive"), distance("anchor", "negative")
    if given["swap"]:
        far = call(aten.minimum.default, far, distance("positive", "negative"))
    excess = call(aten.sub.Tensor, call(aten.add.Tensor, near, given["margin"]), far)
    return _reduced(call(aten.relu.default, excess), given)


def _cross_entropy(given: Arguments) -> Node | None:
    """The logits are read once. torch picks out each label's, and so still refuses a label that is out of range."""
    logits, labels, ignored = given["self"], given["target"], given["ignore_index"]
    if given["weight"] or given["label_smoothing"] or value(labels).dtype != torch.int64 or value(logits).dim() < 2:
        return None
    picked = call(aten.nll_loss_nd.default, logits, labels, None, _NONE, ignored)
    counted = call(aten.ne.Scalar, labels, ignored)
    total = call(aten.logsumexp.default, logits, [1])
    # Adding `total - total` makes NaN of an infinity, as a softmax does.
    terms = call(aten.add.Tensor, call(aten.add.Tensor, total, picked), call(aten.sub.Tensor, total, total))
    result = _reduced(call(aten.where.ScalarOther, counted, terms, 0.0), given)
    if given["reduction"] != _MEAN:
        return result
    return call(aten.div.Tensor, result, call(aten.mean.default, call(aten.to.dtype, counted, value(logits).dtype)))


_LOSSES: dict[str, Callable[[Arguments], Node | None]] = {
    "mse_loss": _squared,
    "l1_loss": _huber,
    "huber_loss": _huber,
    "smooth_l1_loss": _huber,
    "kl_div": _divergence,
    "triplet_margin_loss": _triplet,
    "cross_entropy_loss": _cross_entropy,
}
