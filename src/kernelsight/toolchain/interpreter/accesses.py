"""Loads, stores and atomics, through pointers or tensor descriptors."""

from collections.abc import Callable
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

import numpy as np

from kernelsight.toolchain.interpreter import numbers
from kernelsight.toolchain.interpreter.errors import KernelFault, OutOfBounds
from kernelsight.toolchain.interpreter.events import Access, AccessKind, Observer
from kernelsight.toolchain.interpreter.memory import Located, Memory
from kernelsight.toolchain.interpreter.numbers import Function, Value, unsigned, untagged, whole
from kernelsight.toolchain.interpreter.options import Options
from kernelsight.toolchain.triton.mlir import Operation, parse_type

ATOMICS: dict[str, Function] = {
    "add": np.add,
    "fadd": np.add,
    "and": np.bitwise_and,
    "or": np.bitwise_or,
    "xor": np.bitwise_xor,
    "max": np.fmax,
    "min": np.fmin,
    "umax": lambda old, new: np.where(unsigned(old) > unsigned(new), old, new),
    "umin": lambda old, new: np.where(unsigned(old) < unsigned(new), old, new),
    "exch": lambda old, new: new,
    "cas": lambda old, expected, new: np.where(unsigned(old) == unsigned(expected), new, old),
}


@dataclass
class State:
    """One launch, as it runs."""

    options: Options
    grid: tuple[int, int, int]
    listeners: list[Observer]
    memory: Memory = field(default_factory=Memory)
    program: tuple[int, int, int] = (0, 0, 0)
    wrappers: list[Callable[[Operation, Function], Function]] = field(default_factory=list)
    """Each may put another function in the place of an operation's. Control flow is not offered."""
    unreported: set[int] = field(default_factory=set)
    """The ids of loads that listeners hear of only when they leave their storage."""
    shortcut: Callable[[], bool] | None = None
    """Is tried first, and says whether it has run the whole launch."""
    deadline: float | None = None
    """The `time.thread_time()` after which the launch is given up."""
    next_look: float = 0.0
    """The `time.monotonic()` before which the deadline cannot have passed."""
    hoist: bool = False
    """Values that are the same in every program may be computed once, although there are wrappers."""


@dataclass(frozen=True)
class Descriptor:
    base: Value
    shape: list[int]
    strides: list[int]
    pads_with_nan: bool


class _MemoryOperation:
    """One operation that touches memory."""

    def __init__(self, op: Operation, state: State, element: str, shape: tuple[int, ...]) -> None:
        self.op, self.state, self.element, self.shape = op, state, element, shape
        self.dtype = numbers.stored(element)
        self.precision = state.options.precision
        self.poison = numbers.poison(element, self.precision)
        self.undefined = self.poison if state.options.poison else self.poison.dtype.type(0)
        self.operation = op.keyword if op.name.endswith(("rmw", "reduce")) else op.name[3:].removeprefix("atomic_")
        self.stray = self.poison if state.options.poison_strays else self.poison.dtype.type(0)
        self.reported = id(op) not in state.unreported

    def load(self, pointers: Value, mask: Value = None, other: Value = None) -> Value:
        mask, parts, count = self._reach("load", pointers, mask, None, other)
        if len(parts) == 1 and parts[0][3].size == count:
            tag, view, _, index = parts[0]
            self.state.memory.read.add(tag)
            loaded = numbers.decode(self.element, view.take(index), self.precision)
        else:
            loaded = np.full(count, self.stray)
            for tag, view, lanes, index in parts:
                self.state.memory.read.add(tag)
                loaded[lanes] = numbers.decode(self.element, view.take(index))
        return self._block(loaded, mask, self.undefined if other is None else other)

    def store(self, pointers: Value, values: Value, mask: Value = None) -> None:
        mask, parts, _ = self._reach("store", pointers, mask, values, None)
        raw = numbers.encode(self.element, self._active(values, mask))
        for tag, view, lanes, index in parts:
            self.state.memory.written.add(tag)
            self.state.memory.changes += 1
            view[index] = raw[lanes]

    def atomic(self, update: Function, pointers: Value, operands: list[Value], mask: Value = None) -> Value:
        mask, parts, count = self._reach("atomic", pointers, mask, operands[-1], None)
        memory, before = self.state.memory, np.full(count, self.stray)
        for tag, view, lanes, index in parts:
            memory.read.add(tag)
            memory.written.add(tag)
            given, old = [self._active(operand, mask)[lanes] for operand in operands], before[lanes].copy()
            for turn in _turns(index):
                raw = view[index[turn]]
                old[turn] = numbers.decode(self.element, raw)
                new = numbers.encode(self.element, update(old[turn], *(operand[turn] for operand in given)))
                if new.tobytes() != raw.tobytes():
                    memory.changes += 1
                view[index[turn]] = new
            before[lanes] = old
        return self._block(before, mask, self.undefined)

    @cached_property
    def _every_lane(self) -> Value:
        return np.ones(self.shape or (1,), bool)

    def _active(self, block: Value, mask: Value) -> Value:
        return whole(block, self.shape).reshape(-1) if mask is None else whole(block, self.shape)[mask]

    def _block(self, active: Value, mask: Value, other: Value) -> Value:
        if mask is None:
            return active.reshape(self.shape)[()]
        block = np.empty(self.shape, active.dtype)
        block[...] = other
        block[mask] = active
        return block[()]

    def _reach(
        self, kind: AccessKind, pointers: Value, mask: Value, values: Value, other: Value
    ) -> tuple[Value, list[tuple[int, Value, Value, Value]], int]:
        """Reports an access and checks it. Gives its mask unless that is full, where it leads, and its lanes' count."""
        state, size = self.state, self.dtype.itemsize
        mask = None if mask is None or np.count_nonzero(mask) == mask.size else whole(mask, self.shape)
        pointers = whole(pointers, self.shape)
        active = pointers.reshape(-1) if mask is None else pointers[mask]
        parts, lost = state.memory.locate(active, size)
        if state.listeners and (self.reported or lost.size):
            self._report(kind, pointers, mask, values, other, (parts, lost))
        if lost.size and state.options.check_bounds:
            raise OutOfBounds(self._stray(kind, lost), self.op.file, self.op.line)
        if kind != "load" and state.memory.read_only:
            return mask, [], active.size
        located, shift = [], size.bit_length() - 1
        for buffer, lanes, offsets in parts:
            if np.bitwise_or.reduce(offsets) % size:
                raise KernelFault(f"this {kind} is not aligned to its {size} bytes", self.op.file, self.op.line)
            located.append((buffer.tag, buffer.view(self.dtype), lanes, offsets >> shift))
        return mask, located, active.size

    def _stray(self, kind: AccessKind, lost: Value) -> str:
        pointer, size = int(lost[0]), self.dtype.itemsize
        opening = f"out-of-bounds {kind} in program {self.state.program}, on {lost.size} of its lanes"
        buffer = self.state.memory.source(pointer)
        if buffer is None:
            return f"{opening}: no tensor holds address {untagged(pointer):#x}"
        element, first, end = ((address - buffer.first) // size for address in (pointer, buffer.start, buffer.end))
        extent = f"whose storage runs from {first} to {end - 1}" if end > first else "which is empty"
        return f"{opening}: element {element} of `{buffer.name}`, {extent}"

    def _report(self, kind: AccessKind, pointers: Value, mask: Value, values: Value, other: Value, at: Located) -> None:
        shape = self.shape or (1,)
        buffer = self.state.memory.source(int(pointers.flat[0]))
        access = Access(
            kind=kind,
            mask=self._every_lane if mask is None else whole(mask, shape),
            itemsize=self.dtype.itemsize,
            program=self.state.program,
            file=self.op.file,
            line=self.op.line,
            argument=buffer.name if buffer else None,
            values=None if values is None else whole(values, shape),
            other=None if other is None else whole(other, shape),
            operation=self.operation,
            pointers=whole(pointers, shape),
            located=at,
        )
        for listener in self.state.listeners:
            listener.access(access)


def _turns(index: Value) -> list[Value]:
    """Groups lanes so that no two in a group share an address."""
    if index.size == 1 or (index[1:] > index[:-1]).all():
        return [slice(None)]
    order = np.argsort(index, kind="stable")
    ranks = np.arange(index.size) - np.searchsorted(index[order], index[order])
    return np.split(order[np.argsort(ranks, kind="stable")], np.cumsum(np.bincount(ranks))[:-1])


def build(op: Operation, state: State) -> Function | None:
    if op.name == "tt.make_tensor_descriptor":
        return lambda base, *sizes: _descriptor(op, base, [int(size) for size in sizes])
    if op.name.startswith("tt.descriptor_"):
        return _through_descriptor(op, state)
    if op.name not in ("tt.load", "tt.store", "tt.atomic_rmw", "tt.atomic_cas"):
        return None
    site = _MemoryOperation(op, state, op.operand_types[0].pointee, op.operand_types[0].shape)
    if op.name == "tt.atomic_rmw":
        return lambda pointers, values, mask=None: site.atomic(ATOMICS[site.operation], pointers, [values], mask)
    if op.name == "tt.atomic_cas":
        return lambda pointers, *operands: site.atomic(ATOMICS["cas"], pointers, list(operands))
    return site.load if op.name == "tt.load" else site.store


def _block_of(descriptor_type: str) -> tuple[tuple[int, ...], str, bool]:
    """Its shape and element, and whether that is unsigned: descriptors are the one place where TTIR says."""
    inside = descriptor_type.removeprefix("!tt.tensordesc<").removesuffix(">")
    block = parse_type(inside if inside.startswith("tensor<") else f"tensor<{inside}>")  # as of Triton 3.8, it is bare
    return block.shape, block.element.lstrip("su"), block.element.startswith("u")


def _descriptor(op: Operation, base: Value, sizes: list[int]) -> Descriptor:
    shape, strides = sizes[: len(sizes) // 2], sizes[len(sizes) // 2 :]
    size = numbers.stored(_block_of(op.type.element)[1]).itemsize
    if base % 16 or any(stride * size % 16 for stride in strides[:-1]):
        raise KernelFault("a tensor descriptor's base and strides must be multiples of 16 bytes", op.file, op.line)
    return Descriptor(base, shape, strides, op.attribute("padding") == "2")


def _through_descriptor(op: Operation, state: State) -> Function:
    block, element, is_unsigned = _block_of(op.operand_types[0].element)
    by_rows = op.name.endswith(("gather", "scatter"))
    if by_rows:
        block = (op.operand_types[1].shape[0], block[1])
    site = _MemoryOperation(op, state, element, block)
    lanes = np.ogrid[tuple(slice(length) for length in block)]
    size = site.dtype.itemsize

    def run(descriptor: Descriptor, *operands: Value) -> Any:
        if int(operands[len(block) - 1]) * size % 16:
            raise KernelFault("a descriptor's last offset must be a multiple of 16 bytes", op.file, op.line)
        pointers, mask = descriptor.base, np.True_
        for axis, (length, stride) in enumerate(zip(descriptor.shape, descriptor.strides, strict=True)):
            at = operands[0].astype(np.int64)[:, None] if by_rows and axis == 0 else lanes[axis] + operands[axis]
            pointers, mask = pointers + at * (stride * size), mask & ((at >= 0) & (at < length))
        if op.results:
            other = site.poison.dtype.type(np.nan if descriptor.pads_with_nan else 0)
            return site.load(pointers, mask, other).reshape(op.type.shape)
        values = whole(operands[-1], op.operand_types[-1].shape).reshape(block)
        if op.name != "tt.descriptor_reduce":
            return site.store(pointers, values, mask)
        prefix = "u" if is_unsigned and site.operation in ("min", "max") else ""
        return site.atomic(ATOMICS[prefix + site.operation], pointers, [values], mask)

    return run
