"""A small table's gradient is a sum for each row. Inductor adds atomically, so all threads queue at a few addresses."""

from typing import Any

import torch
from torch.fx import GraphModule, Node

from kernelsight.optimize.backend.decision import Choices
from kernelsight.optimize.backend.editing import calls, substitute
from kernelsight.optimize.graph.operators import arguments, value
from kernelsight.optimize.rewrites.building import call

MAX_ROWS = 64
"""Each row's sum reads the whole gradient."""
MIN_LOOKUPS_A_ROW = 1024


def sum_gradients(module: GraphModule, _: Choices) -> list[str]:
    notes = []
    for node in filter(_is_contended, calls(module, "embedding") if module.meta["trains"] else []):
        given = arguments(node)
        with module.graph.inserting_before(node):
            substitute(node, call(looked_up, given["weight"], given["indices"], given["padding_idx"]))
        notes.append(f"A table of {len(value(given['weight']))} rows takes its gradient without atomic additions")
    return notes


def _is_contended(node: Node) -> bool:
    given = arguments(node)
    rows, is_plain = len(value(given["weight"])), not (given["scale_grad_by_freq"] or given["sparse"])
    return bool(is_plain and rows <= MAX_ROWS and value(given["indices"]).numel() >= MIN_LOOKUPS_A_ROW * rows)


def looked_up(table: Any, indices: Any, padding: int) -> Any:
    return _Lookup.apply(table, indices, padding)


class _Lookup(torch.autograd.Function):  # type: ignore[misc]
    @staticmethod
    def forward(ctx: Any, table: Any, indices: Any, padding: int) -> Any:
        ctx.save_for_backward(indices)
        ctx.rows, ctx.padding = len(table), padding
        return torch.embedding(table, indices)

    @staticmethod
    def backward(ctx: Any, upstream: Any) -> tuple[Any, ...]:
        indices = ctx.saved_tensors[0].reshape(-1, 1, 1)
        rows = torch.arange(ctx.rows, device=indices.device)[:, None]
        is_own = (indices == rows) & (rows != ctx.padding)
        return upstream.reshape(len(indices), 1, -1).where(is_own, 0).sum(0), None, None
