"""Stand-ins for a baseline: itself in a wider type, and its small twin."""

import copy
from contextlib import suppress
from pathlib import Path
from typing import Any

import torch

from kernelsight.optimize.judge.inputs import mapped
from kernelsight.optimize.judge.models import Outputs, outputs_of
from kernelsight.problem.files import load_module, problem_in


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


def twin_of(path: Path, folder: Path, multiple: int) -> tuple[Path, dict[int, int]]:
    from kernelsight.optimize.graph import resized, small_sizes

    sizes = small_sizes(problem_in(load_module(path), path, ("Model", "ModelNew")), multiple=multiple)
    twin = folder / str(multiple) / path.name
    twin.parent.mkdir(exist_ok=True)
    twin.write_text(resized(path, sizes), encoding="utf-8")
    return twin, {written: size for written, size in sizes.items() if size != written}
