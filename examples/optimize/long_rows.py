"""A reduction over rows that are too long for registers."""

import torch
from torch import nn


class Model(nn.Module):
    def __init__(self, temperature):
        super().__init__()
        self.temperature = temperature

    def forward(self, logits):
        return torch.logsumexp(logits / self.temperature, dim=1)


def get_inputs():
    return [torch.randn(1024, 128_000)]


def get_init_inputs():
    return [0.7]
