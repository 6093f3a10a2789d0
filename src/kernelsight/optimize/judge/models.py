"""What the workers do with a model and with tensors."""

import re
import sys
import zlib
from collections.abc import Mapping
from contextlib import ExitStack
from typing import Any

import numpy as np
import torch

from kernelsight.optimize.judge.fp32_fallback import Fp32Fallback
from kernelsight.optimize.judge.messages import BUFFER, ParameterInfo
from kernelsight.problem.compare import chunks, leaves
from kernelsight.problem.device import Device
from kernelsight.toolchain import interpreter
from kernelsight.toolchain.triton.release import LAUNCH_HOOKS, require_triton

Outputs = dict[str, torch.Tensor]
Answer = Mapping[str, torch.Tensor]
"""Outputs that are to be graded. Each look-up may make a copy."""
SAMPLE = 2**16
_COLUMNS = 8191
_process_contexts = ExitStack()


def prepare_process(device: Device, source: bytes, *, half_precision: bool) -> None:
    """On a CPU, a file that asks for a GPU is told of one, so that its kernel runs and not its fallback."""
    torch.set_grad_enabled(False)
    torch.serialization.set_crc32_options(False)
    if device.is_cpu and (half_precision or re.search(rb"float16|half", source)):
        _process_contexts.enter_context(Fp32Fallback())
    if device.is_cpu and "triton" in sys.modules:
        interpreter.install()
        if re.search(rb"cuda|driver\.active", source):
            _process_contexts.enter_context(interpreter.pretend_cuda())
    elif "triton" in sys.modules or re.search(rb"^(import|from) triton\b", source, re.MULTILINE):
        require_triton(LAUNCH_HOOKS)


def seed_all(seed: int) -> None:
    # torch.manual_seed formats a traceback for each kind of device that is not in use.
    torch.default_generator.manual_seed(seed)
    for backend in (torch.cuda, torch.xpu):
        if backend.is_initialized():
            backend.manual_seed_all(seed)
    np.random.seed(seed % 2**32)


class Modes:
    """A model may be built with some parts in eval mode, such as a frozen norm, which `train()` would undo."""

    def __init__(self, model: torch.nn.Module) -> None:
        self._model, self._built = model, {part: part.training for part in model.modules()}

    def set(self, training: bool) -> None:
        as_built = training == self._built[self._model]
        wanted = self._built if as_built else dict.fromkeys(self._built, training)
        for part, its in wanted.items():  # Parents come first.
            if part.training != its:
                part.train(its)


def state_of(model: torch.nn.Module) -> dict[str, torch.Tensor]:
    state = {**dict(model.named_parameters()), **dict(model.named_buffers())}
    return {name: tensor.detach() for name, tensor in state.items() if not torch.nn.parameter.is_lazy(tensor)}


def parameters_of(model: torch.nn.Module) -> list[ParameterInfo]:
    learned = dict(model.named_parameters())

    def parameter(name: str, tensor: torch.Tensor) -> ParameterInfo:
        shape, matrix = tuple(tensor.shape), tensor.squeeze()
        if is_constant(tensor):
            return ParameterInfo(
                name, shape, None, tensor.flatten()[0].item() if tensor.numel() else None, name in learned
            )
        # A matrix shares its diagonal with its transpose.
        first = matrix.diagonal() if matrix.dim() == 2 else tensor.flatten()
        return ParameterInfo(name, shape, checksum(first[:64]), None, name in learned)

    return [parameter(name, tensor) for name, tensor in state_of(model).items()]


def randomise(model: torch.nn.Module, matched: list[str], *, signed: bool) -> None:
    """In place. A buffer with a pattern, such as a mask or a table of angles, is part of the problem and stays."""
    parameters = dict(model.named_parameters())
    for name, tensor in state_of(model).items():
        learned = name in parameters or name.endswith(("running_mean", "running_var"))
        if not tensor.is_floating_point() or not (learned or (name in matched and is_constant(tensor))):
            continue
        has_signs = signed and not name.endswith("var")
        has_values = any(bool(part.float().any()) for part in chunks(tensor))
        for part in chunks(tensor):
            noise = torch.rand(part.shape, device=part.device)
            values = noise.add_(0.5).mul_(part) if has_values else noise.sub_(0.5 if has_signs else 0.0)
            if has_signs and name in parameters and tensor.numel() > 1:
                values.mul_(torch.empty_like(values).bernoulli_(0.75).mul_(2).sub_(1))
            part.copy_(values)


def is_constant(tensor: torch.Tensor) -> bool:
    return all(bool((part == tensor[(0,) * tensor.dim()]).all()) for part in chunks(tensor))


def checksum(tensor: torch.Tensor, start: int = 0) -> int:
    for part in [tensor] if tensor.is_contiguous() and not tensor.storage_offset() else chunks(tensor):
        start = _checksum(part, start)
    return start


def _checksum(tensor: torch.Tensor, start: int) -> int:
    flat = tensor.flatten()
    is_dense = flat.stride() == (1,) and not flat.storage_offset()
    raw = (flat if is_dense else flat.clone(memory_format=torch.contiguous_format)).view(torch.uint8)
    # Summing columns of words first, where they lie, spares the CRC nearly all of a large output.
    whole = len(raw) - len(raw) % (8 * _COLUMNS)
    if whole:
        start = zlib.crc32(raw[:whole].view(torch.int64).view(-1, _COLUMNS).sum(0).cpu().numpy(), start)
    return zlib.crc32(raw[whole:].cpu().numpy(), start)


def outputs_of(result: Any, *, attached: bool = False) -> Outputs:
    """Numbers become tensors. Whatever else is no tensor is left out."""
    found = {
        name: torch.tensor(leaf) if type(leaf) in (bool, int, float) else leaf for name, leaf in leaves(result).items()
    }
    tensors = {name: leaf for name, leaf in found.items() if isinstance(leaf, torch.Tensor)}
    return (
        tensors
        if attached
        else {name: tensor.detach().resolve_conj().resolve_neg() for name, tensor in tensors.items()}
    )


def named_buffers(buffers: Outputs) -> Outputs:
    """As they travel beside the outputs. A counter of batches is left out: only a norm with no momentum reads it."""
    return {BUFFER + name: tensor.clone() for name, tensor in buffers.items() if tensor.is_floating_point()}


def sampled(outputs: Outputs, seed: int | None) -> Outputs:
    """The same places in either worker, or all of them without a seed."""

    def sample(tensor: torch.Tensor) -> torch.Tensor:
        if seed is None or tensor.numel() <= SAMPLE:
            # A view of a larger tensor would take all of that with it.
            return tensor.clone() if tensor.untyped_storage().nbytes() > tensor.nbytes else tensor
        places = torch.randint(tensor.numel(), (SAMPLE,), generator=torch.Generator().manual_seed(seed))
        indices = np.unravel_index(places.numpy(), tensor.shape)
        return tensor[tuple(torch.from_numpy(index).to(tensor.device) for index in indices)]

    return {name: sample(tensor) for name, tensor in outputs.items()}
