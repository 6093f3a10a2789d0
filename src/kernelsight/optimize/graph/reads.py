"""What a forward pass reads besides the values in its tensors. Its graph holds only while all that stays the same."""

import pickle
import random
from collections import defaultdict
from dataclasses import dataclass, field
from functools import lru_cache
from typing import Any
from unittest.mock import patch

import numpy as np
import torch
from torch import nn

from kernelsight.optimize.graph.size_reads import SizeReads
from kernelsight.optimize.graph.tracing import Traced, trace_watched
from kernelsight.problem.files import Problem

_BOOKKEEPING = set(dir(nn.Module())) - {"training"}


@dataclass
class Reads:
    model: nn.Module = field(default_factory=nn.Module)
    """As it was traced, with tensors that have no storage."""
    inputs: tuple[Any, ...] = ()
    attributes: dict[int, set[str]] = field(default_factory=lambda: defaultdict(set))
    """By the id of each layer."""
    sizes: SizeReads = field(default_factory=SizeReads)
    obstacle: str = ""
    """Why no graph can stand for this forward pass, if none can."""

    def settings(self, layer: nn.Module) -> dict[str, Any]:
        """What was read of it, other than its parameters, buffers, layers and methods. None for what it lacks."""
        names = self.attributes[id(layer)] - _BOOKKEEPING - {*layer._parameters, *layer._buffers, *layer._modules}
        names -= {name for name in names - vars(layer).keys() if hasattr(getattr(type(layer), name, 0), "__get__")}
        return {name: getattr(layer, name, None) for name in sorted(names)}

    def watch(self, model: nn.Module, inputs: tuple[Any, ...]) -> Any:
        def read(layer: nn.Module, name: str) -> Any:
            self.attributes[id(layer)].add(name)
            return object.__getattribute__(layer, name)

        self.model, self.inputs = model, inputs
        layers, state, chance = list(model.modules()), _state(model), _chance()
        with (
            _calls_of(torch.autocast, "__init__") as casts,
            _calls_of(torch.enable_grad, "__enter__") as differentiates,
            patch.object(nn.Module, "__getattribute__", read),
            self.sizes.watching(),
        ):
            result = model(*inputs)
        obstacles = {
            "it works out gradients itself": differentiates.called,
            "it switches autocast on": any(call.kwargs.get("enabled", True) for call in casts.call_args_list),
            "it has hooks": any(layer._forward_hooks or layer._forward_pre_hooks for layer in layers),
            "it changes its own attributes": _state(model) != state,
            "it draws random numbers outside torch": _chance() != chance,
            "it returns an object of another class than tuple, list and dict": not _is_plain(result),
        }
        self.obstacle = next((reason for reason, holds in obstacles.items() if holds), "")
        return result


def reads_of(traced: Traced) -> Reads:
    """It traces the problem again, and the nodes get the same names."""
    return _reads(traced.problem, traced.dtype, traced.evaluating)


@lru_cache(maxsize=8)
def _reads(problem: Problem, dtype: torch.dtype | None, evaluating: bool) -> Reads:
    reads = Reads()
    names = {node.name for node in trace_watched(problem, dtype, evaluating, reads.watch).nodes}
    for name, origins in reads.sizes.followed.items():
        reads.sizes.fixed |= not name or not names.issuperset(origin for origin, _ in origins.values())
    return reads


def _calls_of(owner: type, method: str) -> Any:
    return patch.object(owner, method, autospec=True, side_effect=getattr(owner, method))


def _is_plain(result: Any) -> bool:
    if type(result) in (tuple, list, dict):
        return all(map(_is_plain, result.values() if isinstance(result, dict) else result))
    return result is None or isinstance(result, torch.Tensor | int | float | str)


def _state(model: nn.Module) -> list[dict[str, object]]:
    return [{name: _identity(value) for name, value in vars(layer).items()} for layer in model.modules()]


def _identity(value: Any) -> object:
    if isinstance(value, dict):
        return [(key, _identity(item)) for key, item in value.items()]
    if isinstance(value, list | tuple):
        return [_identity(item) for item in value]
    return repr(value) if isinstance(value, int | float | str | set) else id(value)


def _chance() -> object:
    return random.getstate(), pickle.dumps(np.random.get_state())
