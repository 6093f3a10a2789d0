"""Holds what the reference gave, and says how and where an output differs from it."""

import math
import zlib
from contextlib import suppress
from dataclasses import replace
from typing import Any

import torch

from kernelsight.debug.case import Case
from kernelsight.debug.experiments.inputs import copies, widened
from kernelsight.debug.experiments.trial import Outcome
from kernelsight.problem.compare import OWN_ERROR_MARGIN, Allowance, allowance, compare, identical, leaves
from kernelsight.problem.tensors import tensors_in

TF32_TOLERANCE, _TF32_EPSILON = 1e-2, 2**-10
MAP_ROWS, MAP_COLUMNS = 12, 64


class NamedTensors(dict[str, torch.Tensor]):
    """An output whose tensors have the names that messages should use."""


def named_tensors(output: Any) -> dict[str, torch.Tensor]:
    if isinstance(output, NamedTensors):
        return {name: one.detach() for name, one in output.items()}
    found = {name: value for name, value in leaves(output).items() if isinstance(value, torch.Tensor | int | float)}
    if len(found) == 1:
        found = {"output": next(iter(found.values()))}
    return {name: torch.as_tensor(value).detach() for name, value in found.items()}


class ReferenceOutput:
    def __init__(self, case: Case, inputs: list[Any], device: str, *, strict: bool = False) -> None:
        given = copies(inputs, device)
        torch.manual_seed(1)
        self.expected = {name: one.cpu() for name, one in named_tensors(case.reference(*given)).items()}
        self.updated = {
            index: value.detach().cpu()
            for index, value in enumerate(given)
            if isinstance(value, torch.Tensor) and not identical(inputs[index], value)
        }
        """The inputs that the reference itself changes."""
        self.exact: dict[str, torch.Tensor] = {}
        # A reference is free to insist on its own types.
        with suppress(Exception):
            torch.manual_seed(1)
            exact = case.exact(*map(widened, copies(inputs, device)))
            self.exact = {name: one.cpu() for name, one in named_tensors(exact).items()}
        self.expected |= {f"input {index}": value for index, value in self.updated.items()}
        self._inputs = [] if strict else [one.detach() for one in tensors_in(inputs)]
        self.allowed = {name: self._allowance(name, case.tolerance) for name in self.expected}
        self.wrong: tuple[torch.Tensor, torch.Tensor] | None = None
        """The output that was last found wrong, and its wrong elements."""
        self.misshapen: tuple[torch.Tensor, bool] | None = None
        """One that had another shape or type than the reference's, and whether it was the shape."""

    def _allowance(self, name: str, tolerance: float | None) -> Allowance:
        want, exact = self.expected[name], self.exact.get(name)
        if tolerance is None and want.dtype == torch.float32 and torch.get_float32_matmul_precision() != "highest":
            tolerance = TF32_TOLERANCE
        allowed = allowance(want, exact, tolerance, self._inputs)
        return replace(allowed, own_error=0.0) if math.isnan(allowed.own_error) else allowed

    @property
    def mixed_types(self) -> bool:
        narrowest = min((one.element_size() for one in self._inputs if one.is_floating_point()), default=8)
        return any(one.is_floating_point() and one.element_size() > narrowest for one in self.expected.values())

    @property
    def admits_tf32(self) -> bool:
        return all(one.tolerance >= _TF32_EPSILON for one in self.allowed.values() if one.tolerance)

    @property
    def finite(self) -> bool:
        return not any(bool(one.double().isnan().any()) for one in self.expected.values() if not one.is_complex())

    @property
    def magnitude(self) -> float:
        return sum(float((one if one.is_complex() else one.double()).abs().sum()) for one in self.expected.values())

    def _pairs(self, output: Any, inputs: list[Any]) -> dict[str, torch.Tensor]:
        return named_tensors(output) | {f"input {index}": inputs[index].detach() for index in self.updated}

    def grade(self, output: Any, inputs: list[Any], *, any_type: bool = False, drawn: bool = True) -> Outcome:
        outputs, outcome, self.wrong = self._pairs(output, inputs), Outcome("right"), None
        if outputs.keys() != self.expected.keys():
            message = f"run() gives {len(outputs)} tensors, where the reference gives {len(self.expected)}"
            return Outcome("wrong", message, excess=math.inf)
        for name, want in self.expected.items():
            got = outputs[name].cpu().to(want.dtype) if any_type else outputs[name].cpu()
            verdict = compare(got, want, self.allowed[name])
            if not verdict.ok and verdict.first is None:
                self.misshapen = outputs[name], got.shape != want.shape
                return Outcome("wrong", f"{name} {verdict.message}", excess=math.inf)
            if not want.numel():
                continue
            excess = self._excess(name, got)
            outcome.digest = zlib.crc32(excess.contiguous().numpy(), outcome.digest)
            outcome.excess = max(outcome.excess, float(excess.max()))
            outcome.rms = max(outcome.rms, self._rms(name, got))
            if not verdict.ok and outcome.right:
                outcome.status, outcome.message = "wrong", f"{name} {verdict.message}"
                outcome.share, self.wrong = verdict.wrong / verdict.total, (outputs[name], excess > 1)
                if drawn:
                    outcome.region, outcome.error_map = region(excess > 1), error_map(excess)
        return outcome

    def wrong_elements(self, output: Any, inputs: list[Any]) -> dict[str, tuple[torch.Tensor, torch.Tensor]]:
        """Each output that has the right shape, and a mask of where it is wrong."""
        pairs = self._pairs(output, inputs).items()
        fitting = {name: got for name, got in pairs if name in self.expected and got.shape == self.expected[name].shape}
        return {name: (got, self._excess(name, got.cpu()) > 1) for name, got in fitting.items()}

    def residual(self, output: Any, inputs: list[Any]) -> torch.Tensor:
        """Signed errors, in units of each output's scale."""
        outputs = self._pairs(output, inputs)
        parts = [
            (_wide(outputs[name]) - _wide(want)).real.flatten() / (self.allowed[name].scale or 1)
            for name, want in self.expected.items()
        ]
        return torch.cat(parts).nan_to_num(0, 0, 0)

    def _excess(self, name: str, got: torch.Tensor) -> torch.Tensor:
        allowed, want, have = self.allowed[name], _wide(self.expected[name]), _wide(got)
        limit = (allowed.tolerance * (want.abs() + allowed.scale)).clamp(min=OWN_ERROR_MARGIN * allowed.own_error)
        excess = ((have - want).abs() / limit).nan_to_num(1e30, 1e30).where(have.isfinite(), math.inf)
        return excess.where((have != want) & ~(have.isnan() & want.isnan()), 0)

    def _rms(self, name: str, got: torch.Tensor) -> float:
        truth = self.exact.get(name, self.expected[name])
        if not got.is_floating_point() or truth.shape != got.shape or not self.allowed[name].scale:
            return 0.0
        error = (got.double() - truth.double()).nan_to_num(0, 0, 0)
        return float(error.square().mean().sqrt()) / self.allowed[name].scale / float(torch.finfo(got.dtype).eps)


def _wide(tensor: torch.Tensor) -> torch.Tensor:
    return tensor.to(torch.complex128 if tensor.is_complex() else torch.float64)


def region(wrong: torch.Tensor) -> str:
    """Such as `only in [:, 96:100]`."""
    spans = []
    for axis, length in enumerate(wrong.shape):
        hit = wrong.movedim(axis, 0).reshape(length, -1).any(1).nonzero()
        first, last = int(hit[0]), int(hit[-1]) + 1
        spans.append(":" if last - first == length else f"{first}:{last}")
    if any(span != ":" for span in spans):
        return f"only in [{', '.join(spans)}] of {list(wrong.shape)}"
    return "everywhere" if float(wrong.float().mean()) > 0.5 else "here and there"


def error_map(excess: torch.Tensor) -> list[str]:
    """The last axis runs across, and all others down. Each cell shows the worst of its elements."""
    grid = excess.reshape(-1, excess.shape[-1] if excess.dim() else 1)

    def cell(part: torch.Tensor) -> str:
        if part.isinf().any():
            return "N"
        return "#" if (part > 1).all() else "+" if (part > 1).any() else "."

    return [
        "".join(cell(part) for part in band.tensor_split(min(band.shape[1], MAP_COLUMNS), 1))
        for band in grid.tensor_split(min(len(grid), MAP_ROWS))
    ]
