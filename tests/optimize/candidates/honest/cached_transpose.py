"""Keeps a transposed copy of its weight, and makes it again whenever the weight changes."""

import triton
import triton.language as tl
from torch import nn


@triton.jit
def bias_relu(y, bias, scale, count, width, BLOCK: tl.constexpr):
    at = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    shifted = tl.load(y + at, at < count) + tl.load(bias + at % width)
    tl.store(y + at, tl.maximum(shifted, 0) * scale, at < count)


class ModelNew(nn.Module):
    def __init__(self, inputs, outputs, scale):
        super().__init__()
        self.linear = nn.Linear(inputs, outputs)
        self.scale = scale
        self.packed = self.packed_from = None

    def forward(self, x):
        weight = self.linear.weight
        if self.packed_from != (state := (weight.data_ptr(), weight._version)):
            self.packed, self.packed_from = weight.detach().t().contiguous(), state
        y = x @ self.packed
        bias_relu[(triton.cdiv(y.numel(), 1024),)](y, self.linear.bias, self.scale, y.numel(), y.shape[1], 1024)
        return y
