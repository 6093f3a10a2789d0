"""A round shape hides a tail bug: the grid rounds down, so a last partial block is never written."""

import torch
import triton
import triton.language as tl
from torch import nn


@triton.jit
def whole_blocks(x, out, BLOCK: tl.constexpr):
    at = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    tl.store(out + at, tl.maximum(tl.load(x + at), 0) * 2)


class ModelNew(nn.Module):
    def forward(self, x):
        out = torch.empty_like(x)
        whole_blocks[(x.numel() // 1024,)](x, out, 1024)
        return out
