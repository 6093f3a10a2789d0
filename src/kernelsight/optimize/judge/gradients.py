"""A forward and a backward pass, made alike by both workers."""

from collections.abc import Collection
from dataclasses import dataclass
from typing import Any

import torch

from kernelsight.optimize.judge import models
from kernelsight.optimize.judge.messages import GRADIENT
from kernelsight.optimize.judge.models import Outputs
from kernelsight.problem.gradients import gradients_of, learned_parameters, upstream_gradient
from kernelsight.problem.tensors import mapped, tensors_in


@dataclass
class ForwardPass:
    result: Any
    outputs: Outputs
    """Still attached to the graph."""
    sources: Outputs
    """The inputs and parameters whose gradients are wanted."""

    def differentiable(self) -> list[int]:
        """The outputs that have a gradient, by position."""
        return [at for at, output in enumerate(self.outputs.values()) if output.requires_grad]


class Differentiator:
    """Each output is weighted by normal numbers that depend only on the seed, its position and its shape."""

    def __init__(self, inputs: Collection[int], seed: int) -> None:
        self._inputs, self._seed = inputs, seed
        self._last: dict[int, tuple[torch.Size, torch.dtype, torch.device]] = {}
        self._ready: dict[int, torch.Tensor] = {}

    def forward(self, call: Any, model: torch.nn.Module, inputs: Any) -> ForwardPass:
        inputs = mapped(inputs, lambda _, tensor: tensor.detach().requires_grad_(), self._inputs)
        sources = {f"input {at}": tensor for at, tensor in enumerate(tensors_in(inputs)) if at in self._inputs}
        sources |= learned_parameters(model)
        with torch.enable_grad():
            result = call(*inputs)
        return ForwardPass(result, models.outputs_of(result, attached=True), sources)

    def backward(self, forward: ForwardPass, positions: Collection[int]) -> dict[str, torch.Tensor | None]:
        """By source. None for one that is given no gradient."""
        outputs = list(forward.outputs.values())
        chosen = {at: outputs[at] for at in forward.differentiable() if at in positions}
        if not chosen or not forward.sources:
            return {}
        self._last = {
            at: (output.shape, output.dtype, output.untyped_storage().device) for at, output in chosen.items()
        }
        weights = [self._ready.pop(at) if at in self._ready else self._weights(at) for at in chosen]
        return gradients_of(list(chosen.values()), forward.sources, weights)

    def step(self, call: Any, model: torch.nn.Module, inputs: Any, positions: Collection[int]) -> tuple[Any, Any]:
        """Both passes: the model's result and the gradients."""
        forward = self.forward(call, model, inputs)
        return forward.result, self.backward(forward, positions)

    def draw_ahead(self) -> None:
        """For outputs like the last ones, so that a timed call does not pay for it. A kernel may overwrite them."""
        self._ready = {at: self._weights(at) for at in self._last}

    def _weights(self, at: int) -> torch.Tensor:
        shape, dtype, device = self._last[at]
        return upstream_gradient(shape, self._seed + at, device).to(dtype)


def named(gradients: dict[str, torch.Tensor | None]) -> Outputs:
    """As they travel beside the outputs."""
    return {GRADIENT + name: one.detach().to_dense() for name, one in gradients.items() if one is not None}
