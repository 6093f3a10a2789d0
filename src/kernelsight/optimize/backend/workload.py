"""Runs a graph on the user's own values, forward and backward, and leaves no trace of that."""

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from functools import cached_property

import torch
from torch._prims_common import clone_preserve_strides
from torch.fx import GraphModule

from kernelsight.optimize.backend.captured import Captured, Compiled
from kernelsight.optimize.graph.operators import draws, name_of
from kernelsight.optimize.graph.tracing import copied
from kernelsight.optimize.judge.own_error import NARROW, widened
from kernelsight.problem.compare import Allowance, allowance, compare
from kernelsight.problem.gradients import gradients_of, upstream_gradient

Results = dict[str, torch.Tensor]

_DROPOUTS = ("dropout", "feature_dropout", "alpha_dropout", "feature_alpha_dropout")


@contextmanager
def untouched(device: torch.device) -> Iterator[None]:
    """The random state and the current GPU come back as they were."""
    with ExitStack() as stack:
        is_gpu = device.type == "cuda"
        stack.enter_context(torch.random.fork_rng([device.index] if is_gpu else []))
        if is_gpu:
            stack.enter_context(torch.cuda.device(device))
        stack.callback(torch.clear_autocast_cache)
        yield


def generator_of(device: torch.device) -> torch.Generator:
    return torch.cuda.default_generators[device.index] if device.type == "cuda" else torch.default_generator


class Workload:
    def __init__(self, captured: Captured) -> None:
        self._captured = captured
        self._names = [f"input {at}" for at in range(len(captured.inputs))]
        # Parameters that no call writes are shared. As leaves of our own, they get no gradient and run no hook.
        self._inputs = [
            (
                one.detach()
                if isinstance(one, torch.nn.Parameter) and not written
                else clone_preserve_strides(one.detach())
            )
            for one, written in zip(captured.inputs, captured.written, strict=True)
        ]
        for ours, theirs in zip(self._inputs, captured.inputs, strict=True):
            ours.requires_grad_(theirs.requires_grad)
        self._upstream: dict[int, torch.Tensor] = {}
        self._allowed: dict[str, Allowance] = {}

    @cached_property
    def is_random(self) -> bool:
        """Inductor draws other numbers after a change, so such a graph is checked uncompiled, with no dropout."""
        return any(draws(node) for node in self._captured.lowered.graph.nodes)

    def run(self, function: Compiled, leaves: list[torch.Tensor] | None = None) -> Results:
        """Its outputs, their gradients, and the inputs that it may write."""
        leaves, written = leaves or self._inputs, self._captured.written
        given = [
            one.clone() if is_written and not original.is_leaf else one
            for one, original, is_written in zip(leaves, self._captured.inputs, written, strict=True)
        ]
        outputs = {at: one for at, one in enumerate(function(*given)) if isinstance(one, torch.Tensor)}
        results = {f"output {at}": one for at, one in outputs.items()}
        results |= {name: one for name, one, is_written in zip(self._names, given, written, strict=True) if is_written}
        ends = {at: one for at, one in outputs.items() if one.requires_grad}
        sources = {name: one for name, one in zip(self._names, leaves, strict=True) if one.requires_grad}
        if ends and self._captured.trains:
            for at in ends.keys() - self._upstream:
                self._upstream[at] = upstream_gradient(ends[at].shape, at, ends[at].device).to(ends[at].dtype)
            upstream = [self._upstream[at].to(one.dtype) for at, one in ends.items()]
            with torch.autocast(self._captured.device.type, enabled=False):
                found = gradients_of([*ends.values()], sources, upstream)
            results |= {f"the gradient of {name}": one for name, one in found.items() if one is not None}
        return results

    def expect(self, baseline: Compiled) -> None:
        self._expected = self._answer(_without_dropout(self._captured.lowered) if self.is_random else baseline)
        self._allowed = {name: allowance(one) for name, one in self._expected.items()}

    @property
    def result_bytes(self) -> int:
        return sum(one.nbytes for one in self._expected.values())

    def fault(self, module: GraphModule, compiled: Compiled) -> str | None:
        """How a changed graph differs from the baseline, by more than the baseline's own rounding explains."""
        got = self._answer(_without_dropout(module) if self.is_random else compiled)
        if missing := sorted(self._expected.keys() - got):
            return f"It lacks {missing[0]}."
        return self._difference(got, self._allowed) and self._difference(got, self._with_own_errors)

    def _difference(self, got: Results, allowed: dict[str, Allowance]) -> str | None:
        for name, expected in self._expected.items():
            if not (found := compare(got[name], expected, allowed[name])).ok:
                return f"{name.capitalize()} {found.message}."
        return None

    @cached_property
    def _with_own_errors(self) -> dict[str, Allowance]:
        module, device = _without_dropout(self._captured.lowered), self._captured.device.type
        values = [node.meta.get("val") for node in module.graph.nodes]
        is_narrow = any(
            isinstance(one, torch.Tensor) and one.dtype in (torch.float16, torch.bfloat16) for one in values
        )
        dtype = torch.float32 if is_narrow else torch.float64
        for node in module.graph.nodes:
            if name_of(node) == "_enter_autocast":
                node.args = node.args[0], None, False
        module.recompile()
        with torch.autocast(device, enabled=False), widened(torch.nn.Module(), dtype):
            self._reset()
            wide = [one.detach().to(dtype) if one.dtype in NARROW else one.detach() for one in self._inputs]
            leaves = [one.requires_grad_(ours.requires_grad) for one, ours in zip(wide, self._inputs, strict=True)]
            exact = self._answer(module, leaves)
        return {name: allowance(one, exact.get(name)) for name, one in self._expected.items()}

    def _answer(self, function: Compiled, leaves: list[torch.Tensor] | None = None) -> Results:
        """From the user's values and one seed."""
        self._reset()
        generator_of(self._captured.device).manual_seed(0)
        results = {name: one.detach().clone() for name, one in self.run(function, leaves).items()}
        torch.clear_autocast_cache()
        return results

    @torch.no_grad()  # type: ignore[untyped-decorator]
    def _reset(self) -> None:
        for ours, theirs, written in zip(self._inputs, self._captured.inputs, self._captured.written, strict=True):
            if written:
                ours.copy_(theirs)


def _without_dropout(module: GraphModule) -> GraphModule:
    module = copied(module)
    for node in filter(draws, module.graph.nodes):
        names = [argument.name for argument in node.target._schema.arguments]
        name = "p" if name_of(node).removesuffix("_") in _DROPOUTS else "dropout_p"
        if name in node.kwargs:
            node.update_kwarg(name, 0.0)
        elif name in names:
            node.update_arg(names.index(name), 0.0)
    module.recompile()
    return module
