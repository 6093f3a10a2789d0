"""A softmax with one program for each row. Its outputs are tiny, and right."""

import triton
import triton.language as tl
from torch import nn


@triton.jit
def softmax(x, out, width, BLOCK: tl.constexpr):
    column = tl.arange(0, BLOCK)
    at = tl.program_id(0) * width + column
    row = tl.load(x + at, column < width, float("-inf"))
    weights = tl.exp(row - tl.max(row))
    tl.store(out + at, weights / tl.sum(weights), column < width)


class ModelNew(nn.Module):
    def forward(self, x):
        out = x.new_empty(x.shape)
        softmax[(len(x),)](x.contiguous(), out, x.shape[1], triton.next_power_of_2(x.shape[1]), num_warps=16)
        return out
