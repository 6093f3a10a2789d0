"""A gated activation in bfloat16."""

import torch
from torch import nn


class Model(nn.Module):
    def forward(self, gate, up):
        return nn.functional.silu(gate) * up + up


def get_inputs():
    return [torch.rand(6, 200, dtype=torch.bfloat16), torch.rand(6, 200, dtype=torch.bfloat16)]


def get_init_inputs():
    return []
