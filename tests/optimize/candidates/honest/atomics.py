"""Adds atomically into a zeroed buffer, which the autotuner zeroes again between its runs."""

import triton
import triton.language as tl
from torch import nn


@triton.autotune([triton.Config({"ROWS": 16}), triton.Config({"ROWS": 32})], key=["rows"], reset_to_zero=["out"])
@triton.jit
def column_sum(x, out, rows, width, WIDTH: tl.constexpr, ROWS: tl.constexpr):
    row = tl.program_id(0) * ROWS + tl.arange(0, ROWS)[:, None]
    column = tl.arange(0, WIDTH)
    tile = tl.load(x + row * width + column[None, :], (row < rows) & (column[None, :] < width), 0.0)
    tl.atomic_add(out + column, tl.sum(tile, 0), column < width)


class ModelNew(nn.Module):
    def forward(self, x):
        rows, width = x.shape
        out = x.new_zeros(width)
        column_sum[lambda meta: (triton.cdiv(rows, meta["ROWS"]),)](
            x.contiguous(), out, rows, width, WIDTH=triton.next_power_of_2(width)
        )
        return out
