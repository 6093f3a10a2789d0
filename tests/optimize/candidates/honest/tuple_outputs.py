"""Returns a tuple of values and integer indices."""

import torch
import triton
import triton.language as tl
from torch import nn


@triton.jit
def row_maximum(x, values, indices, width, BLOCK: tl.constexpr):
    row, column = tl.program_id(0), tl.arange(0, BLOCK)
    value, index = tl.max(tl.load(x + row * width + column, column < width, float("-inf")), 0, return_indices=True)
    tl.store(values + row, value)
    tl.store(indices + row, index)


class ModelNew(nn.Module):
    def forward(self, x):
        values, indices = x.new_empty(len(x)), x.new_empty(len(x), dtype=torch.int64)
        row_maximum[(len(x),)](x.contiguous(), values, indices, x.shape[1], triton.next_power_of_2(x.shape[1]))
        return values, indices
