"""How far the baseline is from itself in a wider type, found in little more memory than it takes to run."""

import math
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import replace
from typing import Any

import torch
from torch.overrides import TorchFunctionMode

from kernelsight.optimize.judge import inputs as variants
from kernelsight.optimize.judge.messages import GRADIENT, SMALL_BYTES, BaselineTraits
from kernelsight.optimize.judge.models import Outputs
from kernelsight.problem.compare import CHUNK, Allowance, allowance
from kernelsight.problem.tensors import mapped, tensors_in

Run = Callable[[Any], Outputs]
NARROW = (torch.float16, torch.bfloat16, torch.float32)
_CASTS = (torch.Tensor.half, torch.Tensor.bfloat16, torch.Tensor.float)
_PRODUCTS = (torch.matmul, torch.mm, torch.Tensor.matmul, torch.Tensor.mm, torch.Tensor.__matmul__)


def with_own_errors(
    allowed: dict[str, Allowance], run: Run, model: torch.nn.Module, inputs: Any, traits: BaselineTraits
) -> dict[str, Allowance] | None:
    """None if the baseline runs in no wider type. A large problem is run in parts of its batch."""
    large = traits.peak_bytes > SMALL_BYTES
    types = [torch.float64] if traits.bits > 16 or not large else []
    types += [torch.float32]  # Without TF32, it still shows what that costs a convolution.
    room = max(traits.peak_bytes // 4, SMALL_BYTES) if large else math.inf
    for dtype in types:
        for parts in [*variants.partitions(inputs), [inputs]] if large else [[inputs]]:
            with suppress(Exception):
                found = dict(allowed)
                for part in parts:
                    native = _gradients_on_host(run(part))
                    with widened(model, dtype, room):
                        exact = run(_wide_inputs(part, dtype, room))
                    found = found | {
                        name: _merged(found[name], allowance(native[name].to(exact[name].device), exact[name]))
                        for name in found.keys() & native
                    }
                    del native, exact
                # An fp32 baseline that equals itself in fp32 has shown nothing.
                if dtype == torch.float64 or traits.bits <= 16 or any(one.own_error for one in found.values()):
                    return found
                return None
    return None


def _gradients_on_host(outputs: Outputs) -> Outputs:
    """Those of the parameters are no smaller for a part of the batch, and the wide run makes another set."""
    return {
        name: one.cpu() if name.startswith(GRADIENT) and one.nbytes > SMALL_BYTES else one
        for name, one in outputs.items()
    }


def _merged(whole: Allowance, part: Allowance) -> Allowance:
    """A sum over the batch is larger than that over a part, and so is its error."""
    growth = max(whole.scale / part.scale, 1) if part.scale else 1
    own_error = max(whole.own_error, part.own_error * min(growth, variants.PARTS))
    return replace(whole, own_error=own_error, own_misses=max(whole.own_misses, part.own_misses))


def _wide_inputs(inputs: Any, dtype: torch.dtype, room: float) -> Any:
    """A large one waits until it is used, unless it is the only one that would make the result wide."""
    least = min((tensor.nbytes for tensor in tensors_in(inputs) if tensor.dtype in NARROW), default=0)

    def widen(_: int, tensor: torch.Tensor) -> torch.Tensor:
        fits = tensor.numel() * dtype.itemsize <= room or tensor.nbytes == least
        return tensor.to(dtype) if tensor.dtype in NARROW and fits else tensor

    return mapped(inputs, widen)


@contextmanager
def widened(model: torch.nn.Module, dtype: torch.dtype, room: float = math.inf) -> Iterator[None]:
    """The model itself computes in `dtype` for a block. A copy would not do: its closures keep the narrow layers.

    Tensors are widened in place, the smallest first, until they take `room` bytes. The rest are at each use.
    """
    namespaces = [each for part in model.modules() for each in (vars(part), part._buffers)]
    held = [*model.parameters(), *(value for each in namespaces for value in each.values())]
    narrow = {id(one): one for one in held if isinstance(one, torch.Tensor) and one.dtype in NARROW}
    # A recurrent layer compares the types before it calls anything.
    recurrent = {id(one) for part in model.modules() if isinstance(part, torch.nn.RNNBase) for one in part.parameters()}
    with ExitStack() as stack:
        for namespace in namespaces:  # What a wide run caches must not stay.
            stack.callback(_put_back, namespace, dict(namespace))
        for tensor in sorted(narrow.values(), key=torch.numel):
            room -= tensor.numel() * dtype.itemsize
            if room >= 0 or id(tensor) in recurrent:
                stack.callback(setattr, tensor, "data", tensor.data)
                tensor.data = tensor.data.to(dtype)
        cudnn = torch.backends.cudnn
        stack.callback(setattr, cudnn, "allow_tf32", cudnn.allow_tf32)
        cudnn.allow_tf32 = False
        with _Widening(dtype):
            yield


def _put_back(namespace: dict[str, Any], before: dict[str, Any]) -> None:
    namespace.clear()
    namespace.update(before)


class _Widening(TorchFunctionMode):  # type: ignore[misc]
    """Widens what meets a wide tensor, what the model makes, and the types that it asks for by name."""

    def __init__(self, dtype: torch.dtype) -> None:
        super().__init__()
        self.dtype = dtype

    def __torch_function__(self, function: Any, types: Any, arguments: Any = (), keywords: Any = None) -> Any:
        name, keywords = getattr(function, "__name__", ""), keywords or {}
        if function in _CASTS:
            return arguments[0].to(self.dtype)
        if function is torch.autograd.grad or name in ("view", "__get__", "__set__"):
            return function(*arguments, **keywords)
        given = tensors_in([arguments, keywords])
        if not given:
            result = function(*arguments, **keywords)
            return self._wide(result)
        arguments = tuple(map(self._wide_type, arguments))
        keywords = {key: self._wide_type(value) for key, value in keywords.items()}
        if all(tensor.dtype != self.dtype for tensor in given):
            return function(*arguments, **keywords)
        if not keywords and (product := self._by_columns(function, *arguments)) is not None:
            return product
        in_place = name in ("__setitem__", "__iadd__", "__isub__", "__imul__") or name.endswith("_") != name.endswith(
            "__"
        )
        kept = arguments[:1] if in_place else ()
        rest, keywords = mapped((arguments[len(kept) :], keywords), lambda _, tensor: self._wide(tensor))
        return function(*kept, *rest, **keywords)

    def _wide(self, value: Any) -> Any:
        return value.to(self.dtype) if isinstance(value, torch.Tensor) and value.dtype in NARROW else value

    def _wide_type(self, value: Any) -> Any:
        return self.dtype if isinstance(value, torch.dtype) and value in NARROW else value

    def _by_columns(self, function: Any, left: Any = None, right: Any = None, bias: Any = None, *_: Any) -> Any:
        """A product with a large matrix, which is never wide all at once. None for any other call."""
        linear = function is torch.nn.functional.linear
        if not (linear or function in _PRODUCTS) or right.dim() != 2 or right.dtype == self.dtype:
            return None
        matrix, left = right.T if linear else right, self._wide(left)
        width = max(CHUNK // max(len(matrix), 1), 1)
        product = torch.cat([left @ self._wide(columns) for columns in matrix.split(width, 1)], -1)
        return product if bias is None else product + bias
