"""Stand-ins for a baseline: itself in a wider type, and its small twins."""

import copy
import tempfile
from contextlib import suppress
from itertools import islice
from pathlib import Path
from typing import Any

import torch

from kernelsight.optimize.judge.inputs import mapped
from kernelsight.optimize.judge.models import Outputs, outputs_of
from kernelsight.problem.files import Problem, load_module, problem_in

LONG_ELEMENTS = 2**20


def wider_outputs(model: torch.nn.Module, inputs: Any, dtype: torch.dtype) -> Outputs:
    """Empty if the model casts to a type of its own, or does not fit."""
    with suppress(Exception):
        wide = mapped(inputs, lambda _, x: x.to(dtype if x.is_floating_point() else None, copy=True))
        twin = copy.deepcopy(model)
        twin = twin.double() if dtype == torch.float64 else twin.float()
        cudnn = torch.backends.cudnn
        before, cudnn.allow_tf32 = cudnn.allow_tf32, False
        try:
            return outputs_of(twin(*wide))
        finally:
            cudnn.allow_tf32 = before
    return {}


def largest_in(path: Path) -> int:
    from kernelsight.optimize.graph import largest_tensor, trace

    return largest_tensor(trace(_problem(path)))


def twin_of(path: Path, folder: Path, options: dict[str, Any]) -> tuple[Path, dict[int, int]]:
    from kernelsight.optimize.graph import small_sizes

    sizes = small_sizes(_problem(path), keep_settings=True, **options)
    return _written(path, folder, sizes), {written: size for written, size in sizes.items() if size != written}


def long_twins(path: Path, folder: Path, sizes: dict[int, int]) -> dict[int, dict[int, Path]]:
    """For each of a twin's sizes, twins in which that one alone is long: the longest that fits, and shorter ones."""
    from kernelsight.optimize.graph import longer_sizes

    problem, twins = _problem(path), {}
    for written in sorted(sizes, reverse=True):
        lengths = islice(longer_sizes(problem, sizes, written, LONG_ELEMENTS), 0, 5, 2)
        twins[written] = {length: _written(path, folder, sizes | {written: length}) for length in lengths}
    return twins


def _problem(path: Path) -> Problem:
    return problem_in(load_module(path), path, ("Model", "ModelNew"))


def _written(path: Path, folder: Path, sizes: dict[int, int]) -> Path:
    from kernelsight.optimize.graph import resized

    twin = Path(tempfile.mkdtemp(dir=folder), path.name)
    twin.write_text(resized(path, sizes), encoding="utf-8")
    return twin
