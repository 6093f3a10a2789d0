"""Cuts a graph into regions that one kernel could take, and writes each as a problem file."""

import hashlib
from dataclasses import dataclass
from functools import cached_property
from operator import getitem
from pathlib import Path
from typing import Any

import torch
from torch.fx import GraphModule, Node, map_arg
from torch.utils._pytree import tree_leaves

from kernelsight.core.files import cannot_write, replacing
from kernelsight.optimize.backend.editing import is_undisturbed
from kernelsight.optimize.generate.nodes import is_float, operator_name
from kernelsight.optimize.generate.ops.fallback import printed
from kernelsight.optimize.graph.operators import arguments, convolution, draws, value
from kernelsight.optimize.graph.tracing import aliases, has_effect

CANDIDATE_SUFFIX = "_triton.py"
"""After a region's name. It is what `optimize` calls its result."""
MAX_NAMED = 3
_PRODUCTS = ("linear", "matmul", "mm", "bmm", "addmm", "scaled_dot_product_attention")
_PROBLEM = '''"""A region of a compiled model. To replace it, put a candidate beside this file, as NAME{suffix}."""

import torch


class Model(torch.nn.Module):
    def forward(self, {parameters}):
{body}


def get_inputs():
    return [
{inputs}
    ]


def get_init_inputs():
    return []
'''


@dataclass(frozen=True)
class Region:
    """Operators of which only the last is needed elsewhere."""

    nodes: tuple[Node, ...]
    kept: tuple[Node, ...] = ()
    """Others of them that it returns too, after the last."""

    @property
    def results(self) -> list[Node]:
        return [self.nodes[-1], *self.kept]

    @cached_property
    def inputs(self) -> list[Node]:
        """Parameters too, so that a candidate holds nothing that could go stale."""
        return list(dict.fromkeys(one for node in self.nodes for one in node.all_input_nodes if one not in self.nodes))

    @cached_property
    def name(self) -> str:
        """The same for all regions that compute the same on the same sizes."""
        names = [operator_name(node).strip("_") for node in self.nodes if operator_name(node) and not aliases(node)]
        return "_".join([*names[:MAX_NAMED], hashlib.sha256(self.problem.encode()).hexdigest()[:8]])

    @cached_property
    def problem(self) -> str:
        names = {node: f"x{at}" for at, node in enumerate(self.inputs)}
        parameters, lines = ", ".join(names.values()), []
        for at, node in enumerate(self.nodes):
            lines.append(f"y{at} = {_call_text(node, names)}")
            names[node] = f"y{at}"
        lines.append(f"return {', '.join(names[node] for node in self.results)}")
        body = "\n".join(f"        {line}" for line in lines)
        inputs = "\n".join(f"        {_input_text(value(node))}," for node in self.inputs)
        return _PROBLEM.format(suffix=CANDIDATE_SUFFIX, parameters=parameters, body=body, inputs=inputs)


def regions_of(module: GraphModule) -> list[Region]:
    """A GEMM, convolution or attention with what follows it, or else two or more passes over memory."""
    taken, found = set[Node](), []
    for first in module.graph.nodes:
        if first in taken or not (is_float(first) and operator_name(first) and _can_join(first)) or aliases(first):
            continue
        nodes = _grown(first, taken)
        if is_product(first) or sum(not aliases(node) for node in nodes) > 1:
            taken.update(nodes)
            found.append(Region(tuple(nodes)))
    return found


def _grown(first: Node, taken: set[Node]) -> list[Node]:
    """Users join in the graph's order, so nothing that stays outside can lie between two of them."""
    nodes, waiting, size = [first], set(first.users), 1
    while waiting and (user := min(waiting)) not in taken and _can_join(user) and not is_product(user):
        if not is_undisturbed([nodes[-1], user]):
            break
        nodes.append(user)
        waiting.remove(user)
        if not waiting and is_float(user) and (user.target is getitem or not aliases(user)):
            size = len(nodes)
        waiting.update(user.users)
    return nodes[:size]


def is_product(node: Node) -> bool:
    return operator_name(node) in _PRODUCTS or convolution(node) is not None


def written(region: Region, folder: Path) -> Path:
    """Its problem file. One that is there already stays, since its name vouches for it or the user has edited it."""
    path = folder / f"{region.name}.py"
    if not path.exists():
        with replacing(path, overwrite=True) as file:
            file.write(region.problem.encode())
    return path


def exchange(module: GraphModule, folder: Path) -> dict[str, str]:
    """Writes the graph's regions to the folder, and gives the candidates that are there, by their regions' names."""
    try:
        folder.mkdir(parents=True, exist_ok=True)
    except OSError as error:
        raise cannot_write(folder, error) from error
    names = [written(region, folder).stem for region in regions_of(module)]
    paths = {name: folder.absolute() / f"{name}{CANDIDATE_SUFFIX}" for name in names}
    return {name: str(path) for name, path in paths.items() if path.is_file()}


def fingerprint(path: str | Path) -> str:
    return hashlib.sha256(Path(path).read_bytes()).hexdigest()[:16]


def _can_join(node: Node) -> bool:
    """A problem's inputs are random, so indices cannot be among them."""
    if node.target is getitem:
        return is_float(node)
    if not (operator_name(node) and node.all_input_nodes) or has_effect(node) or draws(node):
        return False
    if not (is_float(node) or (operator_name(node) in ("min", "max") and all(map(is_float, node.users)))):
        return False
    given = arguments(node)
    if given.get("use_input_stats") and given.get("running_mean") is not None:
        return False
    has_device = any(isinstance(one, torch.device) for one in tree_leaves(given))
    return not has_device and all(is_float(one) or _is_mask(one) for one in node.all_input_nodes)


def _is_mask(node: Node) -> bool:
    return getattr(node.meta.get("val"), "dtype", None) is torch.bool


def _call_text(node: Node, names: dict[Node, str]) -> str:
    """With the casts that autocast made, since a problem runs without it."""
    if node.target is getitem:
        return f"{names[node.args[0]]}[{node.args[1]}]"
    dtype = value(node).dtype if _is_autocast(node) else None

    def operand(one: Any) -> str:
        if not isinstance(one, Node):
            return str(one)
        return f"{names[one]}.to({dtype})" if dtype and is_float(one) and value(one).dtype != dtype else names[one]

    given = [printed(one, operand) for one in node.args]
    given += [f"{key}={printed(one, operand)}" for key, one in node.kwargs.items()]
    # A problem's inputs are contiguous, where the model's may not be.
    target = "aten.reshape.default" if operator_name(node) == "view" else node.target
    return f"torch.ops.{target}({', '.join(given)})"


def _is_autocast(node: Node) -> bool:
    def meta(one: Node) -> Any:
        return torch.empty_strided(value(one).shape, value(one).stride(), dtype=value(one).dtype, device="meta")

    if {value(one).dtype for one in node.all_input_nodes} <= {value(node).dtype, torch.bool}:
        return False
    return (
        is_product(node)
        or node.target(*map_arg(node.args, meta), **map_arg(node.kwargs, meta)).dtype != value(node).dtype
    )


def _input_text(tensor: torch.Tensor) -> str:
    shape = list(tensor.shape)
    return f"torch.rand({shape}) < 0.5" if tensor.dtype == torch.bool else f"torch.rand({shape}, dtype={tensor.dtype})"
