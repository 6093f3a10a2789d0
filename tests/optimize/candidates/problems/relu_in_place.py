"""A baseline that overwrites its own input."""

import torch
from torch import nn


class Model(nn.Module):
    def forward(self, x):
        return x.sub_(0.5).relu_()


def get_inputs():
    return [torch.rand(9, 100)]


def get_init_inputs():
    return []
