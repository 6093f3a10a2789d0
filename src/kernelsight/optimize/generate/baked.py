"""Finds the sizes that a model turns into numbers, as in `x / x.size(0)`. A trace holds only the number."""

from collections import defaultdict
from contextlib import suppress
from dataclasses import replace
from functools import lru_cache
from typing import Any

import torch
from torch.utils._pytree import tree_leaves

from kernelsight.core.errors import InputError
from kernelsight.optimize.graph import Traced, trace
from kernelsight.problem.files import Problem

Place = tuple[int, int]
"""An input, and one of its axes."""


@lru_cache(maxsize=8)
def baked_sizes(problem: Problem, dtype: torch.dtype | None) -> dict[Place, set[str]]:
    """For each such axis, the names of the nodes whose numbers change with it."""
    traced = trace(problem, dtype)
    inputs = [node.meta.get("val") for node in traced.nodes if node.op == "placeholder"]
    alike = defaultdict[tuple[int, int], set[Place]](set)
    for number, value in enumerate(inputs):
        for axis, size in enumerate(value.shape if isinstance(value, torch.Tensor) else ()):
            if size > 1:
                alike[size, axis].add((number, axis))
                alike[size, -1].add((number, axis))
    found, before, settled = dict[Place, set[str]](), numbers_in(traced), set[Place]()
    # Equal sizes on different axes change together only if they cannot change apart.
    for _, places in sorted(alike.items(), key=lambda item: -item[0][1]):
        if not places <= settled and (other := _doubled(problem, dtype, places)):
            after = numbers_in(other)
            if changed := {name for name, numbers in before.items() if after.get(name) != numbers}:
                found |= dict.fromkeys(places - settled, changed)
            settled |= places
    return found


def _doubled(problem: Problem, dtype: torch.dtype | None, places: set[Place]) -> Traced | None:
    """None if the model does not take such inputs."""

    def inputs() -> list[Any]:
        given = list(problem.get_inputs())
        for number, axis in places:
            given[number] = torch.cat([given[number]] * 2, axis)
        return given

    with suppress(InputError):
        return trace(replace(problem, get_inputs=inputs), dtype)
    return None


def numbers_in(traced: Traced) -> dict[str, str]:
    """What each node is given. It is text, in which a NaN equals itself."""
    return {
        node.name: repr([leaf for leaf in tree_leaves((node.args, node.kwargs)) if type(leaf) in (int, float)])
        for node in traced.nodes
    }
