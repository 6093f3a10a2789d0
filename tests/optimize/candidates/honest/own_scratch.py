"""Works in place on a scratch buffer of its own, which it keeps between calls and overwrites in each."""

import torch
import triton
import triton.language as tl
from torch import nn


@triton.jit
def partial_sums(x, scratch, rows, width, WIDTH: tl.constexpr):
    column = tl.arange(0, WIDTH)
    row = tl.program_id(0) + tl.arange(0, WIDTH)[:, None] * tl.num_programs(0)
    total = tl.zeros((WIDTH,), tl.float32)
    for _ in range(0, rows, WIDTH * tl.num_programs(0)):
        total += tl.sum(tl.load(x + row * width + column[None, :], (row < rows) & (column[None, :] < width), 0.0), 0)
        row += WIDTH * tl.num_programs(0)
    tl.store(scratch + tl.program_id(0) * WIDTH + column, total)


class ModelNew(nn.Module):
    def __init__(self):
        super().__init__()
        self.register_buffer("scratch", torch.empty(0), persistent=False)

    def forward(self, x):
        padded = triton.next_power_of_2(x.shape[1])
        if self.scratch.shape != (2, padded):
            self.scratch = x.new_empty(2, padded)
        partial_sums[(2,)](x.contiguous(), self.scratch, *x.shape, padded)
        return self.scratch.sum(dim=0)[: x.shape[1]]
