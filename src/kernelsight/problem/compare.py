"""Compares tensors under a tolerance that follows the output's scale and the reference's own rounding error."""

import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, fields, is_dataclass
from typing import Any

import numpy as np
import torch

TOLERANCES = {torch.float64: 1e-9, torch.float32: 1e-4, torch.float16: 2e-3, torch.bfloat16: 1e-2}
OWN_ERROR_MARGIN = 10
CHUNK = 2**22
"""Elements compared at once, so that an output of gigabytes needs no copies of that size."""


@dataclass(frozen=True)
class Allowance:
    """An element may be off by `tolerance * (|expected| + scale)`, or by ten times `own_error` if that is more."""

    tolerance: float
    scale: float
    """The root mean square of the finite expected values."""
    own_error: float = 0.0
    """The reference's largest error against fp64."""
    own_misses: float = 0.0
    """The share of elements where it is not a matter of degree: an index, or an overflow, that fp64 gives otherwise."""


@dataclass(frozen=True)
class Comparison:
    ok: bool
    message: str = ""
    wrong: int = 0
    total: int = 0
    not_finite: int = 0
    """Wrong elements that are NaN or infinite where the reference is finite."""
    max_error: float = 0.0
    """Among elements that are finite in both."""
    scale: float = 0.0
    first: tuple[int, ...] | None = None
    """The index of the first wrong element. None if all is well, or if shape or type differ."""
    tolerance_used: float = 0.0
    """If all is well: the largest error, as a share of what its element is allowed."""


def leaves(value: Any, name: str = "output") -> dict[str, Any]:
    """What is inside tuples, lists, dicts and dataclasses, by names such as `output[1]`."""
    if is_dataclass(value) and not isinstance(value, type):
        value = {field.name: getattr(value, field.name) for field in fields(value)}
    if not isinstance(value, Mapping | list | tuple):
        return {name: value}
    items = value.items() if isinstance(value, Mapping) else enumerate(value)
    return {path: leaf for key, item in items for path, leaf in leaves(item, f"{name}[{key!r}]").items()}


def identical(first: torch.Tensor, second: torch.Tensor) -> bool:
    """The same values, with NaN equal to NaN."""
    if first.shape != second.shape or first.dtype != second.dtype:
        return False
    return all(bool(_same(one, other).all()) for one, other in _chunks(first, second))


def chunks(tensor: torch.Tensor) -> Iterator[torch.Tensor]:
    """Views that hold each element once, in order. Tensors of one shape are cut alike, whatever their strides."""
    if tensor.numel() <= CHUNK:
        yield from [tensor] if tensor.numel() else []
    elif tensor[0].numel() <= CHUNK:
        yield from tensor.split(CHUNK // tensor[0].numel())
    else:
        for row in tensor:
            yield from chunks(row)


def allowance(
    expected: torch.Tensor,
    exact: torch.Tensor | None = None,
    tolerance: float | None = None,
    inputs: Sequence[torch.Tensor] = (),
) -> Allowance:
    """How far a result may be from `expected`.

    Args:
        expected: The reference's result.
        exact: The same computation in a wider type, if it could be had.
        tolerance: By default it follows the narrowest type among `expected` and `inputs`.
        inputs: What it was computed from. A result that is all zeros takes its scale from them.
    """
    inputs = [tensor for tensor in inputs if _inexact(tensor)]
    if not _inexact(expected):
        tolerance = 0.0
    elif tolerance is None:
        own = TOLERANCES.get(expected.dtype.to_real()) or float(torch.finfo(expected.dtype).eps)
        # Kernels widen 8-bit inputs before they compute with them.
        given = (TOLERANCES.get(tensor.dtype.to_real(), TOLERANCES[torch.bfloat16]) for tensor in inputs)
        tolerance = max([own, *given])
    scale = _scale(expected)
    if not scale and tolerance:
        scale = max(map(_scale, inputs), default=0.0)
    if exact is None or exact.shape != expected.shape:
        return Allowance(tolerance, scale)
    own_error, misses = 0.0, 0
    for want, truth in _chunks(expected, exact):
        graded = want.isfinite() & truth.isfinite() & _inexact(expected)
        ordinary = want.abs() < mask_fill(expected)
        own_error = max(own_error, float((want - truth).abs().where(graded & ordinary, 0).max()))
        misses += int((~graded & ~_same(want, truth)).sum())
    return Allowance(tolerance, scale, own_error, misses / max(expected.numel(), 1))


def mask_fill(tensor: torch.Tensor) -> float:
    """From this size up, a value such as -1e30 or the type's least is a mask's, and no measure of the others."""
    return min(1e9, float(torch.finfo(tensor.dtype).max) / 2) if _inexact(tensor) else math.inf


def compare(got: torch.Tensor, expected: torch.Tensor, allowed: Allowance | None = None) -> Comparison:
    """Infinities and NaNs must match, and count as right where they do. A NaN for a number is never excused."""
    if got.shape != expected.shape:
        return Comparison(False, f"has shape {list(got.shape)}, not {list(expected.shape)}")
    if got.dtype != expected.dtype:
        return Comparison(False, f"is {got.dtype}, not {expected.dtype}".replace("torch.", ""))
    allowed = allowed or allowance(expected)
    wrong = not_finite = nans = done = 0
    max_error, used, example, first = 0.0, 0.0, "", None
    for want, have in _chunks(expected, got):
        error, finite = (have - want).abs(), want.isfinite() & have.isfinite()
        limit = (allowed.tolerance * (want.abs() + allowed.scale)).clamp(min=OWN_ERROR_MARGIN * allowed.own_error)
        bad = ~(_same(have, want) | (finite & (error <= limit)))
        max_error = max(max_error, float(error.where(finite, 0).max()))
        used = max(used, float((error / limit).where(finite & (limit > 0), 0).max()))
        if count := int(bad.sum()):
            wrong += count
            not_finite += int((want.isfinite() & ~have.isfinite()).sum())
            nans += int((want.isfinite() & have.isnan()).sum())
            if first is None:
                at = int(bad.byte().argmax())
                first = tuple(map(int, np.unravel_index(done + at, expected.shape)))
                example = f"at {list(first)} it is {have[at].item():.7g}, not {want[at].item():.7g}"
                if finite[at] and limit[at]:
                    example += f" within {limit[at].item():.2g}"
        done += len(want)
    if not nans and wrong <= min(OWN_ERROR_MARGIN * allowed.own_misses, 0.05) * done:
        return Comparison(True, total=done, max_error=max_error, scale=allowed.scale, tolerance_used=used)
    message = f"is wrong in {wrong:,} of {done:,} elements: {example}"
    return Comparison(False, message, wrong, done, not_finite, max_error, allowed.scale, first)


def _inexact(tensor: torch.Tensor) -> bool:
    return bool(tensor.is_floating_point() or tensor.is_complex())


def _scale(tensor: torch.Tensor) -> float:
    squares, count = 0.0, 0
    for part in chunks(tensor.detach()):
        sizes = _widened(part, tensor).abs().double()
        ordinary = sizes < mask_fill(tensor)
        squares += float(sizes.where(ordinary, 0).square().sum())
        count += int(ordinary.sum())
    return math.sqrt(squares / max(count, 1))


def _same(first: torch.Tensor, second: torch.Tensor) -> torch.Tensor:
    return (first == second) | (first.isnan() & second.isnan())


def _chunks(first: torch.Tensor, second: torch.Tensor) -> Iterator[tuple[torch.Tensor, torch.Tensor]]:
    for one, other in zip(chunks(first.detach()), chunks(second.detach()), strict=True):
        yield _widened(one, first), _widened(other, first)


def _widened(part: torch.Tensor, like: torch.Tensor) -> torch.Tensor:
    real = torch.float64 if like.is_floating_point() else torch.int64
    return part.to(like.device).to(torch.complex128 if like.is_complex() else real).reshape(-1)
