"""A function that gives NaN once its inputs are signed."""

import torch
from torch import nn


class Model(nn.Module):
    def forward(self, x):
        return torch.log(x + 0.01)


def get_inputs():
    return [torch.rand(7, 90)]


def get_init_inputs():
    return []
