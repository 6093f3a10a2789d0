# ruff: noqa: E402
"""All use of Triton's private parts: taking over launches and autotuning, and running the compiler's front end.

Kernels are interpreted from their TTIR. Triton's own interpreter runs them as Python, whose idea of types, loop
variables, `and` and scalar arguments is not the compiler's.
"""

import hashlib
import inspect
import json
import math
import operator
import os
import warnings
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, nullcontext
from dataclasses import dataclass
from functools import cache, lru_cache, partial
from pathlib import Path
from types import SimpleNamespace
from typing import Any
from unittest.mock import patch

import numpy as np
import torch

from kernelsight.core.errors import MachineError
from kernelsight.toolchain.interpreter import numbers, programs, ttir
from kernelsight.toolchain.interpreter.accesses import Descriptor, State
from kernelsight.toolchain.interpreter.errors import KernelFault, NotInterpretable
from kernelsight.toolchain.interpreter.events import Launch, Observer, observers
from kernelsight.toolchain.interpreter.memory import Memory
from kernelsight.toolchain.interpreter.numbers import Value
from kernelsight.toolchain.interpreter.options import current_options
from kernelsight.toolchain.triton.launch_hook import Hook, hook_launches
from kernelsight.toolchain.triton.mlir import Operation
from kernelsight.toolchain.triton.release import definition, require_triton

# Triton reads this as it is imported, and would hand its own library over to its own interpreter.
os.environ.pop("TRITON_INTERPRET", None)
require_triton()

import triton
from triton._C.libtriton import ir
from triton.compiler import ASTSource, code_generator, make_backend
from triton.runtime import _allocation
from triton.runtime.autotuner import Autotuner
from triton.runtime.cache import get_cache_manager
from triton.runtime.jit import JITFunction, TensorWrapper, compute_cache_key, create_function_from_signature

from kernelsight.toolchain.triton.fake_gpu import TARGET

_GRID_LIMITS = (2**31 - 1, 65535, 65535)
_SCALARS = {"fp16": "f16", "bf16": "bf16", "fp32": "f32", "fp64": "f64", "u1": "i1"}
_CACHED = "kernelsight-ttir-1.json"
_installed: ExitStack | None = None


@dataclass
class _Tuning:
    configurations: int = 1
    timing: bool = False
    rehearsed: bool = False
    has_hooks: bool = False
    settled: bool = False
    """The rehearsal left memory just as the real launch would."""


_tunings = [_Tuning()]


def install() -> bool:
    """Whether it was not installed before."""
    global _installed
    if _installed:
        return False
    require_triton()
    if not isinstance(triton.language.cdiv, JITFunction):
        raise MachineError("Triton was imported with TRITON_INTERPRET set. Unset it: KernelSight does not need it.")
    _installed = ExitStack()
    _installed.enter_context(hook_launches(launch=_launch, tune=_tune, new_tuner=_new_tuner))
    # A file may set TRITON_INTERPRET itself. A knob's own value comes first.
    _installed.enter_context(patch.dict(triton.knobs.runtime.__dict__, interpret=False))
    return True


def is_installed() -> bool:
    return _installed is not None


def uninstall() -> None:
    global _installed
    if _installed:
        _installed.close()
    _installed = None


def tensors_of(value: Any) -> Iterator[Any]:
    if isinstance(value, tuple):
        for item in value:
            yield from tensors_of(item)
    elif isinstance(value, TensorWrapper) or hasattr(value, "block_shape"):
        yield from tensors_of(value.base)
    elif isinstance(value, torch.Tensor):
        yield value
    elif hasattr(value, "untyped_storage"):
        # A library's own kind of view, which may have negative strides. It is taken for its whole storage.
        storage = value.untyped_storage()
        yield torch.empty(0, dtype=value.dtype, device=storage.device).set_(storage)


def _elsewhere(args: tuple[Any, ...], kwargs: dict[str, Any]) -> bool:
    return any(not tensor.is_cpu for tensor in tensors_of((*args, *kwargs.values())))


def _tune(run: Hook, tuner: Any, /, *args: Any, **kwargs: Any) -> Any:
    """Runs Triton's autotuner, with the chosen configuration as the only one that finishes its trial."""
    if _elsewhere(args, kwargs):
        return run(tuner, *args, **kwargs)
    options, tuning = current_options(), _Tuning()
    choices, counts = vars(tuner).setdefault("_kernelsight", ({}, {}))

    def prune(given: dict[str, Any]) -> list[Any]:
        configs = list(Autotuner.prune_configs(tuner, given))
        tuning.configurations = counts[options] = len(configs)
        first = options.configuration % len(configs)
        return configs[first:] + configs[:first]

    def trial(*args: Any, config: Any, **meta: Any) -> Any:
        if tuning.rehearsed:
            return [math.inf] * 3
        hooks = config.pre_hook, tuner.user_defined_pre_hook, tuner.user_defined_post_hook
        tuning.has_hooks = any([*hooks, *tuner.reset_to_zero, *tuner.restore_value])
        return Autotuner._bench(tuner, *args, config=config, **meta)

    def untimed(call: Any, quantiles: Any) -> list[float]:
        if options.rehearse:
            tuning.timing = True
            call()
        tuning.timing, tuning.rehearsed = False, True
        return [0.0] * 3

    tuning.configurations = counts.get(options, 1)
    ours = {"prune_configs": prune, "_bench": trial, "do_bench": untimed, "cache_results": False}
    _tunings.append(tuning)
    try:
        with patch.dict(vars(tuner), ours, cache=choices.setdefault(options, {})):
            result, best = run(tuner, *args, **kwargs), tuner.best_config
    finally:
        _tunings.pop()
    tuner.best_config = best
    return result


def _new_tuner(init: Hook, tuner: Any, /, *args: Any, **kwargs: Any) -> None:
    """A library's own autotuner is shown one configuration, so it times nothing and stores no made-up time."""
    init(tuner, *args, **kwargs)
    own = type(tuner).run
    if own is Autotuner.run or "super" in own.__code__.co_names:
        return

    def run(*args: Any, **kwargs: Any) -> Any:
        if not _installed or _elsewhere(args, kwargs):
            return own(tuner, *args, **kwargs)
        tuner.nargs = dict(zip(tuner.arg_names, args, strict=False))
        configs = list(tuner.prune_configs(kwargs)) if len(tuner.configs) > 1 else tuner.configs
        with patch.object(tuner, "configs", [configs[current_options().configuration % len(configs)]]):
            return own(tuner, *args, **kwargs)

    tuner.run = run


@cache
def _backend() -> Any:
    return make_backend(TARGET)


class _Compiled:
    """What a launch returns. Nothing was compiled for a chip, so the resources are nominal."""

    n_regs, n_spills, metadata = 32, 0, SimpleNamespace(shared=1024)

    def __init__(self, kernel: Any, kwargs: dict[str, Any]) -> None:
        self.kernel, self.name = kernel, kernel.__name__
        self.options = {name: value for name, value in kwargs.items() if name not in kernel.arg_names}

    def __getitem__(self, grid: Any) -> Any:
        return partial(self.kernel[grid], **self.options)

    def _init_handles(self) -> None:
        pass

    @property
    def asm(self) -> Any:
        raise NotInterpretable(f"{self.name} has no assembly when it runs on a CPU")


def _launch(run: Hook, kernel: Any, /, *args: Any, grid: Any, warmup: bool, **kwargs: Any) -> Any:
    if _elsewhere(args, kwargs):
        return run(kernel, *args, grid=grid, warmup=warmup, **kwargs)
    return interpret(kernel, args, kwargs, grid, warmup)


def interpret(kernel: Any, args: tuple[Any, ...], kwargs: dict[str, Any], grid: Any, warmup: bool = False) -> Any:
    """One launch on CPU tensors, whether or not the interpreter is installed."""
    file, line = definition(kernel)
    if kernel.is_gluon():
        raise NotInterpretable(f"{kernel.__name__} is a Gluon kernel, which runs only on a GPU", file, line)
    tuning = _tunings[-1]
    if tuning.settled:
        return _Compiled(kernel, kwargs)
    for hook in kernel.pre_run_hooks:
        hook(*args, **kwargs)
    bound, kinds, given, functions = _specialise(kernel, args, kwargs)
    if warmup:
        return _Compiled(kernel, kwargs)
    _check_allocator(functions)
    x, y, z = _grid(grid(bound) if callable(grid) else grid, file, line)
    constants = {param.name: bound[param.name] for param in kernel.params if param.is_constexpr}
    launch = Launch(
        kernel.__name__, bound, (x, y, z), constants | given, tuning.configurations, file, line, kernel, tuning.timing
    )
    listeners = [o for o in observers if getattr(type(o), "access", Observer.access) is not Observer.access]
    state = State(current_options(), launch.grid, listeners)
    values = [value for name in bound for value in _flatten(name, kinds[name], bound[name], state)]
    for observer in observers:
        observer.launch(launch)
        observer.prepare(functions, values, state)
    programs.run(functions, values, state)
    for observer in observers:
        observer.finished(launch)
    tuning.settled = len(_tunings) > 1 and not tuning.has_hooks and state.memory.repeatable()
    return _Compiled(kernel, kwargs)


def _check_allocator(functions: dict[str, Operation]) -> None:
    if not isinstance(_allocation._allocator.get(), _allocation.NullAllocator):
        return
    for op in (op for function in functions.values() for op in function.inner()):
        if op.name == "tt.make_tensor_descriptor":
            raise KernelFault("a descriptor made in a kernel needs triton.set_allocator first", op.file, op.line)


def _grid(grid: Any, file: str, line: int) -> tuple[int, ...]:
    sizes = (*(operator.index(size) for size in grid), 1, 1)[:3]
    if math.prod(sizes) > 0 and any(size > limit for size, limit in zip(sizes, _GRID_LIMITS, strict=True)):
        raise KernelFault(f"the grid {sizes} is beyond CUDA's limit of {_GRID_LIMITS}", file, line)
    return tuple(max(size, 0) for size in sizes)


def _specialise(kernel: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> tuple[Any, Any, Any, Any]:
    """The arguments and their types by name, the launch's options, and the kernel's TTIR for them."""
    backend = _backend()
    if "_kernelsight" not in vars(kernel):
        kernel._kernelsight = create_function_from_signature(kernel.signature, kernel.params, backend), {}, {}
    binder, keys, lowered = kernel._kernelsight
    bound, specialisation, given = binder(*args, **kwargs)
    debug = bool(given.get("debug", kernel.debug) or triton.knobs.runtime.debug)
    # Alignment changes only how fast the code is, so launches that differ in nothing else share their TTIR.
    specialisation = [(kind, value if "constexpr" in str(kind) else None) for kind, value in specialisation]
    key = compute_cache_key(keys, specialisation, (given, debug, triton.knobs.language.fp32_default))
    if key not in lowered:
        kwargs = kwargs | {"debug": debug, "sanitize_overflow": debug and given.get("sanitize_overflow", True)}
        options, signature, constants, _ = kernel._pack_args(backend, kwargs, bound, specialisation, given)
        lowered[key] = signature, lower(ASTSource(kernel, signature, constants), options)
    signature, functions = lowered[key]
    return bound, signature, given, functions


def lower(source: Any, options: Any) -> dict[str, Operation]:
    """Runs the compiler's front end. A caller may replace this with a version that remembers."""
    return _parsed(source, *_front_end(source, options))


def lower_through_cache(source: Any, options: Any) -> dict[str, Operation]:
    """Keeps the TTIR in Triton's own cache, for later processes. They are spared the front end's warnings too."""
    parts = [triton.__version__, triton.__file__, source.fn.fn.__code__.co_filename, source.hash(), repr(options)]
    parts += [triton.knobs.language.fp32_default, triton.knobs.compilation.disable_line_info]
    folder = get_cache_manager(hashlib.sha256(repr(parts).encode()).hexdigest())
    if path := folder.get_file(_CACHED):
        return _parsed(source, *json.loads(Path(path).read_text()))
    lowered = _front_end(source, options)
    folder.put(json.dumps(lowered), _CACHED, binary=False)
    return _parsed(source, *lowered)


def _front_end(source: Any, options: Any) -> tuple[str, list[list[str]]]:
    """The TTIR, and the types of each operation's results."""
    backend, context = _backend(), ir.context()
    ir.load_dialects(context)
    backend.load_dialects(context)
    generators, modules = backend.get_codegen_implementation(options), backend.get_module_map()
    with _quicker_generator():
        generated = source.make_ir(TARGET, options, generators, modules, context)
    module = backend.make_ttir(generated, {}, options, TARGET.arch)
    types: list[list[str]] = []
    module.walk(lambda op: types.append([str(op.get_result(i).get_type()) for i in range(op.get_num_results())]))
    return module.str(), types


@contextmanager
def _quicker_generator() -> Iterator[None]:
    """Triton works out a builtin's signature at every call, and up to 3.6 sets these filters at every node."""
    with warnings.catch_warnings(), patch.multiple(code_generator, **_QUICKER):
        warnings.simplefilter("ignore", DeprecationWarning)
        warnings.simplefilter("ignore", PendingDeprecationWarning)
        yield


def _signature(function: Any, **options: Any) -> inspect.Signature:
    """A bound method would keep its object alive in the cache."""
    return (_known_signature if inspect.isfunction(function) else inspect.signature)(function, **options)


_known_signature = lru_cache(maxsize=1024)(inspect.signature)
_QUICKER: dict[str, Any] = {
    "inspect": SimpleNamespace(**vars(inspect) | {"signature": _signature}),
    "warnings": SimpleNamespace(**vars(warnings) | {"catch_warnings": nullcontext, "simplefilter": lambda *_: None}),
}


def _parsed(source: Any, text: str, types: list[list[str]]) -> dict[str, Operation]:
    try:
        return ttir.parse(text, filter(None, types))
    except (LookupError, ValueError, StopIteration) as error:
        raise NotInterpretable(f"the interpreter cannot read the TTIR of {source.name}: {error!r}") from error


def _flatten(name: str, kind: Any, value: Any, state: State) -> Iterator[Value]:
    """The values that TTIR takes for one argument."""
    if isinstance(kind, tuple):
        for index, (item_kind, item) in enumerate(zip(kind, value, strict=True)):
            yield from _flatten(f"{name}[{index}]", item_kind, item, state)
    elif kind.startswith("*"):
        yield _pointer(name, value, state.memory)
    elif kind.startswith("tensordesc"):
        base = _pointer(name, value.base, state.memory)
        yield Descriptor(base, list(value.shape), list(value.strides), value.padding == "nan")
        yield from map(np.int32, value.shape)
        yield from map(np.int64, value.strides)
    elif kind != "constexpr":
        element = _SCALARS.get(kind, f"i{kind[1:]}")
        yield numbers.rounding(element, state.options.precision)(np.asarray(value))[()]


def _pointer(name: str, value: Any, memory: Memory) -> Value:
    for tensor in tensors_of(value):
        shift = value.data_ptr() - tensor.data_ptr() if value is not tensor and hasattr(value, "data_ptr") else 0
        return memory.add(name, tensor) + shift
    return np.int64(value.data_ptr() if hasattr(value, "data_ptr") else value or 0)
