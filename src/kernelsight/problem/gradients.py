"""Takes gradients, in the same way of a candidate and of its reference."""

from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import torch


def learned_parameters(model: Any) -> dict[str, torch.Tensor]:
    """A plain function has none."""
    named = model.named_parameters() if isinstance(model, torch.nn.Module) else ()
    return {name: one for name, one in named if one.requires_grad}


def upstream_gradient(shape: Sequence[int], seed: int, device: torch.device) -> torch.Tensor:
    """Random, since ones would hide a term, and in bf16, so that the numbers are the same in every wider type."""
    generator = None if device.type == "meta" else torch.Generator(device).manual_seed(seed)
    return torch.randn(shape, generator=generator, dtype=torch.bfloat16, device=device)


def gradients_of(
    outputs: Sequence[torch.Tensor], sources: Mapping[str, torch.Tensor], upstream: Sequence[torch.Tensor]
) -> dict[str, torch.Tensor | None]:
    """By source. None for one that is given no gradient."""
    found = torch.autograd.grad(outputs, list(sources.values()), upstream, allow_unused=True)
    return dict(zip(sources, found, strict=True))


def has_own_backward(outputs: Iterable[torch.Tensor]) -> bool:
    """Whether their graph has a backward function that somebody wrote, in Python or in C++."""
    return any(
        isinstance(node, torch.autograd.function.BackwardCFunction) or "CppNode" in node.name()
        for node in _nodes(outputs)
    )


def reached_sources(outputs: Iterable[torch.Tensor], sources: Mapping[str, torch.Tensor]) -> set[str]:
    ends = {id(node.variable) for node in _nodes(outputs) if type(node).__name__ == "AccumulateGrad"}
    return {name for name, source in sources.items() if id(source) in ends}


def _nodes(outputs: Iterable[torch.Tensor]) -> set[Any]:
    waiting = [output.grad_fn for output in outputs]
    seen = set()
    while waiting:
        node = waiting.pop()
        if node is not None and node not in seen:
            seen.add(node)
            waiting += [earlier for earlier, _ in node.next_functions]
    return seen
