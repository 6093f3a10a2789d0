"""Finds the constructor's arguments that a generated file has built in, such as a stride or a scale factor."""

import inspect
import math
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import replace
from functools import lru_cache, partial
from typing import Any

import torch
from torch.utils._pytree import tree_leaves, tree_map

from kernelsight.core.errors import InputError
from kernelsight.optimize.generate.baked import numbers_in
from kernelsight.optimize.graph import Traced, tensors, trace
from kernelsight.problem.files import Problem


@lru_cache(maxsize=8)
def fixed_settings(problem: Problem, dtype: torch.dtype | None) -> dict[str, Any]:
    """By name: each flag and word, and each number that changes what operators are given but no parameter's shape."""
    given, traced = _arguments(problem), trace(problem, dtype)
    weights, numbers = _weights(traced), numbers_in(traced)

    def is_setting(name: str, value: Any) -> bool:
        if value is None or type(value) in (bool, str):
            return True
        for other in _other_values(value):
            arguments = given | {name: other}
            with suppress(InputError):
                changed = trace(replace(problem, get_init_inputs=partial(list, arguments.values())), dtype)
                return _weights(changed) == weights and numbers_in(changed) != numbers
        return False

    return {name: value for name, value in given.items() if is_setting(name, value)}


def _arguments(problem: Problem) -> dict[str, Any]:
    """Those that have both a name and a position, with their defaults."""
    _, *parameters = inspect.signature(problem.model_class.__init__).parameters.values()
    if any(each.kind is each.VAR_POSITIONAL for each in parameters):
        return {}
    defaults = {each.name: each.default for each in parameters if each.kind <= each.POSITIONAL_OR_KEYWORD}
    return defaults | dict(zip(defaults, problem.get_init_inputs(), strict=False))


def _other_values(value: Any) -> Iterator[Any]:
    """Larger and smaller, since the model may take only one of them."""
    is_plain = type(value) in (int, float, tuple, list)
    if is_plain and all(type(leaf) in (int, float) and math.isfinite(leaf) for leaf in tree_leaves(value)):
        yield tree_map(lambda number: number * 2 or type(number)(1), value)
        yield tree_map(lambda number: type(number)(number / 2), value)


def _weights(traced: Traced) -> list[torch.Size]:
    return [tensor.shape for node in traced.nodes if node.op == "get_attr" for tensor in tensors(node)]
