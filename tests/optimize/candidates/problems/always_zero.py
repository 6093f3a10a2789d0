"""A degenerate problem: a single column, less its own mean."""

import torch
from torch import nn


class Model(nn.Module):
    def __init__(self, inputs, outputs):
        super().__init__()
        self.linear = nn.Linear(inputs, outputs)

    def forward(self, x):
        largest = self.linear(x).amax(dim=1, keepdim=True)
        return torch.tanh(largest - largest.mean(dim=1, keepdim=True))


def get_inputs():
    return [torch.rand(16, 32)]


def get_init_inputs():
    return [32, 24]
