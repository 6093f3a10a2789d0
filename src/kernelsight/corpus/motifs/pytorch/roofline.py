"""Estimates an H100's time from shapes alone. It sizes jobs, and is never stored as a measurement."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import torch
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves
from torch.utils.flop_counter import flop_registry

# Round figures, somewhat under the chip's peaks.
_BYTES_PER_SECOND = 2.5e12
_HALF_FLOPS, _TF32_FLOPS, _FP32_FLOPS = 500e12, 250e12, 45e12
_SHORTEST_KERNEL = 3e-6
_LAUNCH = 15e-6


@dataclass
class Cost:
    busy: float = 0.0
    """Seconds in kernels."""
    elapsed: float = 0.0
    """Seconds, with the waits for a host that launches slower than the kernels run."""
    launches: int = 0
    written: int = 0
    """Bytes of all results, as if none were freed."""


def estimate(body: Callable[[], object], tf32: bool) -> Cost:
    """Runs `body` once, on real or fake tensors."""
    with _Meter(tf32) as meter:
        body()
    cost: Cost = meter.cost
    return cost


class _Meter(TorchDispatchMode):  # type: ignore[misc]
    def __init__(self, tf32: bool) -> None:
        super().__init__()
        self.cost = Cost()
        self._float_rate = _TF32_FLOPS if tf32 else _FP32_FLOPS

    def __torch_dispatch__(self, operator: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        kwargs = kwargs or {}
        result = operator(*args, **kwargs)
        # A fused optimiser returns nothing, and writes to its first list.
        inputs, outputs = _tensors(args), _tensors(args[:1] if result is None else result)
        name = operator.overloadpacket.__name__
        if outputs and not (operator.is_view or "empty" in name or name == "_unsafe_view"):
            flops = 0
            if "scaled_dot_product" in name:
                query, key = args[1:3] if "backward" in name else args[:2]
                flops = (10 if "backward" in name else 4) * query.numel() * key.shape[-2]
            elif formula := flop_registry.get(operator.overloadpacket):
                flops = formula(*args, **kwargs, out_val=result)
                if name == "convolution_backward":
                    flops = min(flops, 2 * _convolution_flops(args[0], args[1], args[2], transposed=args[7]))
            rate = _HALF_FLOPS if outputs[0].element_size() <= 2 else self._float_rate
            written = _bytes(outputs)
            seconds = max((_bytes(inputs) + written) / _BYTES_PER_SECOND, flops / rate, _SHORTEST_KERNEL)
            self.cost.busy += seconds
            self.cost.elapsed += max(seconds, _LAUNCH)
            self.cost.launches += 1
            self.cost.written += written
        return result


def _convolution_flops(output: torch.Tensor, image: torch.Tensor, weight: torch.Tensor, transposed: bool) -> int:
    """Of the forward pass. PyTorch's count of the weight's gradient overlooks groups."""
    return int(2 * (image if transposed else output).numel() * weight.numel() // weight.shape[0])


def _tensors(tree: object) -> list[torch.Tensor]:
    return [leaf for leaf in tree_leaves(tree) if isinstance(leaf, torch.Tensor)]


def _bytes(tensors: list[torch.Tensor]) -> int:
    return sum(tensor.numel() * tensor.element_size() for tensor in tensors)
