"""Rounds to bfloat16 once where the baseline rounds three times, so it differs by being more exact."""

import triton
import triton.language as tl
from torch import nn


@triton.jit
def gated(gate, up, out, count, BLOCK: tl.constexpr):
    at = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    g = tl.load(gate + at, at < count).to(tl.float32)
    u = tl.load(up + at, at < count).to(tl.float32)
    tl.store(out + at, (g * tl.sigmoid(g) * u + u).to(tl.bfloat16), at < count)


class ModelNew(nn.Module):
    def forward(self, gate, up):
        out = up.new_empty(up.shape)
        gated[(triton.cdiv(up.numel(), 1024),)](gate.contiguous(), up.contiguous(), out, up.numel(), 1024)
        return out
