"""A convolution and a batch norm that uses its running statistics."""

import torch
from torch import nn


class Model(nn.Module):
    def __init__(self, inputs, outputs):
        super().__init__()
        self.conv = nn.Conv2d(inputs, outputs, 3)
        self.norm = nn.BatchNorm2d(outputs)

    def forward(self, x):
        norm = self.norm
        return nn.functional.batch_norm(
            self.conv(x), norm.running_mean, norm.running_var, norm.weight, norm.bias
        ).relu()


def get_inputs():
    return [torch.rand(2, 3, 9, 9)]


def get_init_inputs():
    return [3, 5]
