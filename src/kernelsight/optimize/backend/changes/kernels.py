"""Puts a candidate in a region's place, as an operator that Inductor calls: a generated one, or the user's."""

from collections import Counter
from collections.abc import Callable, Sequence
from functools import cache, partial
from pathlib import Path
from typing import Any

import torch
from torch._guards import tracing
from torch.fx import GraphModule
from torch.fx.experimental.proxy_tensor import make_fx

from kernelsight.core.files import replacing
from kernelsight.optimize.backend.captured import inductor
from kernelsight.optimize.backend.decision import Choices, cache_folder
from kernelsight.optimize.backend.editing import substitute
from kernelsight.optimize.backend.regions import CANDIDATE_SUFFIX, Region, fingerprint, is_product, regions_of, written
from kernelsight.optimize.backend.timing import Stopwatch
from kernelsight.optimize.generate import generate, strategies
from kernelsight.optimize.graph import trace
from kernelsight.optimize.graph.operators import value
from kernelsight.optimize.rewrites.building import call
from kernelsight.problem.files import candidate_class, load_module, load_problem

MAX_STRATEGIES = 2
MAX_BUDGET_SHARE = 0.5
"""Of the time that is left. The rest is for trying the winners in the whole graph."""


def plug_in_files(module: GraphModule, choices: Choices) -> list[str]:
    return _plug_in(module, choices, lambda _, choice: Path(choice))


def plug_in_generated(module: GraphModule, choices: Choices) -> list[str]:
    return _plug_in(module, choices, lambda region, choice: generated_files(region)[int(choice)])


def gpu_regions(module: GraphModule) -> list[Region]:
    return [region for region in regions_of(module) if value(region.nodes[0]).is_cuda]


def choose_generated(module: GraphModule, stopwatch: Stopwatch) -> Choices:
    """Each region against Inductor's compile of it alone, those that move the most memory first."""
    found, moved = gpu_regions(module), Counter[str]()
    for region in found:
        moved[region.name] += sum(value(node).nbytes for node in region.nodes)
    by_name, choices = {region.name: region for region in found}, {}
    reserve_s = (1 - MAX_BUDGET_SHARE) * stopwatch.left_s
    for name, _ in moved.most_common():
        if stopwatch.left_s < reserve_s:
            break
        region = by_name[name]
        examples = [value(node).contiguous() for node in region.inputs]
        forms = {str(at): partial(_spread, _operator(region, path)) for at, path in enumerate(generated_files(region))}
        if forms and (
            faster := stopwatch.faster(_by_inductor(region, stopwatch.random_like(examples)), forms, examples)
        ):
            choices[name] = faster
    return choices


def generated_files(region: Region) -> list[Path]:
    """Those of the most promising strategies that have a kernel, and keep the region's precision."""
    first = region.nodes[0]
    # Our fp32 products are split into 16-bit ones, which is closer than TF32 and not as close as fp32.
    allows_tf32 = torch.backends.cuda.matmul.fp32_precision == "tf32"
    is_exact = is_product(first) and value(first).dtype == torch.float32 and not allows_tf32
    with tracing(None), torch.autocast(value(first).device.type, enabled=False):
        traced = trace(load_problem(written(region, cache_folder())))
        allowed = [one for one in strategies(traced) if not (is_exact and (one.fuse_gemm or one.fuse_attention))]
        files = [generate(traced, strategy) for strategy in allowed[:MAX_STRATEGIES]]
    paths = []
    for at, source in enumerate(one.source for one in files if one.has_kernels):
        paths.append(cache_folder() / f"{region.name}_{at}{CANDIDATE_SUFFIX}")
        with replacing(paths[-1], overwrite=True) as file:
            file.write(source.encode())
    return paths


def _plug_in(module: GraphModule, choices: Choices, file_of: Callable[[Region, str], Path]) -> list[str]:
    notes, files = [], dict[str, Path]()
    # A name follows from a region's inputs, so all are taken before any is replaced.
    for name, region in [(region.name, region) for region in regions_of(module) if region.name in choices]:
        if name not in files:
            files[name] = file_of(region, choices[name])
        inputs = Region(region.nodes).inputs
        with module.graph.inserting_before(region.nodes[-1]):
            substitute(region.nodes[-1], call(_operator(region, files[name]), inputs))
        notes.append(f"The region {name} is {files[name].name}")
    return notes


def _operator(region: Region, path: Path) -> Any:
    result = value(region.nodes[-1])
    return _registered(f"{region.name}_{fingerprint(path)}", path, region.problem, tuple(result.shape), result.dtype)


@cache
def _registered(name: str, path: Path, problem: str, shape: tuple[int, ...], dtype: torch.dtype) -> Any:
    """Its backward pass is the region's own, which Inductor compiles from the inputs."""
    candidate, stock = candidate_class(load_module(path))(), _model_of(problem)

    def forward(inputs: Sequence[torch.Tensor]) -> torch.Tensor:
        with torch.autocast(inputs[0].device.type, enabled=False):
            result = candidate(*(one.contiguous() for one in inputs))
        if (result.shape, result.dtype) != (shape, dtype):
            raise ValueError(f"{path} gives {result.dtype} {list(result.shape)}, not {dtype} {list(shape)}")
        return result.contiguous()

    def backward(ctx: Any, upstream: torch.Tensor) -> list[torch.Tensor | None]:
        with torch.enable_grad(), torch.autocast(upstream.device.type, enabled=False):
            inputs = [one.detach().requires_grad_(one.is_floating_point()) for one in ctx.saved_tensors]
            sources = [one for one in inputs if one.requires_grad]
            found = iter(torch.autograd.grad(stock(*inputs), sources, upstream, allow_unused=True))
        return [next(found) if one.requires_grad else None for one in inputs]

    operator = torch.library.custom_op(
        f"kernelsight::{name}", forward, mutates_args=(), schema="(Tensor[] x) -> Tensor"
    )
    operator.register_fake(lambda inputs: inputs[0].new_empty(shape, dtype=dtype))
    operator.register_autograd(backward, setup_context=lambda ctx, inputs, output: ctx.save_for_backward(*inputs[0]))
    return getattr(torch.ops.kernelsight, name).default


def _model_of(problem: str) -> Any:
    names: dict[str, Any] = {}
    exec(problem, names)
    return names["Model"]()


def _by_inductor(region: Region, inputs: list[torch.Tensor]) -> Callable[..., Any]:
    stock = _model_of(region.problem)
    with tracing(None):
        module = make_fx(lambda *given: (stock(*given),), tracing_mode="fake", pre_dispatch=True)(*inputs)
    return inductor(module, inputs, {"triton.cudagraphs": False})


def _spread(operator: Any, *inputs: torch.Tensor) -> Any:
    return operator(list(inputs))
