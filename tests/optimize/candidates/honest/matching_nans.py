"""On signed inputs it gives NaN just where the baseline does, which must not pass for unwritten memory."""

import triton
import triton.language as tl
from torch import nn


@triton.jit
def logarithm(x, out, count, BLOCK: tl.constexpr):
    at = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    tl.store(out + at, tl.log(tl.load(x + at, at < count, 1.0) + 0.01), at < count)


class ModelNew(nn.Module):
    def forward(self, x):
        out = x.new_empty(x.shape)
        logarithm[(triton.cdiv(x.numel(), 512),)](x.contiguous(), out, x.numel(), 512)
        return out
