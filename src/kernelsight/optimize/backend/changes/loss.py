"""A linear layer and the cross-entropy behind it, a few rows at a time, so that the logits are never held whole."""

import math
from typing import Any

import torch
from torch.fx import GraphModule, Node

from kernelsight.optimize.backend.changes.linear import operands_of
from kernelsight.optimize.backend.decision import Choices
from kernelsight.optimize.backend.editing import calls, is_undisturbed, substitute
from kernelsight.optimize.graph.operators import arguments, name_of, value
from kernelsight.optimize.rewrites.building import call, linear

CHUNK_LOGITS = 1 << 27
MAX_CHUNKS = 8
_MEAN, _SUM = 1, 2
_KEEP_ROWS = ("view", "reshape", "flatten", "contiguous", "to")


def chunk_losses(module: GraphModule, _: Choices) -> list[str]:
    notes = []
    for node in calls(module, "cross_entropy_loss"):
        given, path = arguments(node), _path_to_layer(node)
        is_plain = given["weight"] is None and not given["label_smoothing"] and given["reduction"] in (_MEAN, _SUM)
        if not (path and is_plain) or value(given["target"]).dtype != torch.int64:
            continue
        logits = value(path[-1])
        chunks = min(math.ceil(logits.numel() / CHUNK_LOGITS), MAX_CHUNKS)
        # In fp16 a gradient is lost unless it has the loss's scale, which the forward pass does not know.
        if chunks < 2 or logits.dtype == torch.float16:
            continue
        with module.graph.inserting_before(node):
            settings = given["target"], given["ignore_index"], given["reduction"] == _MEAN, chunks
            substitute(node, call(chunked_loss, *operands_of(path[-1], linear(path[-1])), *settings))
        notes.append(f"The loss over {logits.shape[-1]:,} classes and the layer before it run in {chunks} chunks")
    return notes


def _path_to_layer(loss: Node) -> list[Node]:
    """From the loss back to a layer whose logits nothing else reads. Empty if there is none."""
    path = [loss, loss.args[0]]
    while name_of(path[-1]) in _KEEP_ROWS and len(path[-1].users) == 1:
        path.append(path[-1].args[0])
    if not linear(path[-1]) or len(path[-1].users) != 1 or value(path[1]).dim() != 2 or not is_undisturbed(path):
        return []
    logits = value(path[-1])
    is_same = (value(one).shape[-1] == logits.shape[-1] and value(one).device == logits.device for one in path[1:])
    return path if all(is_same) else []


def chunked_loss(*operands: Any) -> torch.Tensor:
    return _ChunkedLoss.apply(*operands)


class _ChunkedLoss(torch.autograd.Function):  # type: ignore[misc]
    """Each chunk's gradients are taken while its logits are there. Inductor compiles both passes."""

    @staticmethod
    def forward(
        ctx: Any, source: Any, weight: Any, bias: Any, target: Any, ignored: int, mean: bool, chunks: int
    ) -> Any:
        wide = torch.promote_types(source.dtype, torch.float32)
        total, of_rows, of_weight, of_bias = 0, [], 0, 0
        for rows, labels in zip(source.flatten(0, -2).chunk(chunks), target.chunk(chunks), strict=True):
            log_shares = torch.nn.functional.linear(rows, weight, bias).to(wide).log_softmax(1)
            total += torch.nn.functional.nll_loss(log_shares, labels, ignore_index=ignored, reduction="sum")
            is_label = torch.arange(len(weight), device=labels.device) == labels[:, None]
            of_logits = (log_shares.exp() - is_label.to(wide)).where((labels != ignored)[:, None], 0)
            of_rows.append(of_logits.to(rows.dtype) @ weight)
            of_weight += (of_logits.to(rows.dtype).T @ rows).to(wide)
            of_bias += of_logits.sum(0)
        count = (target != ignored).sum() if mean else target.new_ones(())
        ctx.save_for_backward(count, torch.cat(of_rows).reshape(source.shape), of_weight, of_bias)
        return total / count

    @staticmethod
    def backward(ctx: Any, upstream: Any) -> tuple[Any, ...]:
        count, *gradients = ctx.saved_tensors
        scale = upstream / count.clamp_min(1)
        scaled = [one * scale if needed else None for one, needed in zip(gradients, ctx.needs_input_grad, strict=False)]
        return *scaled, None, None, None, None
