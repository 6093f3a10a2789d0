"""Finds the copies of parameters that a candidate makes as it is built: plain, transposed or cast."""

from collections.abc import Mapping
from dataclasses import dataclass

import torch

from kernelsight.optimize.judge import models


@dataclass(frozen=True)
class Copy:
    source: str
    transposed: bool = False

    def made_from(self, given: Mapping[str, torch.Tensor], like: torch.Tensor) -> torch.Tensor:
        tensor = given[self.source]
        return (tensor.squeeze().T if self.transposed else tensor).reshape(like.shape).to(like.dtype)


def held_by(model: torch.nn.Module) -> dict[str, torch.Tensor]:
    """Parameters and buffers, and tensors that are plain attributes."""
    plain = {
        f"{prefix}.{name}".lstrip("."): value.detach()
        for prefix, module in model.named_modules()
        for name, value in vars(module).items()
        if isinstance(value, torch.Tensor)
    }
    return models.state_of(model) | plain


def copies_in(model: torch.nn.Module, given: Mapping[str, torch.Tensor], names: Mapping[str, str]) -> dict[str, Copy]:
    """What each tensor of a new model is to be filled from. `given` has the baseline's first values."""
    found = {own: Copy(name) for name, own in names.items()}
    for own, tensor in held_by(model).items():
        if not tensor.is_floating_point() or models.is_constant(tensor):
            continue
        sources = [found[own].source] if own in found else [n for n in given if given[n].numel() == tensor.numel()]
        ways = (Copy(name, turn) for name in sources for turn in (False, True)[: 1 + (given[name].squeeze().ndim == 2)])
        for way in ways:
            if torch.equal(way.made_from(given, tensor).to(tensor.device), tensor):
                found[own] = way
                break
    return found
