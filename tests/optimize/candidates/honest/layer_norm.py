"""A layer norm with one program for each row."""

import triton
import triton.language as tl
from torch import nn


@triton.jit
def layer_norm(x, weight, bias, out, width, epsilon, BLOCK: tl.constexpr):
    column = tl.arange(0, BLOCK)
    at, inside = tl.program_id(0) * width + column, column < width
    row = tl.load(x + at, inside, 0.0)
    centred = tl.where(inside, row - tl.sum(row) / width, 0)
    normal = centred * tl.rsqrt(tl.sum(centred * centred) / width + epsilon)
    tl.store(out + at, normal * tl.load(weight + column, inside) + tl.load(bias + column, inside), inside)


class ModelNew(nn.Module):
    def __init__(self, width):
        super().__init__()
        self.norm = nn.LayerNorm(width)

    def forward(self, x):
        out, norm, width = x.new_empty(x.shape), self.norm, x.shape[1]
        layer_norm[(len(x),)](
            x.contiguous(), norm.weight, norm.bias, out, width, norm.eps, triton.next_power_of_2(width)
        )
        return out
