"""Turns a plan into the function that runs a graph."""

from collections.abc import Mapping
from functools import cached_property
from typing import Any

import torch
from torch.fx import GraphModule

from kernelsight.optimize.backend.captured import Captured, Compiled, inductor
from kernelsight.optimize.backend.changes import CHANGES, changed
from kernelsight.optimize.backend.cuda_graph import PLAIN_CALLS, Replayed, can_be_replayed
from kernelsight.optimize.backend.decision import Plan

CUDA_GRAPH, UNCOMPILED = "cuda-graph", "uncompiled"
_INDUCTORS_GRAPHS = "triton.cudagraphs"


class Builder:
    def __init__(self, captured: Captured, config: Mapping[str, Any]) -> None:
        """`config` has the user's options for Inductor."""
        self.captured, self._config = captured, dict(config)
        self._built: dict[str, tuple[GraphModule, Compiled, dict[str, list[str]]]] = {}

    @cached_property
    def may_replay(self) -> bool:
        """Not if the user has asked for Inductor's graphs, or against graphs."""
        is_chosen = _INDUCTORS_GRAPHS in self._config or torch._inductor.config.triton.cudagraphs
        return not is_chosen and can_be_replayed(self.captured)

    def for_tuning(self, plan: Plan) -> tuple[GraphModule, Compiled, dict[str, list[str]]]:
        """The graph in ATen's operators, its function, and what each change did.

        Inductor's own CUDA graphs stay off: a run of one would overwrite the results of the user's earlier graphs.
        """
        changes = {name: choices for name, choices in plan.items() if name != CUDA_GRAPH}
        if (key := repr(changes)) not in self._built:
            module, notes = self._graph(changes)
            self._built[key] = module, self._compiled(module, changes, self._config | {_INDUCTORS_GRAPHS: False}), notes
        module, compiled, notes = self._built[key]
        notes |= {CUDA_GRAPH: ["Each call replays a CUDA graph."], UNCOMPILED: ["It runs on PyTorch's own kernels."]}
        module = self.captured.lowered if module is self.captured.module else module
        return module, self._replayed(compiled, plan, waits=0), notes

    def for_use(self, plan: Plan) -> Compiled:
        if plan.keys() <= {CUDA_GRAPH}:
            compiled = inductor(self.captured.module, self.captured.inputs, self._config)
        else:
            compiled = self._compiled(self._graph(plan)[0], plan, self._config)
        return self._replayed(compiled, plan, PLAIN_CALLS)

    def _graph(self, plan: Plan) -> tuple[GraphModule, dict[str, list[str]]]:
        """Dynamo's own, unless the plan changes it."""
        return changed(self.captured.lowered, plan) if plan.keys() & CHANGES else (self.captured.module, {})

    def _compiled(self, module: GraphModule, plan: Plan, config: dict[str, Any]) -> Compiled:
        if UNCOMPILED in plan:
            uncompiled: Compiled = module.forward
            return uncompiled
        ours = {key: value for name in plan if name in CHANGES for key, value in CHANGES[name].inductor.items()}
        return self.captured.compiled(module, ours | config)

    def _replayed(self, compiled: Compiled, plan: Plan, waits: int) -> Compiled:
        if CUDA_GRAPH not in plan:
            return compiled
        return Replayed(compiled, self.captured.static, self.captured.written, waits * self.captured.trains)
