"""A megabyte of pointwise work: enough to be timed, and little enough to stay in the L2 cache."""

import torch
from torch import nn


class Model(nn.Module):
    def forward(self, x):
        return torch.relu(x) * 2


def get_inputs():
    return [torch.rand(256, 1024)]


def get_init_inputs():
    return []
