"""A layer norm, whose weight starts at 1 and whose bias starts at 0."""

import torch
from torch import nn


class Model(nn.Module):
    def __init__(self, width):
        super().__init__()
        self.norm = nn.LayerNorm(width)

    def forward(self, x):
        return self.norm(x)


def get_inputs():
    return [torch.rand(4, 96)]


def get_init_inputs():
    return [96]
