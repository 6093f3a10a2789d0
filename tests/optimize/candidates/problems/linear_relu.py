"""A linear layer, an activation and a scale."""

import torch
from torch import nn


class Model(nn.Module):
    def __init__(self, inputs, outputs, scale):
        super().__init__()
        self.linear = nn.Linear(inputs, outputs)
        self.scale = scale

    def forward(self, x):
        return torch.relu(self.linear(x)) * self.scale


def get_inputs():
    return [torch.rand(32, 64)]


def get_init_inputs():
    return [64, 48, 1.5]
