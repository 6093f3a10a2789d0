"""Notes where a model's Python reads a tensor's sizes. A trace holds whatever came of that as plain numbers."""

import ast
import inspect
import linecache
import sys
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from functools import lru_cache
from types import FrameType
from typing import Any
from unittest.mock import patch

import torch
from torch._subclasses.fake_tensor import FakeTensor
from torch.fx.experimental.proxy_tensor import get_proxy_mode, get_proxy_slot
from torch.overrides import TorchFunctionMode

NodeAxis = tuple[str, int]
"""A node's name, and one of its axes."""

_RESHAPES = (torch.Tensor.view, torch.Tensor.reshape, torch.reshape)
_COUNTS = ("numel", "nelement", "nbytes", "is_same_size")
_LAYOUT = ("stride", "is_contiguous", "storage_offset", "requires_grad")
_LAYERS = ("torch.nn.", "torch.functional", "torch._tensor")
# torch's functions that read sizes only to check them. The mean of `kl_div` is followed apart.
_CHECKING = {"batch_norm", "group_norm", "instance_norm", "kl_div"}
_CHECKING |= {f"{kind}_loss" for kind in ("mse", "l1", "smooth_l1", "huber")}


class _Size(int):
    """On its way to a reshape."""

    origin: NodeAxis


class SizeReads(TorchFunctionMode):  # type: ignore[misc]
    def __init__(self) -> None:
        super().__init__()
        self.fixed = False
        """A size was used in some way that `followed` does not hold."""
        self.layout = False
        """Strides were read, or whether gradients are wanted."""
        self.followed: dict[str, dict[int, NodeAxis]] = {}
        """For a reshape or a division, by its name: where the numbers in its second argument were read."""

    @contextmanager
    def watching(self) -> Iterator[None]:
        with ExitStack() as stack:
            for name in ("shape", "size", *_COUNTS, *_LAYOUT):
                stack.enter_context(patch.object(FakeTensor, name, self._watched(name)))
            stack.enter_context(patch.object(torch, "is_grad_enabled", self._noting(torch.is_grad_enabled, "")))
            stack.enter_context(self)
            yield

    def __torch_function__(self, function: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        kwargs = kwargs or {}
        result = function(*args, **kwargs)
        origins = {}
        if function in _RESHAPES:
            sizes = args[1] if len(args) == 2 and isinstance(args[1], tuple | list) else args[1:]
            origins = {place: size.origin for place, size in enumerate(sizes) if isinstance(size, _Size)}
        elif function is torch.nn.functional.kl_div and kwargs.get("reduction") == "batchmean" and args[0].dim():
            origins = {0: (_name(args[0]), 0)}
        elif function in (torch.Tensor.__getitem__, torch.Tensor.__setitem__):
            self.fixed |= _spans_an_axis(args[0].shape, args[1])
        if origins:
            self.followed[_name(result)] = origins
        self.fixed |= function is torch.numel
        return result

    def _watched(self, name: str) -> Any:
        real = getattr(torch.Tensor, name)
        if callable(real):
            return self._noting(real, name)
        return property(self._noting(real.__get__, name), real.__set__)

    def _noting(self, real: Callable[..., Any], name: str) -> Callable[..., Any]:
        def read(*args: Any, **kwargs: Any) -> Any:
            value, frame = real(*args, **kwargs), sys._getframe(1)
            module = frame.f_globals.get("__name__", "")
            if module.partition(".")[0] in ("torch", "kernelsight"):
                self.fixed |= module.startswith(_LAYERS) and name not in (*_LAYOUT, "") and not _only_checks(frame)
            elif name in ("shape", "size") and not kwargs and _only_reshapes(frame):
                return _with_origins(value, *args)
            else:
                self.fixed = True
                self.layout |= name in (*_LAYOUT, "")
            return value

        return read


def _name(tensor: torch.Tensor) -> str:
    """Of its node. Empty if it has none yet."""
    name: str = get_proxy_slot(tensor, get_proxy_mode().tracer, "", lambda slot: slot.proxy.node.name)
    return name


def _with_origins(value: Any, tensor: torch.Tensor, axis: int | None = None) -> Any:
    if axis is None:
        return tuple(_with_origins(size, tensor, place) for place, size in enumerate(value))
    size = _Size(value)
    size.origin = _name(tensor), axis
    return size


def _spans_an_axis(shape: torch.Size, index: Any) -> bool:
    """Whether a slice has an end that cuts nothing off, in which case torch leaves it out of the graph."""
    items = [item for item in (index if isinstance(index, tuple) else (index,)) if item is not None]
    dots = next((place for place, item in enumerate(items) if item is Ellipsis), len(items))
    return any(
        isinstance(item, slice)
        and isinstance(item.stop, int)
        and item.stop >= shape[place if place < dots else place - len(items)]
        for place, item in enumerate(items)
    )


def _only_checks(frame: FrameType) -> bool:
    name = frame.f_code.co_name
    if "adaptive_" in name:
        wanted = frame.f_locals.get("output_size")
        return isinstance(wanted, int) or (wanted is not None and None not in wanted)
    return name in _CHECKING or "_InstanceNorm." in frame.f_code.co_qualname


def _only_reshapes(frame: FrameType) -> bool:
    """Whether the expression that the frame is at goes nowhere but into reshapes, directly or through variables."""
    file, at = frame.f_code.co_filename, inspect.getframeinfo(frame, 0).positions
    linecache.checkcache(file)
    parents = _parents("".join(linecache.getlines(file)))
    end = at and (at.end_lineno, at.end_col_offset)
    for node in parents:
        if isinstance(node, ast.Call | ast.Attribute) and (node.end_lineno, node.end_col_offset) == end:
            read = node.func if isinstance(node, ast.Call) else node
            return getattr(read, "attr", "") in ("shape", "size") and _ends_in_reshapes(node, parents, follow=True)
    return False


def _ends_in_reshapes(node: ast.AST, parents: dict[ast.AST, ast.AST], *, follow: bool) -> bool:
    parent = parents[node]
    if isinstance(parent, ast.Subscript) and parent.value is node:
        return _ends_in_reshapes(parent, parents, follow=follow)
    if isinstance(parent, ast.Starred | ast.Tuple | ast.List):
        return _ends_in_reshapes(parent, parents, follow=False)
    if isinstance(parent, ast.Call):
        return node in parent.args and getattr(parent.func, "attr", "") in ("view", "reshape")
    if not (follow and isinstance(parent, ast.Assign)):
        return False
    targets = [each for target in parent.targets for each in getattr(target, "elts", [target])]
    scope: ast.AST = parent
    while scope in parents and not isinstance(scope, ast.FunctionDef):
        scope = parents[scope]
    names = {getattr(target, "id", None) for target in targets}
    changed = (each.target for each in ast.walk(scope) if isinstance(each, ast.AugAssign))
    if None in names or names & {getattr(target, "id", "") for target in changed}:
        return False
    uses = [each for each in ast.walk(scope) if isinstance(each, ast.Name) and isinstance(each.ctx, ast.Load)]
    return all(_ends_in_reshapes(use, parents, follow=False) for use in uses if use.id in names)


@lru_cache(maxsize=8)
def _parents(source: str) -> dict[ast.AST, ast.AST]:
    return {child: node for node in ast.walk(ast.parse(source)) for child in ast.iter_child_nodes(node)}
