"""Puts a candidate in a region's place: a generated one, or the user's."""

from collections import defaultdict
from collections.abc import Callable
from functools import partial
from operator import getitem
from pathlib import Path
from typing import Any

import torch
from torch._guards import tracing
from torch.fx import GraphModule
from torch.fx.experimental.proxy_tensor import make_fx

from kernelsight.optimize.backend.candidates import generated_files, model_of, operator_of
from kernelsight.optimize.backend.captured import inductor
from kernelsight.optimize.backend.changes.layout import convolutions
from kernelsight.optimize.backend.decision import Choices
from kernelsight.optimize.backend.editing import substitute
from kernelsight.optimize.backend.regions import Region, is_product, regions_of
from kernelsight.optimize.backend.timing import Stopwatch
from kernelsight.optimize.graph.operators import convolution, value
from kernelsight.optimize.graph.tracing import aliases
from kernelsight.optimize.rewrites.building import call

MAX_BUDGET_SHARE = 0.5
"""Of the time that is left. The rest is for trying the winners in the whole graph."""
OF_THE_LIBRARY = 1.1
"""The least time that a generated GEMM with an epilogue takes, over that of cuBLAS without one."""
MAX_CONVOLUTIONS = 2
"""Among more, Inductor keeps one layout throughout, which a region's contiguous tensors would break."""


def plug_in_files(module: GraphModule, choices: Choices) -> list[str]:
    return _plug_in(module, choices, lambda _, choice: Path(choice))


def plug_in_generated(module: GraphModule, choices: Choices) -> list[str]:
    return _plug_in(module, choices, lambda region, choice: generated_files(region)[int(choice)])


def promising_regions(module: GraphModule) -> list[Region]:
    """No product by itself, which the libraries do as well, nor one that a backward pass would do again."""
    found = [region for region in regions_of(module) if value(region.nodes[0]).is_cuda and len(region.nodes) > 1]
    if len(convolutions(module)) > MAX_CONVOLUTIONS:
        found = [region for region in found if all(value(node).dim() < 4 for node in region.nodes)]
    return [region for region in found if not (module.meta["trains"] and is_product(region.nodes[0]))]


def choose_generated(module: GraphModule, stopwatch: Stopwatch) -> Choices:
    """Each region against Inductor's compile of it alone, those that move the most memory first."""
    alike, choices = defaultdict(list), {}
    for region in promising_regions(module):
        alike[region.name].append(region)
    moved = {name: sum(map(_written_bytes, regions)) for name, regions in alike.items()}
    reserve_s = (1 - MAX_BUDGET_SHARE) * stopwatch.left_s
    for name in sorted(alike, key=lambda name: -moved[name]):
        if stopwatch.left_s < reserve_s or not stopwatch.is_worth_saving(stopwatch.pass_ns(moved[name])):
            break
        region = alike[name][0]
        examples = [value(node).contiguous() for node in region.inputs]
        before = stopwatch.time_on(_by_inductor(region, stopwatch.random_like(examples)), examples)
        if not stopwatch.is_worth_saving(len(alike[name]) * (before - _least_ns(region, stopwatch))):
            continue
        operators = [operator_of(region, path, stopwatch.trains) for path in generated_files(region)]
        forms = {str(at): partial(_spread, operator) for at, operator in enumerate(operators)}
        if faster := stopwatch.faster(before, forms, examples):
            choices[name] = faster
    return choices


def _written_bytes(region: Region) -> int:
    return sum(value(node).nbytes for node in region.nodes if not aliases(node))


def _least_ns(region: Region, stopwatch: Stopwatch) -> float:
    """What no kernel of ours would beat: the library's GEMM or attention, or else one pass over the tensors."""
    first = Region(region.nodes[:1])
    if is_product(first.nodes[0]) and not convolution(first.nodes[0]):
        return OF_THE_LIBRARY * stopwatch.time_on(model_of(first.problem), [value(node) for node in first.inputs])
    return stopwatch.pass_ns(sum(value(node).nbytes for node in (*region.inputs, *region.results)))


def _plug_in(module: GraphModule, choices: Choices, file_of: Callable[[Region, str], Path]) -> list[str]:
    notes, files = [], dict[str, Path]()
    # A name follows from a region's inputs, so all are taken before any is replaced.
    for name, region in [(region.name, region) for region in regions_of(module) if region.name in choices]:
        if name not in files:
            files[name] = file_of(region, choices[name])
        inputs = Region(region.nodes).inputs
        operator = operator_of(region, files[name], module.meta["trains"])
        with module.graph.inserting_before(region.nodes[-1]):
            substitute(region.nodes[-1], call(getitem, call(operator, inputs), 0))
        notes.append(f"The region {name} is {files[name].name}")
    return notes


def _by_inductor(region: Region, inputs: list[torch.Tensor]) -> Callable[..., Any]:
    stock = model_of(region.problem)
    # Dynamo's own context would make these sizes symbols, and then fail to guard them.
    with tracing(None):
        module = make_fx(lambda *given: (stock(*given),), tracing_mode="fake", pre_dispatch=True)(*inputs)
        for node in module.graph.nodes:
            node.meta.pop("val", None)
        return inductor(module, inputs, {"triton.cudagraphs": False})


def _spread(operator: Any, *inputs: torch.Tensor) -> Any:
    return operator(list(inputs))
