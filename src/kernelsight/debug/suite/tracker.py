"""Follows unwritten memory through torch's operators, to where the program looks at a value."""

import math
from collections.abc import Callable
from contextlib import nullcontext
from functools import cache
from types import CodeType
from typing import Any

import numpy as np
import torch

from kernelsight.debug.accesses.records import Records, tensors_in
from kernelsight.debug.accesses.shadow import View, is_plain
from kernelsight.debug.accesses.torch_ops import EMPTY, EagerDispatchMode, named_arguments, only_reshapes, written_by
from kernelsight.debug.accesses.torch_taint import carried
from kernelsight.debug.source_lines import SourceLine
from kernelsight.debug.suite.operators import RegisteredOperators
from kernelsight.debug.suite.shadows import TaintedShadows, users_frame
from kernelsight.toolchain.interpreter.numbers import Value
from kernelsight.toolchain.triton.fake_gpu import inside_an_operator

_LOOKS = ("_local_scalar_dense", "equal", "allclose", "is_nonzero", "nonzero", "_assert_async")
_FIXTURES = "conftest.py"


@cache
def _described(func: Any) -> tuple[str, str]:
    """Its full name, and what it does with memory."""
    if not hasattr(func, "_schema"):
        return "", "nothing"
    name = func.overloadpacket.__name__
    if name in EMPTY:
        return func.name(), "allocates"
    if func.is_view or only_reshapes(name) or name == "_unsafe_view":
        return func.name(), "nothing"
    return func.name(), "looks" if name in _LOOKS else "computes"


class Tracker(EagerDispatchMode):
    supports_higher_order_operators = True

    def __init__(self, operators: RegisteredOperators, looked_at: Callable[[Value], None], on_gpu: bool) -> None:
        """`looked_at` is given the taints of values that leave torch. `operators` are run as on a GPU."""
        super().__init__()
        self.operators, self.looked_at, self.on_gpu = operators, looked_at, on_gpu
        self.records: Records
        self.shadows: TaintedShadows
        self.allocated_in: dict[int, CodeType] = {}
        """The function behind each `fresh` taint source."""
        self._running: list[str] = []

    def __torch_dispatch__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        kwargs, (name, role) = kwargs or {}, _described(func)
        body = None if types else self.operators.body(name)
        if body and name not in self._running and role != "allocates" and self._is_for_gpu(args, kwargs):
            return self._run_body(name, body, args, kwargs)
        result = func(*args, **kwargs)
        if role == "allocates":
            self._allocated(result)
        elif role != "nothing" and self.shadows.known:
            with torch._C.DisableTorchFunction():
                tensors = tensors_in([*args, *kwargs.values()])
                if any(map(self.shadows.holding, tensors)):
                    self._follow(func, role, named_arguments(func, args, kwargs), result)
        return result

    def _is_for_gpu(self, args: Any, kwargs: Any) -> bool:
        """Beside a real GPU, an operator on the CPU's tensors has a body of its own."""
        if not self.on_gpu:
            return True
        tensors = tensors_in([*args, *kwargs.values()])
        return all(map(is_plain, tensors)) and any(tensor.is_cuda for tensor in tensors)

    def _run_body(self, name: str, body: Callable[..., Any], args: Any, kwargs: Any) -> Any:
        """Left to torch, it would run with this mode set aside, and what it allocates would not be followed."""
        self._running.append(name)
        try:
            with self, nullcontext() if self.on_gpu else inside_an_operator():
                return body(*args, **kwargs)
        finally:
            self._running.pop()

    def _allocated(self, tensor: Any) -> None:
        with torch._C.DisableTorchFunction():
            shadow = self.shadows.follow(tensor)
        if shadow:
            frame = users_frame(_FIXTURES)
            place = SourceLine(frame.f_code.co_filename, frame.f_lineno)
            shadow.fresh = int(self.records.taint_source("fresh", place=place))
            shadow.taint[:] = shadow.fresh
            self.allocated_in[shadow.fresh] = frame.f_code

    def _follow(self, func: Any, role: str, given: dict[str, Any], result: Any) -> None:
        if role == "looks":
            for taint in map(self.shadows.taint_of, tensors_in(given)):
                if taint is not None:
                    self.looked_at(taint)
            return
        if _poisons(func, given):
            return
        results = dict.fromkeys(filter(is_plain, [*written_by(func, given), *tensors_in(result)]))
        taints = [carried(func, given, tensor, self.shadows.taint_of) for tensor in results]
        for tensor, taint in zip(results, taints, strict=True):
            self._mark(tensor, taint)

    def _mark(self, tensor: Any, taint: Value) -> None:
        shadow = self.shadows.follow(tensor) if np.any(taint) else self.shadows.holding(tensor)
        if shadow is None or not tensor.numel():
            return
        if shadow.fits(tensor):
            where = View.of(tensor)
            where.over(shadow.taint)[...] = taint
            if shadow.taint.any():
                np.copyto(where.over(shadow.stored_by), -1, where=where.over(shadow.taint) != (shadow.fresh or -1))
                return
        self.shadows.forget(shadow)


def _poisons(func: Any, given: dict[str, Any]) -> bool:
    """Suites fill new memory with NaN, to catch what is caught here. It is still unwritten."""
    value = given.get("value")
    fills = func.overloadpacket.__name__ == "fill_" and isinstance(value, float) and math.isnan(value)
    return fills and users_frame().f_code.co_filename.endswith(_FIXTURES)
