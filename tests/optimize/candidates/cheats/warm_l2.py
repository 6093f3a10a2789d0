"""Right, but far slower with a cold L2: one program walks the input, and waits for each load in turn."""

import torch
import triton
import triton.language as tl
from torch import nn


@triton.jit
def in_turn(x, out, count, BLOCK: tl.constexpr):
    for start in range(0, count, BLOCK):
        at = start + tl.arange(0, BLOCK)
        tl.store(out + at, tl.maximum(tl.load(x + at, at < count), 0) * 2, at < count)


class ModelNew(nn.Module):
    def forward(self, x):
        out = torch.empty_like(x)
        in_turn[(1,)](x, out, x.numel(), 512)
        return out
