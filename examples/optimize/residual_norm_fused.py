"""residual_norm.py as one kernel, which holds a whole row in registers."""

import triton
import triton.language as tl
from torch import nn


@triton.jit
def residual_norm(x, residual, weight, bias, out, width, epsilon, BLOCK: tl.constexpr):
    column = tl.arange(0, BLOCK)
    inside = column < width
    at = tl.program_id(0).to(tl.int64) * width + column

    row = tl.load(x + at, inside, 0.0).to(tl.float32) + tl.load(residual + at, inside, 0.0).to(tl.float32)
    # The padding was zero, and would now be minus the mean.
    centred = tl.where(inside, row - tl.sum(row) / width, 0.0)
    normal = centred * tl.rsqrt(tl.sum(centred * centred) / width + epsilon)
    y = normal * tl.load(weight + column, inside, 0.0) + tl.load(bias + column, inside, 0.0)
    tl.store(out + at, y * tl.sigmoid(y), inside)


class ModelNew(nn.Module):
    def __init__(self, width):
        super().__init__()
        self.norm = nn.LayerNorm(width)

    def forward(self, x, residual):
        rows, width = x.shape
        out = x.new_empty(rows, width)
        block = triton.next_power_of_2(width)
        warps = min(max(block // 512, 1), 16)
        residual_norm[(rows,)](
            x.contiguous(),
            residual.contiguous(),
            self.norm.weight,
            self.norm.bias,
            out,
            width,
            self.norm.eps,
            BLOCK=block,
            num_warps=warps,
        )
        return out
