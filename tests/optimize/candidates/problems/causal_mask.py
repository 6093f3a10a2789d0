"""Scaled scores, with minus infinity above the diagonal."""

import torch
from torch import nn


class Model(nn.Module):
    def forward(self, scores):
        future = torch.ones_like(scores, dtype=torch.bool).triu(1)
        return (scores * 0.125).masked_fill(future, float("-inf"))


def get_inputs():
    return [torch.rand(24, 24)]


def get_init_inputs():
    return []
