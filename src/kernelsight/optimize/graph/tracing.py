"""A problem's forward pass as a graph of ATen operators, traced on tensors that have no storage."""

import copy
import logging
import sys
import warnings
from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager, nullcontext
from dataclasses import dataclass
from functools import cache
from operator import attrgetter
from typing import Any
from unittest.mock import patch

import torch
from torch._subclasses import fake_tensor
from torch.fx import GraphModule, Interpreter, Node
from torch.fx.experimental.proxy_tensor import make_fx
from torch.utils._pytree import tree_leaves, tree_map_only

from kernelsight.core.errors import InputError
from kernelsight.problem.files import Problem, described, line_in

aten = torch.ops.aten

_READS_VALUES = (fake_tensor.DataDependentOutputException, fake_tensor.DynamicOutputShapeException)
WRITTEN_CONSTANT = "_written_constant"

Watch = Callable[[torch.nn.Module, tuple[Any, ...]], Any]
"""Calls the model on its inputs."""


@dataclass(frozen=True, slots=True)
class Traced:
    """The graph has a placeholder for each input, and a `get_attr` for each tensor of the model, under its name there.

    Inputs that are not tensors are built in. `torch.tensor(0.5)` becomes `aten.full([], 0.5)`. An operator that works
    in place becomes its plain form unless something else can see the change, as with a batch norm's counter.
    """

    module: GraphModule
    problem: Problem
    counts_positions: bool = False
    """A rewrite has put something in the graph that follows from the inputs' sizes, such as an image's height."""
    dtype: torch.dtype | None = None
    """What the model was cast to."""
    evaluating: bool = False
    """The model was put in eval mode. Otherwise it is in the mode that it was built in."""
    rewritten: bool = False

    @property
    def nodes(self) -> list[Node]:
        return list(self.module.graph.nodes)

    @property
    def inputs(self) -> list[Node]:
        return [node for node in self.nodes if node.op == "placeholder"]

    @property
    def outputs(self) -> list[Node]:
        return [node for node in self.nodes[-1].all_input_nodes if tensors(node)]

    def run(self, model: torch.nn.Module, inputs: Sequence[Any]) -> Any:
        """Computes the graph on real inputs, with the tensors that `model` holds now."""
        return GraphRunner(self.module, model).run(*inputs)


class GraphRunner(Interpreter):  # type: ignore[misc]
    def __init__(self, module: GraphModule, model: torch.nn.Module) -> None:
        super().__init__(module)
        self._model = model

    def fetch_attr(self, target: str) -> Any:
        return attrgetter(target)(self.module if target.startswith(WRITTEN_CONSTANT) else self._model)


def trace(problem: Problem, dtype: torch.dtype | None = None) -> Traced:
    """The graph of the problem's forward pass. Raises InputError, with the line, if it cannot be traced.

    Args:
        problem: From `load_problem`.
        dtype: What to cast the model and the floating-point inputs to first.
    """
    return trace_watched(problem, dtype, False)


def trace_watched(problem: Problem, dtype: torch.dtype | None, evaluating: bool, watch: Watch | None = None) -> Traced:
    def forward(*given: Any) -> Any:
        return watch(model, given) if watch else model(*given)

    with (
        _as_input_error(problem),
        _no_launches(),
        patch.object(torch.nn.Module, "_apply", _converted),
        fake_tensor.FakeTensorMode(allow_non_fake_inputs=True) as mode,
        torch.no_grad(),
    ):
        model = _built(problem)
        if evaluating:
            model.eval()
        # A tensor that is given twice must become two inputs.
        inputs = tree_map_only(torch.Tensor, lambda x: _cast(_faked(mode, x), dtype).detach(), problem.get_inputs())
        held = {}
        for name, owner, key in _tensor_slots(model):
            tensor = owner[key]
            if tensor not in held:
                held[tensor] = name, _cast(_faked(mode, tensor), dtype)
            owner[key] = held[tensor][1]
        module = make_fx(forward, pre_dispatch=True)(*inputs)
    module = _tidied(module, {tensor: name for name, tensor in held.values()}, mode)
    return Traced(module, problem, dtype=dtype, evaluating=evaluating)


def tensors(node: Node) -> list[torch.Tensor]:
    """The fake tensors that a node gives."""
    return [leaf for leaf in tree_leaves(node.meta.get("val")) if isinstance(leaf, torch.Tensor)]


def mutates(node: Node) -> bool:
    schema = getattr(node.target, "_schema", None)
    return schema is not None and bool(schema.is_mutable)


def aliases(node: Node) -> bool:
    """Whether the result shares its first argument's memory."""
    source = node.args[0] if node.op == "call_function" and node.args else None
    if not isinstance(source, Node):
        return False
    schema = getattr(node.target, "_schema", None)
    if schema is None:
        return True
    if schema.name == "aten::dropout":
        return not (node.args[1] and node.args[2])
    if not any(result.alias_info for result in schema.returns):
        return False
    before, after = tensors(source)[0], tensors(node)[0]
    if schema.name in ("aten::to", "aten::contiguous"):
        return bool(before.dtype == after.dtype and before.stride() == after.stride())
    return schema.name not in ("aten::reshape", "aten::flatten") or _viewable(before, after.shape)


def owner(node: Node) -> Node:
    """The node that wrote what this one shows."""
    return owner(node.args[0]) if aliases(node) and not mutates(node) else node


def copied(module: GraphModule) -> GraphModule:
    """Its nodes keep their names."""
    with warnings.catch_warnings(action="ignore", category=FutureWarning):
        return GraphModule(module, copy.deepcopy(module.graph))


def prune(module: GraphModule) -> None:
    """Drops what neither the output nor a change in place needs."""
    module.graph.eliminate_dead_code(has_effect)
    module.recompile()


def has_effect(node: Node) -> bool:
    return bool(node.op in ("placeholder", "output") or mutates(node) or updates_statistics(node))


def updates_statistics(node: Node) -> bool:
    return node.target in (aten.batch_norm.default, aten.instance_norm.default) and bool(node.args[3] and node.args[5])


def _built(problem: Problem) -> torch.nn.Module:
    """A constructor may work its settings out in tensors, such as a schedule of drop rates. That takes real ones."""
    try:
        return problem.build()
    except InputError as error:
        if not isinstance(error.__cause__, _READS_VALUES):
            raise
    with fake_tensor.unset_fake_temporarily(), torch.random.fork_rng(devices=[]):
        return problem.build()


def _viewable(tensor: torch.Tensor, shape: torch.Size) -> bool:
    try:
        torch.empty_strided(tensor.shape, tensor.stride(), device="meta").view(shape)
    except (RuntimeError, ValueError):
        return False
    return True


def _converted(model: torch.nn.Module, convert: Callable[[torch.Tensor], torch.Tensor], recurse: bool = True) -> Any:
    """For `half()` and its kin, which would swap each parameter's contents. A fake tensor does not allow that."""
    once = cache(lambda tensor: torch.nn.Parameter(convert(tensor), False))  # Tied weights stay tied.
    for part in model.modules() if recurse else [model]:
        for key, tensor in part._parameters.items():
            part._parameters[key] = None if tensor is None else once(tensor)
        for key, tensor in part._buffers.items():
            part._buffers[key] = None if tensor is None else convert(tensor)
    return model


def _faked(mode: fake_tensor.FakeTensorMode, tensor: torch.Tensor) -> torch.Tensor:
    if not isinstance(tensor, fake_tensor.FakeTensor):
        return mode.from_tensor(tensor)
    # A fake tensor remembers a single number, and the tracer would fold that parameter into the graph.
    return tensor if tensor.constant is None else torch.empty(tensor.shape, dtype=tensor.dtype)


def _cast(tensor: torch.Tensor, dtype: torch.dtype | None) -> torch.Tensor:
    return tensor.to(dtype) if dtype and tensor.is_floating_point() else tensor


def _tensor_slots(model: torch.nn.Module) -> list[tuple[str, dict[str, Any], str]]:
    return [
        (f"{prefix}.{key}".lstrip("."), owner, key)
        for prefix, part in model.named_modules()
        for owner in (part._parameters, part._buffers, vars(part))
        for key, value in owner.items()
        if isinstance(value, torch.Tensor)
    ]


def _tidied(module: GraphModule, names: dict[torch.Tensor, str], mode: fake_tensor.FakeTensorMode) -> GraphModule:
    graph = module.graph
    attributes: dict[str, torch.Tensor] = {}
    first: dict[str, Node] = {}
    for node in list(graph.nodes):
        if node.op == "get_attr":
            tensor = getattr(module, node.target)
            node.target = names.get(tensor, f"{WRITTEN_CONSTANT}{len(attributes)}")
            attributes[node.target] = tensor
            node.meta.setdefault("val", tensor)  # torch 2.6 gives it none.
            if (earlier := first.setdefault(node.target, node)) is not node:
                node.replace_all_uses_with(earlier)
        elif node.target is aten.detach_.default:
            node.replace_all_uses_with(node.args[0])
            graph.erase_node(node)
        elif node.target is aten.lift_fresh_copy.default and node.args[0].op == "get_attr":
            tensor = attributes[node.args[0].target]
            if tensor.numel() == 1 and not isinstance(tensor, fake_tensor.FakeTensor):
                make_literal(node, tensor)
        elif mutates(node):
            make_out_of_place(node)
        if "val" in node.meta:
            node.meta["val"] = tree_map_only(torch.Tensor, lambda value: _shape_only(mode, value), node.meta["val"])
    tidied = GraphModule(attributes, graph)
    prune(tidied)
    return tidied


def _shape_only(mode: fake_tensor.FakeTensorMode, value: torch.Tensor) -> torch.Tensor:
    with mode:
        return torch.empty_strided(value.shape, value.stride(), dtype=value.dtype)


def make_literal(node: Node, constant: torch.Tensor, **options: Any) -> None:
    """Written out, a constant of one element, such as `torch.tensor(0.0)`, lets a mask be known for a constant."""
    node.target, node.args = aten.full.default, (list(constant.shape), constant.item())
    node.kwargs = {"dtype": constant.dtype, **options}


def make_out_of_place(node: Node) -> None:
    """Gives an operator that works in place its plain form, unless something else can see the change."""
    changed, name = node.args[0], node.target.overloadpacket.__name__
    plain = getattr(getattr(aten, name.removesuffix("_"), None), node.target._overloadname, None)
    if not (name.endswith("_") and plain and isinstance(changed, Node) and changed.op == "call_function"):
        return
    others = [user for user in changed.users if user is not node]
    if aliases(changed) or mutates(changed) or any(user > node or aliases(user) for user in others):
        return
    dtype = tensors(changed)[0].dtype
    if all(each.dtype == dtype for source in node.all_input_nodes for each in tensors(source)):
        node.target = plain


def _no_launches() -> AbstractContextManager[object]:
    """A Triton kernel would be handed null pointers, and would leave no mark in the graph."""
    jit = sys.modules.get("triton.runtime.jit")
    if not jit:
        return nullcontext()
    refusal = NotImplementedError("it launches a Triton kernel, and only PyTorch's operators can be followed")
    return patch.object(jit.KernelInterface, "__getitem__", side_effect=refusal)


@contextmanager
def _as_input_error(problem: Problem) -> Iterator[None]:
    """PyTorch logs a traceback for each operator that refuses its shapes. One message takes their place."""
    logger = logging.getLogger(fake_tensor.__name__)
    try:
        with patch.object(logger, "disabled", True), warnings.catch_warnings(action="ignore"):
            yield
    except InputError:
        raise
    except (Exception, SystemExit) as error:
        line = line_in(problem.path, error)
        where, reason = f"{problem.path}:{line}" if line else problem.path, described(error)
        if isinstance(error, _READS_VALUES):
            reason = "what it does depends on the values in a tensor, and a trace has only their shapes"
        raise InputError(f"{where}: the model cannot be traced: {reason}") from error
