"""Runs operators one after another, each inside the range that labels it."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace

import torch
from torch import Tensor

from kernelsight.corpus.job import Job
from kernelsight.corpus.motifs.pytorch.recipes import RECIPES, Recipe
from kernelsight.corpus.motifs.pytorch.running import compiled, phase, recordable, seed
from kernelsight.corpus.motifs.pytorch.tensor_pool import SETTINGS, TensorPool

_SEPARATOR = ">"


def job_of(
    family: str, stem: str, recipes: Sequence[Recipe], setting: str, backward: bool, is_compiled: bool = False
) -> Job:
    chosen = SETTINGS[setting]
    parameters: dict[str, str | int | float | bool] = {
        "setting": setting,
        "dtype": chosen.dtype,
        "elements": chosen.elements,
        "tf32": chosen.tf32,
        "length": len(recipes),
        "backward": backward and any(recipe.backward for recipe in recipes),
        "compiled": is_compiled,
    }
    name = "-".join([stem, setting, *(flag for flag in ("backward", "compiled") if parameters[flag])])
    return Job(name, family, family, _SEPARATOR.join(recipe.name for recipe in recipes), parameters)


def recipes_of(job: Job) -> list[Recipe]:
    return [RECIPES[name] for name in job.problem.split(_SEPARATOR)]


def prepare(job: Job, device: str) -> Callable[[], None]:
    seed(device)
    setting = SETTINGS[str(job.parameters["setting"])]
    pool = TensorPool(setting.reduced() if device == "cpu" else setting, device)
    recipes, backward = recipes_of(job), bool(job.parameters["backward"])
    eager = Chain(recipes, pool, backward)
    if not job.parameters["compiled"]:
        return recordable(job, device, eager)
    calls = [replace(one, call=compiled(one.call, device, fullgraph=True)) for one in recipes]
    return recordable(job, device, Chain(calls, pool, backward), eager)


@dataclass(frozen=True)
class _Step:
    recipe: Recipe
    operands: tuple[Tensor, ...]
    own_input: Tensor | None
    backward: bool


class Chain:
    """Forward through the operators, then backward in reverse. A call returns every result and gradient.

    Each operator has a graph of its own and a fixed gradient from above. So its backward pass is one call, which a
    range can hold, and autograd has no gradients to add up outside the ranges.
    """

    def __init__(self, recipes: Sequence[Recipe], pool: TensorPool, backward: bool) -> None:
        self._pool = pool
        self._source = pool.source()
        self._steps = [
            _Step(one, one.operands(pool), one.reads(pool) if one.reads else None, backward and one.backward)
            for one in recipes
        ]

    def __call__(self) -> list[Tensor]:
        pool, activation = self._pool, self._source
        results, tape = [], []
        for step in self._steps:
            recipe = step.recipe
            x = recipe.view(pool, activation if step.own_input is None else step.own_input)
            x = x.detach().requires_grad_(step.backward)
            with torch.set_grad_enabled(step.backward), phase(recipe.label, pool.device):
                y = recipe.call(x, *step.operands)
            results.append(y)
            if step.backward:
                inputs = [x, *(operand for operand in step.operands if operand.requires_grad)]
                tape.append((recipe.label, y, inputs, pool.gradient(y)))
            if recipe.feeds and y.numel() == activation.numel() and y.dtype == activation.dtype:
                activation = y.detach().as_strided(activation.shape, (1,))
        for label, y, inputs, gradient in reversed(tape):
            with phase(label, pool.device):
                gradients = torch.autograd.grad(y, inputs, gradient, allow_unused=True)
            results += [found for found in gradients if found is not None]
        return results
