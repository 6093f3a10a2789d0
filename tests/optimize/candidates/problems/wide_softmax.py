"""A softmax so wide that every output is under 1e-4."""

import torch
from torch import nn


class Model(nn.Module):
    def forward(self, x):
        return torch.softmax(x, dim=1)


def get_inputs():
    return [torch.rand(2, 20_000)]


def get_init_inputs():
    return []
