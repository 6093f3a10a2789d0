"""A region's candidates, generated or the user's, as operators that Inductor calls."""

from collections.abc import Callable, Sequence
from functools import cache
from pathlib import Path
from typing import Any

import torch
from torch._guards import tracing

from kernelsight.core.files import replacing
from kernelsight.optimize.backend.decision import cache_folder, digest
from kernelsight.optimize.backend.regions import CANDIDATE_SUFFIX, Region, fingerprint, is_product, written
from kernelsight.optimize.generate import Strategy, generate, strategies
from kernelsight.optimize.graph import trace
from kernelsight.optimize.graph.operators import value
from kernelsight.problem.files import candidate_class, load_module, load_problem
from kernelsight.problem.tensors import tensors_in

MAX_STRATEGIES = 2


def generated_files(region: Region, suits: Callable[[Strategy], bool] = lambda _: True) -> list[Path]:
    """Those of the most promising strategies that have a kernel, and keep the region's precision."""
    first = region.nodes[0]
    # Our fp32 products are split into 16-bit ones, which is closer than TF32 and not as close as fp32.
    allows_tf32 = torch.backends.cuda.matmul.fp32_precision == "tf32"
    is_exact = is_product(first) and value(first).dtype == torch.float32 and not allows_tf32
    with tracing(None), torch._C._DisableAutocast():
        traced = trace(load_problem(written(region, cache_folder())))
        allowed = [one for one in strategies(traced) if not (is_exact and (one.fuse_gemm or one.fuse_attention))]
        files = [generate(traced, strategy) for strategy in list(filter(suits, allowed))[:MAX_STRATEGIES]]
    paths = []
    for source in (one.source for one in files if one.has_kernels):
        paths.append(cache_folder() / f"{region.name}_{digest(source)[:8]}{CANDIDATE_SUFFIX}")
        with replacing(paths[-1], overwrite=True) as file:
            file.write(source.encode())
    return paths


def operator_of(region: Region, path: Path) -> Any:
    """It takes a list of the region's inputs, and gives one of its results."""
    results = tuple((value(node).dtype, tuple(value(node).shape)) for node in region.results)
    return _registered(f"{region.name}_{fingerprint(path)}", path, region.problem, results)


def model_of(problem: str) -> Any:
    names: dict[str, Any] = {}
    exec(problem, names)
    return names["Model"]()


@cache
def _registered(name: str, path: Path, problem: str, wanted: tuple[tuple[torch.dtype, tuple[int, ...]], ...]) -> Any:
    """Its backward pass is the region's own, which Inductor compiles from the inputs."""
    candidate, stock = candidate_class(load_module(path))(), model_of(problem)

    def forward(inputs: Sequence[torch.Tensor]) -> list[torch.Tensor]:
        with torch.autocast(inputs[0].device.type, enabled=False):
            results = list(tensors_in([candidate(*(one.contiguous() for one in inputs))]))
        if (given := tuple((one.dtype, tuple(one.shape)) for one in results)) != wanted:
            raise ValueError(f"{path} gives {given}, not {wanted}")
        return [one.contiguous() for one in results]

    def backward(ctx: Any, upstream: list[torch.Tensor]) -> list[torch.Tensor | None]:
        with torch.enable_grad(), torch.autocast(upstream[0].device.type, enabled=False):
            inputs = [one.detach().requires_grad_(one.is_floating_point()) for one in ctx.saved_tensors]
            sources = [one for one in inputs if one.requires_grad]
            found = iter(torch.autograd.grad(stock(*inputs), sources, upstream, allow_unused=True))
        return [next(found) if one.requires_grad else None for one in inputs]

    schema = "(Tensor[] x) -> Tensor[]"
    operator = torch.library.custom_op(f"kernelsight::{name}", forward, mutates_args=(), schema=schema)
    operator.register_fake(lambda inputs: [inputs[0].new_empty(shape, dtype=dtype) for dtype, shape in wanted])
    operator.register_autograd(backward, setup_context=lambda ctx, inputs, output: ctx.save_for_backward(*inputs[0]))
    return getattr(torch.ops.kernelsight, name).default
