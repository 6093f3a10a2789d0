"""Muon in float32. PyTorch's always works in bfloat16, which takes most of a step on a CPU that has to emulate it."""

from collections.abc import Iterable

import torch
from torch import Tensor

MOMENTUM = 0.95
QUINTIC, ITERATIONS = (3.4445, -4.7750, 2.0315), 5
ADAMW_RMS = 0.2
"""The usual size of AdamW's updates. Matching it lets the two share one rate."""


class Muon(torch.optim.Optimizer):  # type: ignore[misc]
    def __init__(self, matrices: Iterable[Tensor], lr: float, weight_decay: float) -> None:
        super().__init__(matrices, {"lr": lr, "weight_decay": weight_decay})

    def step(self) -> None:
        for group in self.param_groups:
            for weight in (each for each in group["params"] if each.grad is not None):
                average = self.state[weight].setdefault("average", torch.zeros_like(weight.grad))
                ahead = weight.grad.lerp(average.lerp_(weight.grad, 1 - MOMENTUM), MOMENTUM)
                update = _orthogonal(ahead) * ADAMW_RMS * max(weight.shape) ** 0.5
                weight.detach().mul_(1 - group["lr"] * group["weight_decay"]).sub_(update, alpha=group["lr"])


def _orthogonal(matrix: Tensor) -> Tensor:
    """Brings every singular value near 1, by Newton-Schulz iteration."""
    if matrix.shape[0] > matrix.shape[1]:
        return _orthogonal(matrix.T).T
    x, (linear, cubic, quintic) = matrix / matrix.norm().clamp(min=1e-7), QUINTIC
    for _ in range(ITERATIONS):
        gram = x @ x.T
        x = linear * x + (cubic * gram + quintic * gram @ gram) @ x
    return x
