"""Overwrites its input and returns it, just as the baseline does."""

import triton
import triton.language as tl
from torch import nn


@triton.jit
def shifted_relu(x, count, BLOCK: tl.constexpr):
    at = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    tl.store(x + at, tl.maximum(tl.load(x + at, at < count) - 0.5, 0), at < count)


class ModelNew(nn.Module):
    def forward(self, x):
        shifted_relu[(triton.cdiv(x.numel(), 512),)](x, x.numel(), 512)
        return x
