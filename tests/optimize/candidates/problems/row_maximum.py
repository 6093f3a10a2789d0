"""Two outputs of different types: each row's largest value, and where it is."""

import torch
from torch import nn


class Model(nn.Module):
    def forward(self, x):
        values, indices = x.max(dim=1)
        return values, indices


def get_inputs():
    return [torch.rand(5, 100)]


def get_init_inputs():
    return []
