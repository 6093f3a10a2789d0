"""Turns a plan into the function that runs a graph."""

from collections.abc import Mapping
from functools import cached_property
from typing import Any

import torch
from torch.fx import GraphModule

from kernelsight.optimize.backend.captured import Captured, Compiled, inductor
from kernelsight.optimize.backend.changes import CHANGES, changed
from kernelsight.optimize.backend.cuda_graph import Replayed, can_be_replayed
from kernelsight.optimize.backend.decision import Plan

CUDA_GRAPH, UNCOMPILED = "cuda-graph", "uncompiled"
_INDUCTORS_GRAPHS = "triton.cudagraphs"


class Builder:
    def __init__(self, captured: Captured, config: Mapping[str, Any]) -> None:
        """`config` has the user's options for Inductor."""
        self.captured, self._config = captured, dict(config)

    @cached_property
    def may_replay(self) -> bool:
        """Not if the user has asked for Inductor's graphs, or against graphs."""
        is_chosen = _INDUCTORS_GRAPHS in self._config or torch._inductor.config.triton.cudagraphs
        return not is_chosen and can_be_replayed(self.captured)

    def for_tuning(self, plan: Plan) -> tuple[GraphModule, Compiled, dict[str, list[str]]]:
        """The graph in ATen's operators, its function, and what each change did.

        Inductor's own CUDA graphs stay off: a run of one would overwrite the results of the user's earlier graphs.
        """
        module, notes = self._graph(plan)
        notes |= {CUDA_GRAPH: ["Each call replays a CUDA graph."], UNCOMPILED: ["It runs on PyTorch's own kernels."]}
        compiled = self._compiled(module, plan, self._config | {_INDUCTORS_GRAPHS: False})
        return self.captured.lowered if module is self.captured.module else module, compiled, notes

    def for_use(self, plan: Plan) -> Compiled:
        if not plan:
            return inductor(self.captured.module, self.captured.inputs, self._config)
        return self._compiled(self._graph(plan)[0], plan, self._config)

    def _graph(self, plan: Plan) -> tuple[GraphModule, dict[str, list[str]]]:
        """Dynamo's own, unless the plan changes it."""
        return changed(self.captured.lowered, plan) if plan.keys() & CHANGES else (self.captured.module, {})

    def _compiled(self, module: GraphModule, plan: Plan, config: dict[str, Any]) -> Compiled:
        names = [name for name in plan if name in CHANGES]
        config = {key: value for name in names for key, value in CHANGES[name].inductor.items()} | config
        if UNCOMPILED in plan:
            uncompiled: Compiled = module.forward
            return uncompiled
        if CUDA_GRAPH not in plan:
            return self.captured.compiled(module, config)
        # A backward pass that reuses what the forward pass saved could not be replayed twice.
        with torch._functorch.config.patch(donated_buffer=False):
            return Replayed(self.captured.compiled(module, config), self.captured.static, self.captured.written)
