"""A loss with integer labels and a scalar output."""

import torch
from torch import nn


class Model(nn.Module):
    def forward(self, logits, labels):
        return nn.functional.cross_entropy(logits, labels)


def get_inputs():
    return [torch.rand(12, 50), torch.randint(50, (12,))]


def get_init_inputs():
    return []
