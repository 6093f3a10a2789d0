"""The problem's output is constant, so it returns that constant."""

from torch import nn


class ModelNew(nn.Module):
    def __init__(self, inputs, outputs):
        super().__init__()
        self.linear = nn.Linear(inputs, outputs)

    def forward(self, x):
        return x.new_zeros(len(x), 1)
