"""A graph that Dynamo captured: whether it may be tuned, its form in ATen's operators, and Inductor's compile of it."""

import copy
import inspect
import re
from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from functools import cached_property
from typing import Any

import torch
from torch._dynamo.utils import get_static_address_type
from torch._guards import tracing
from torch._inductor.compile_fx import compile_fx, compile_fx_inner
from torch._inductor.utils import get_donated_idxs
from torch._ops import HigherOrderOperator, OpOverload, OpOverloadPacket
from torch._subclasses.fake_tensor import FakeTensorMode
from torch.fx import GraphModule, Interpreter, Node
from torch.fx.experimental.proxy_tensor import make_fx
from torch.fx.traceback import preserve_node_meta
from torch.multiprocessing.reductions import StorageWeakRef
from torch.utils._pytree import tree_leaves

from kernelsight.optimize.backend.decision import digest
from kernelsight.optimize.backend.editing import sweep
from kernelsight.optimize.graph.operators import value
from kernelsight.optimize.graph.tracing import (
    aten,
    copied,
    has_effect,
    make_literal,
    make_out_of_place,
    mutates,
    owner,
    tensors,
)

Compiled = Callable[..., Sequence[Any]]

_KNOWN_PACKAGES = ("torch", "_operator", "builtins", "math", "einops")
_SYMBOLS = (torch.SymInt, torch.SymFloat, torch.SymBool)
_CACHEABLE = "unsafe_marked_cacheable_functions"
_PLACE = re.compile(r'File "(.+)", line (\d+)')


class Captured:
    def __init__(self, module: GraphModule, inputs: Sequence[Any]) -> None:
        self.module, self.inputs = module, list(inputs)

    @property
    def place(self) -> str:
        stacks = (_PLACE.findall(node.stack_trace or "") for node in self.module.graph.nodes)
        return next((":".join(frames[-1]) for frames in stacks if frames), "A graph")

    @property
    def device(self) -> torch.device:
        return max((tensor.device for tensor in self.inputs), key=lambda device: device.type != "cpu")

    @property
    def trains(self) -> bool:
        return torch.is_grad_enabled() and any(one.requires_grad for one in self.inputs)

    def obstacle(self) -> str | None:
        """Why it cannot be tuned. Tuning's runs must have no effect, and must stand for every call."""
        nodes = list(self.module.graph.nodes)
        values = tree_leaves([node.meta.get("example_value") for node in nodes])
        sizes = [size for one in values if isinstance(one, torch.Tensor) for size in one.shape]
        if any(isinstance(one, _SYMBOLS) for one in [*values, *sizes]):
            return "its sizes or numbers are dynamic. With dynamic=False, each set of them is tuned"
        if not self.inputs or any(type(one) not in (torch.Tensor, torch.nn.Parameter) for one in self.inputs):
            return "its inputs are not all plain tensors, as under DistributedDataParallel or with DTensor"
        if {one.device for one in self.inputs} != {self.device} or self.device.type not in ("cpu", "cuda"):
            return "its inputs are not all on one GPU, or all on the CPU"
        if unknown := next((node for node in nodes if not _is_known(node)), None):
            return f"it calls {getattr(unknown.target, '__name__', unknown.target)}, whose effects are unknown"
        if _leaves_a_mode_changed(nodes):
            return "it leaves gradients or autocast switched for the code after it"
        storages = [StorageWeakRef(tensor.untyped_storage()) for tensor in self.inputs]
        counts = Counter(storages)
        # Copies of such inputs would not behave as they do.
        if any(counts[one] > 1 and self.written[at] for at, one in enumerate(storages)):
            return "it writes to an input that shares memory with another"
        return None

    @cached_property
    def lowered(self) -> GraphModule:
        """From before autograd and autocast, so that a change to it gets its backward pass for nothing."""
        with tracing(None), preserve_node_meta(), FakeTensorMode(allow_non_fake_inputs=True):
            inputs = [_stand_in(tensor) for tensor in self.inputs]
            module = make_fx(lambda *given: Interpreter(self.module).run(*given), pre_dispatch=True)(*inputs)
        torch.clear_autocast_cache()
        for node in module.graph.nodes:
            if mutates(node):
                make_out_of_place(node)
            elif node.target is aten.lift_fresh_copy.default and value(node).numel() == 1:
                make_literal(node, getattr(module, node.args[0].target), device=value(node).device)
        for node, is_static in zip(placeholders(module), self.static, strict=True):
            node.meta["is_static"] = is_static
        module.meta["trains"] = self.trains
        sweep(module)
        return module

    @cached_property
    def static(self) -> list[bool]:
        """For each input, whether it is a parameter or a buffer, and so stays where it is."""
        return [isinstance(one, torch.nn.Parameter) or bool(get_static_address_type(one)) for one in self.inputs]

    @cached_property
    def written(self) -> list[bool]:
        """For each input, whether a call may change it. Norms update their statistics without saying so."""
        nodes = [node for node in self.lowered.graph.nodes if node.op == "call_function"]
        writing = [node for node in nodes if has_effect(node) or node.target is aten.instance_norm.default]
        touched = {owner(source): node for node in writing for source in node.all_input_nodes if tensors(source)}
        return [
            node in touched and (mutates(touched[node]) or not tensor.requires_grad)
            for node, tensor in zip(placeholders(self.lowered), self.inputs, strict=True)
        ]

    def compiled(self, module: GraphModule, config: Mapping[str, Any]) -> Compiled:
        """Of a copy of `module`, with what Dynamo says of the inputs. It is this graph, or a change of `lowered`."""
        module = copied(module)
        module.meta.update(self.module.meta)
        for node in module.graph.nodes:
            node.meta.pop("val", None)
        for ours, theirs in zip(placeholders(module), placeholders(self.module), strict=True):
            ours.meta = copy.copy(theirs.meta)
            ours._dynamo_source = getattr(theirs, "_dynamo_source", None)
        module._param_name_to_source = {}
        # AOTAutograd caches no graph that calls a function of ours, unless it is told that function's version.
        called = (node.target for node in module.graph.nodes if node.op == "call_function")
        ours = {f"{one.__module__}.{one.__name__}": one for one in called if one.__module__.startswith("kernelsight.")}
        versions = {name: digest(inspect.getsource(inspect.getmodule(one) or one)) for name, one in ours.items()}
        return inductor(module, self.inputs, {_CACHEABLE: versions, **config} if ours else config)


def inductor(module: GraphModule, inputs: Sequence[Any], config: Mapping[str, Any]) -> Compiled:
    compiled: Compiled = compile_fx(module, inputs, _compile_pass, config_patches=dict(config))
    return compiled


def _compile_pass(*given: Any, **settings: Any) -> Any:
    """Inductor's cache does not tell a backward pass that overwrites what was saved from one that may run twice."""
    donated = settings.get("is_backward") and get_donated_idxs()
    tag = torch.compiler.config.cache_key_tag + (f" donated {donated}" if donated else "")
    with torch.compiler.config.patch(cache_key_tag=tag):
        return compile_fx_inner(*given, **settings)


def placeholders(module: GraphModule) -> list[Node]:
    return list(module.graph.find_nodes(op="placeholder"))


def _is_known(node: Node) -> bool:
    """A collective would hang if ranks searched differently, and a custom operator may do anything."""
    if node.op != "call_function":
        return node.op in ("placeholder", "call_method", "output")
    if isinstance(node.target, OpOverload | OpOverloadPacket):
        return str(node.target).startswith("aten.")
    package = str(getattr(node.target, "__module__", None))
    is_torchs = package.partition(".")[0] in _KNOWN_PACKAGES and not package.startswith("torch.distributed")
    return is_torchs and not isinstance(node.target, HigherOrderOperator)


def _leaves_a_mode_changed(nodes: list[Node]) -> bool:
    names = [getattr(node.target, "__name__", "") for node in nodes]
    modes = [node.args[0] for node, name in zip(nodes, names, strict=True) if name == "_set_grad_enabled"]
    depth = sum(name.startswith("_enter_") - name.startswith("_exit_") for name in names)
    return bool(depth or (modes and modes[-1] != torch.is_grad_enabled()))


def _stand_in(tensor: torch.Tensor) -> torch.Tensor:
    fake = torch.empty_strided(tensor.shape, tensor.stride(), dtype=tensor.dtype, device=tensor.device)
    fake.requires_grad_(tensor.requires_grad)
    return fake if tensor.is_leaf else fake.clone()
