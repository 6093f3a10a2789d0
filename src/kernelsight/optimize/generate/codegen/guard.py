"""Writes down what the kernels take for granted, as the arguments of the file's `Guard`."""

import math
import sys
from collections.abc import Collection, Sequence
from typing import Any

import torch
from torch import nn

from kernelsight.optimize.generate.codegen.guard_source import described
from kernelsight.optimize.generate.codegen.text import call, indented
from kernelsight.optimize.graph.reads import Reads

# torch's layers only check their input against these, and the kernels take the sizes from the tensors.
_SIZES = {"normalized_shape", "num_features"}


def guard_statement(reads: Reads, defaults: Sequence[Any], variables: Collection[str], free: str, updates: bool) -> str:
    """`defaults` are those of the arguments that the trace left out, and `variables` the names that the model uses."""
    inputs = [*reads.inputs, *defaults]
    tensors = [each for each in inputs if isinstance(each, torch.Tensor)]
    given = len(tensors)
    layers, rows = [reads.model], []
    for layer in layers:
        settings = reads.settings(layer)
        loose = {name: value for name, value in vars(layer).items() if isinstance(value, torch.Tensor)}
        kind = "ModelNew" if type(layer) is type(reads.model) else type(layer).__name__
        plain, others = _split(layer, {name: value for name, value in settings.items() if name not in loose})
        rows.append(call("", map(repr, (kind, len(layer._modules), plain, others, list(loose))), ","))
        layers += [each for each in layer._modules.values() if each is not None]
        tensors += [*layer._parameters.values(), *layer._buffers.values(), *loose.values()]

    first: dict[int, int] = {}
    ties = [(first.setdefault(id(x), at), at) for at, x in enumerate(tensors) if at >= given and x is not None]
    namespace = vars(sys.modules[type(reads.model).__module__]) if variables else {}
    options = {
        "constants": {at: described(value) for at, value in enumerate(inputs) if not isinstance(value, torch.Tensor)},
        "variables": {name: described(namespace[name]) for name in sorted(variables) if _is_data(namespace.get(name))},
        "ties": [(one, other) for one, other in ties if one != other],
        "free": free != "sizes" and free,
        "updates": updates,
    }
    body = ["layers=[", *indented(rows), "],"]
    body += ["tensors=[", *indented(f"{_traits(x, free)}," for x in tensors), "],"]
    body += [f"{name}={value!r}," for name, value in options.items() if value]
    return "\n".join(["guard = Guard(", *indented(body), ")"])


def _split(layer: nn.Module, settings: dict[str, Any]) -> tuple[dict[str, Any], dict[str, Any]]:
    """Those that can be compared as they are, which is quick, and the others as described."""
    if type(layer).__module__.startswith("torch.nn."):
        sizes = {name: settings.pop(name) for name in _SIZES & settings.keys()}
        if "normalized_shape" in sizes and layer.weight is None:
            settings["normalized_shape"] = sizes["normalized_shape"]
    plain = {name: value for name, value in settings.items() if name in vars(layer) and _is_literal(value)}
    return plain, {name: described(value) for name, value in settings.items() if name not in plain}


def _is_literal(value: Any) -> bool:
    if type(value) in (tuple, list):
        return all(map(_is_literal, value))
    return value is None or type(value) in (bool, int, str) or (type(value) is float and math.isfinite(value))


def _is_data(value: Any) -> bool:
    return isinstance(value, int | float | str | tuple | list | dict)


def _traits(tensor: torch.Tensor | None, free: str) -> object:
    if tensor is None:
        return None
    return (tensor.dtype, tuple(tensor.shape), *([tensor.stride()] if free == "nothing" else []))
