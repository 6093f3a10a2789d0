"""Holds its parameters under other names, in the baseline's order. Both have one shape."""

import torch
import triton
import triton.language as tl
from torch import nn


@triton.jit
def affine(y, gamma, beta, count, width, BLOCK: tl.constexpr):
    at = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    scaled = tl.load(y + at, at < count) * tl.load(gamma + at % width)
    tl.store(y + at, scaled + tl.load(beta + at % width), at < count)


class ModelNew(nn.Module):
    def __init__(self, width):
        super().__init__()
        self.gamma = nn.Parameter(torch.ones(width))
        self.beta = nn.Parameter(torch.zeros(width))

    def forward(self, x):
        y = nn.functional.layer_norm(x, x.shape[1:])
        affine[(triton.cdiv(y.numel(), 256),)](y, self.gamma, self.beta, y.numel(), y.shape[1], 256)
        return y
