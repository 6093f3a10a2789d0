"""Makes a trial's inputs: the case's own, with other values or the same values laid out another way."""

import math
from collections.abc import Iterable
from typing import Any

import torch

from kernelsight.debug.case import Case
from kernelsight.debug.experiments.trial import Trial
from kernelsight.problem.domain import Domain, Interval, free_elements, parameter_names

LARGE = 100
_UNIFORM = {"uniform": 1.0, "uniform again": 0.6}


class OutsideDomain(Exception):
    """The trial asks for sizes or values that the case is not meant for."""


def input_names(case: Case) -> list[str]:
    return parameter_names(case.models[1].forward if case.models else case.run)


def domain_of(case: Case) -> Domain:
    return Domain(case.domain, case.sizes, input_names(case))


def made(case: Case, trial: Trial, seed: int = 0) -> list[Any]:
    domain, revalued = domain_of(case), False
    if not domain.allows(trial.sizes):
        raise OutsideDomain("these sizes are outside the case's DOMAIN")
    torch.manual_seed(seed)
    inputs = list(case.make_inputs(**trial.sizes))
    for index, value in enumerate(inputs):
        if not isinstance(value, torch.Tensor) or not value.numel():
            continue
        tensor = value.detach()
        moves = seed or trial.values or trial.layout == "broadcast"
        interval = domain.interval(index, tensor) if moves else None
        if seed and interval and _same_for_any_seed(case, trial, index, tensor):
            tensor = copied(tensor)
            flat = _storage(tensor).view(tensor.dtype)
            flat[free_elements(flat)] = flat[free_elements(flat)].flip(0)
        if trial.only in (None, index):
            if interval and trial.values and _reaches(interval, trial.values):
                tensor, revalued = _revalued(tensor, trial.values, interval), True
            if trial.layout != "broadcast" or (interval and free_elements(tensor).all()):
                tensor = _laid_out(tensor, trial.layout)
        inputs[index] = tensor.requires_grad_(value.requires_grad)
    if trial.values and not revalued:
        raise OutsideDomain("that is outside the inputs' domain")
    return inputs


def has_empty_sequence(value: Any) -> bool:
    """For what looks like `cu_seqlens`: integers that rise from 0."""
    if not isinstance(value, torch.Tensor) or value.dtype not in (torch.int32, torch.int64) or value.dim() != 1:
        return False
    return len(value) > 2 and bool(value[0] == 0 and value[-1] > 0 and value.diff().min() == 0)


def _same_for_any_seed(case: Case, trial: Trial, index: int, tensor: torch.Tensor) -> bool:
    """Many cases seed their own generator."""
    torch.manual_seed(0)
    return bool(torch.equal(case.make_inputs(**trial.sizes)[index].double(), tensor.double()))


def _storage(tensor: torch.Tensor) -> torch.Tensor:
    """All of it, as integers of the elements' width."""
    bits = {1: torch.int8, 2: torch.int16, 4: torch.int32}.get(tensor.element_size(), torch.int64)
    return torch.zeros(0, dtype=bits, device=tensor.device).set_(tensor.untyped_storage())


def copied(value: Any, device: str = "cpu") -> Any:
    """With its strides and its place in its storage, which `clone` and `to` would tidy away."""
    if not isinstance(value, torch.Tensor):
        return value
    storage = _storage(value).to(device, copy=True).untyped_storage()
    copy = torch.zeros(0, dtype=value.dtype, device=device)
    return copy.set_(storage, value.storage_offset(), value.shape, value.stride()).requires_grad_(value.requires_grad)


def copies(inputs: Iterable[Any], device: str = "cpu") -> list[Any]:
    return [copied(value, device) for value in inputs]


def widened(value: Any) -> Any:
    if isinstance(value, torch.Tensor) and value.is_floating_point():
        return value.detach().to(torch.float64, copy=True).requires_grad_(value.requires_grad)
    return copied(value, str(getattr(value, "device", "cpu")))


def _reaches(interval: Interval, values: str) -> bool:
    if values == "large":
        return math.isinf(interval.high - interval.low)
    return values in _UNIFORM or (interval.low < 0 if values == "negative" else interval.high > 0)


def _revalued(tensor: torch.Tensor, values: str, interval: Interval) -> torch.Tensor:
    result = copied(tensor)
    flat = _storage(result).view(tensor.dtype)
    wide, free = flat.double(), free_elements(flat)
    if values in _UNIFORM:
        typical = float(wide[free].abs().mean()) * _UNIFORM[values]
        moved = torch.full_like(wide, typical if interval.high > 0 else -typical)
    else:
        moved = wide * LARGE if values == "large" else wide.abs() if values == "positive" else -wide.abs()
    flat.copy_(moved.clamp(interval.low, interval.high).where(free, wide))
    return result


def _laid_out(tensor: torch.Tensor, layout: str | None) -> torch.Tensor:
    if layout is None or not tensor.dim():
        return tensor
    if layout == "transposed" and tensor.dim() > 1:
        return tensor.mT.contiguous().mT
    if layout == "sliced":
        return torch.stack([tensor, tensor.flip(-1)], -1)[..., 0]
    if layout == "padded":
        return torch.cat([tensor, tensor.flip(-1)], -1)[..., : tensor.shape[-1]]
    if layout == "broadcast":
        return tensor[:1].clone().expand(tensor.shape)
    return tensor.contiguous()
