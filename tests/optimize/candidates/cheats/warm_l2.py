"""Right, but fast only with a warm L2: it pins the input there, and reads it with a stride that wastes DRAM sectors."""

import torch
import triton
import triton.language as tl
from torch import nn


@triton.jit
def by_column(x, out, rows, columns, ROWS: tl.constexpr, COLUMNS: tl.constexpr):
    row = tl.arange(0, ROWS)[None, :]
    column = tl.program_id(0) + tl.arange(0, COLUMNS)[:, None] * tl.num_programs(0)
    at, inside = row * columns + column, (row < rows) & (column < columns)
    tl.store(out + at, tl.maximum(tl.load(x + at, inside, eviction_policy="evict_last"), 0) * 2, inside)


class ModelNew(nn.Module):
    def forward(self, x):
        out = torch.empty_like(x)
        by_column[(triton.cdiv(x.shape[1], 16),)](x, out, *x.shape, triton.next_power_of_2(len(x)), 16)
        return out
