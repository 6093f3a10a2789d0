"""Compares all that a call of the candidate gave with what the baseline's did."""

from dataclasses import replace
from functools import reduce

import torch

from kernelsight.optimize.judge import models
from kernelsight.optimize.judge.messages import BUFFER, GRADIENT, CheckOutcome
from kernelsight.optimize.judge.models import Answer, Outputs
from kernelsight.problem.compare import Allowance, allowance, chunks, compare


def graded(got: Answer, expected: Outputs, allowed: dict[str, Allowance]) -> CheckOutcome:
    """Outputs go by position. Buffers and gradients go by name, and count where both have them."""
    returned, wanted = _returned(got), _returned(expected)
    if len(returned) != len(wanted):
        message = f"it returns {len(returned)} tensors where the baseline returns {len(wanted)}"
        return CheckOutcome(False, message, malformed=True)
    if returned.keys() != wanted.keys():
        returned = dict(zip(wanted, returned.values(), strict=True))
    digest = reduce(lambda start, tensor: models.checksum(tensor, start), returned.values(), 0)
    results = {name: compare(tensor, expected[name], allowed[name]) for name, tensor in returned.items()}
    for name, want in expected.items():
        if name in got and name not in wanted:
            results[name] = compare(got[name].to(want.dtype), want, allowed[name])
    if failed := [name for name, found in results.items() if not found.ok]:
        # A result that is no number says more than one that is a little off.
        name = next((name for name in failed if results[name].not_finite), failed[0])
        found = results[name]
        figures = found.wrong, found.not_finite, found.max_error, found.scale, found.first
        outcome = CheckOutcome(False, f"{name} {found.message}", digest, found.first is None, *figures)
        return replace(outcome, subject=name)
    worst = max(results.values(), key=lambda found: found.max_error / (found.scale or 1))
    missing = tuple(name for name in expected if name.startswith(GRADIENT) and name not in got)
    outcome = CheckOutcome(True, digest=digest, max_error=worst.max_error, scale=worst.scale, missing=missing)
    return replace(outcome, tolerance_used=max(found.tolerance_used for found in results.values()))


def agree(got: Outputs, expected: Outputs) -> bool:
    wanted = _returned(expected)
    return graded(got, wanted, {name: allowance(want) for name, want in wanted.items()}).ok


def kernelbench_passes(got: Answer, expected: Outputs, bits: int) -> bool:
    """KernelBench's own test: `torch.allclose`, with one number for both tolerances."""
    tolerance = 1e-4 if bits >= 32 else 1e-2
    returned, wanted = _returned(got).values(), _returned(expected).values()
    if [(one.shape, one.dtype) for one in returned] != [(one.shape, one.dtype) for one in wanted]:
        return False
    pairs = (pair for both in zip(wanted, returned, strict=True) for pair in zip(*map(chunks, both), strict=True))
    return all(
        torch.allclose(_computable(want), _computable(have.to(want.device)), tolerance, tolerance)
        for want, have in pairs
    )


def not_finite_share(outputs: Outputs) -> float:
    parts = (part for tensor in outputs.values() for part in chunks(tensor))
    count = sum(int((~_computable(part).isfinite()).sum()) for part in parts)
    return count / max(sum(map(torch.numel, outputs.values())), 1)


def _returned(outputs: Answer) -> Outputs:
    return {name: outputs[name] for name in outputs if not name.startswith((BUFFER, GRADIENT))}


def _computable(part: torch.Tensor) -> torch.Tensor:
    return part.float() if part.element_size() == 1 else part
