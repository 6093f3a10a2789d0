"""A region's candidates, generated or the user's, as operators that Inductor calls."""

from collections.abc import Callable, Sequence
from functools import cache, partial
from pathlib import Path
from typing import Any, cast

import torch
from torch._guards import tracing

from kernelsight.core.files import replacing
from kernelsight.optimize.backend.decision import cache_folder, digest
from kernelsight.optimize.backend.launching import remember_launches
from kernelsight.optimize.backend.regions import CANDIDATE_SUFFIX, Region, fingerprint, is_product, written
from kernelsight.optimize.generate import Strategy, generate, strategies
from kernelsight.optimize.graph import trace
from kernelsight.optimize.graph.operators import value
from kernelsight.problem.files import candidate_class, load_module, load_problem

MAX_STRATEGIES = 2
LIBRARY = torch.library.Library("kernelsight", "FRAGMENT")
_Results = tuple[tuple[torch.dtype, tuple[int, ...]], ...]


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


def operator_of(region: Region, path: Path, differentiable: bool = False) -> Any:
    """It takes a list of the region's inputs, and gives a list of its results."""
    results = tuple((value(node).dtype, tuple(value(node).shape)) for node in region.results)
    name = f"{region.name}_{fingerprint(path)}{'_differentiable' * differentiable}"
    return _registered(name, path, region.problem if differentiable else None, results)


def model_of(problem: str) -> Any:
    names: dict[str, Any] = {}
    exec(problem, names)
    return names["Model"]()


@cache
def _registered(name: str, path: Path, problem: str | None, wanted: _Results) -> Any:
    """Not by `custom_op`, whose checks take longer than a small kernel."""
    run = _loaded(path)

    def forward(inputs: Sequence[torch.Tensor]) -> list[torch.Tensor]:
        with torch._C._DisableAutocast():
            given = run(*[one.contiguous() for one in inputs])
        results = [given] if isinstance(given, torch.Tensor) else given
        if (found := tuple([(one.dtype, one.shape) for one in results])) != wanted:
            raise ValueError(f"{path} gives {found}, not {wanted}")
        return [one.contiguous() for one in results]

    def fake(inputs: Sequence[torch.Tensor]) -> list[torch.Tensor]:
        return [inputs[0].new_empty(shape, dtype=dtype) for dtype, shape in wanted]

    LIBRARY.define(f"{name}(Tensor[] x) -> Tensor[]")
    LIBRARY.impl(name, forward, "CompositeExplicitAutograd")
    operator = getattr(torch.ops.kernelsight, name).default
    torch.library.register_fake(operator, fake)
    if problem:
        torch.library.register_autograd(operator, partial(_backward, model_of(problem)), setup_context=_save_inputs)
    return operator


def _loaded(path: Path) -> Callable[..., Any]:
    """A generated file needs no guard here, since the graph's own guards fix its inputs."""
    module = load_module(path)
    candidate = candidate_class(module)()
    if path.parent != cache_folder():
        return cast(Callable[..., Any], candidate)
    remember_launches(module, path.read_text())
    return cast(Callable[..., Any], candidate.fused_forward)


def _save_inputs(ctx: Any, inputs: Any, output: Any) -> None:
    ctx.save_for_backward(*inputs[0])


def _backward(stock: Any, ctx: Any, upstream: list[torch.Tensor]) -> list[torch.Tensor | None]:
    """The region's own, which Inductor compiles from the inputs."""
    with torch.enable_grad(), torch._C._DisableAutocast():
        inputs = [one.detach().requires_grad_(one.is_floating_point()) for one in ctx.saved_tensors]
        sources = [one for one in inputs if one.requires_grad]
        found = iter(torch.autograd.grad(stock(*inputs), sources, upstream, allow_unused=True))
    return [next(found) if one.requires_grad else None for one in inputs]
