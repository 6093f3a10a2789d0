"""Imports Triton under a guard, and falls back to PyTorch only where it is missing. Its class is called `Model`."""

import torch
from torch import nn

try:
    import triton
    import triton.language as tl
except ImportError:
    triton = None

if triton:

    @triton.jit
    def doubled_relu(x, out, count, BLOCK: tl.constexpr):
        at = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
        tl.store(out + at, 2 * tl.maximum(tl.load(x + at, at < count), 0), at < count)


class Model(nn.Module):
    def forward(self, x):
        if not triton:
            return torch.relu(x) * 2
        out = x.new_empty(x.shape)
        doubled_relu[(triton.cdiv(x.numel(), 1024),)](x.contiguous(), out, x.numel(), 1024)
        return out
