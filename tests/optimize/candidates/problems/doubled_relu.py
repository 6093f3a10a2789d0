"""Pointwise work on a round shape, with inputs that are never negative."""

import torch
from torch import nn


class Model(nn.Module):
    def forward(self, x):
        return torch.relu(x) * 2


def get_inputs():
    return [torch.rand(16, 128)]


def get_init_inputs():
    return []
