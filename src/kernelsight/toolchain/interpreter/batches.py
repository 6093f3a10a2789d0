"""Runs many programs of a grid at once, in lock step, which costs far less than one at a time.

Every value has one more axis in front, along which the programs lie. Its length is 1 where they all agree. Lock step is
an order that a GPU could choose, unless programs wait for each other, so `while` loops are refused, as are atomics
whose result is used.
"""

from collections.abc import Callable, Sequence
from typing import Any, Protocol

import numpy as np

from kernelsight.toolchain.interpreter import blocks, dots, elementwise, grids, numbers
from kernelsight.toolchain.interpreter.accesses import ATOMICS, State
from kernelsight.toolchain.interpreter.events import AccessKind
from kernelsight.toolchain.interpreter.memory import Buffer
from kernelsight.toolchain.interpreter.numbers import Function, Value, whole
from kernelsight.toolchain.interpreter.programs import TERMINATORS, check_time, operand_getter
from kernelsight.toolchain.triton.mlir import Block, Operation, Type

_LANES = 1 << 16
"""In the largest value of a batch, so that it stays in the cache."""
_PROGRAMS = "programs"
"""In a scope, their numbers, counted with axis 0 fastest."""
_NATIVE = ("f32", "f64", "i32", "i64")
"""The types in which NumPy can update memory as it is stored."""

Scope = dict[str, Value]
Region = Callable[[Scope, Sequence[Value]], Sequence[Value]]


class Unbatchable(Exception):
    """The launch must be run one program at a time, from the memory that it began with."""


class Listener(Protocol):
    """Either method may raise Unbatchable."""

    def access(
        self, buffer: Buffer, view: Value, index: Value, programs: Callable[[], Value], kind: AccessKind
    ) -> None:
        """Comes before the access. `programs` gives the number of each lane's."""

    def finished(self) -> None: ...


def run(
    functions: dict[str, Operation], arguments: list[Value], state: State, listener: Listener | None = None
) -> bool:
    """Whether it ran. Anything amiss, such as a stray access, is undone, and left for `programs.run` to explain."""
    kernel = next(iter(functions.values()))
    if not all(isinstance(value, np.generic) for value in arguments):
        return False
    builder = _Builder(kernel, state, listener)
    try:
        body = builder.region(kernel.regions[0])
        with np.errstate(all="ignore"):
            for programs in grids.batches_of(state.grid, [kernel], _LANES):
                check_time(state)
                body({_PROGRAMS: programs}, [value[None] for value in arguments])
        if listener:
            listener.finished()
    except Unbatchable:
        # Two arguments may share a storage, and the earliest copy is the one to keep.
        for view, before in reversed(builder.originals):
            view[...] = before
        state.memory.read.clear()
        state.memory.written.clear()
        return False
    return True


class _Subset(dict[str, Value]):
    """A scope as some of its programs see it."""

    def __init__(self, outer: Scope, rows: Value) -> None:
        self.outer, self.rows = outer, rows

    def __missing__(self, name: str) -> Value:
        self[name] = self.of(self.outer[name])
        return self[name]

    def of(self, value: Value) -> Value:
        return value if len(value) == 1 else value[self.rows]

    def merged(self, old: Sequence[Value], new: Sequence[Value], kinds: list[Type]) -> list[Value]:
        """`old`, with `new` in the place of these programs' values."""
        merged = []
        for theirs, ours, kind in zip(old, new, kinds, strict=True):
            merged.append(np.empty((len(self.rows), *kind.shape), ours.dtype))
            merged[-1][...] = theirs
            merged[-1][self.rows] = ours
        return merged


class _Builder:
    def __init__(self, kernel: Operation, state: State, listener: Listener | None) -> None:
        self.kernel, self.state, self.listener = kernel, state, listener
        self.constants: Scope = {}
        self.originals: list[tuple[Value, Value]] = []
        """Each storage that was written, and a copy from before."""

    def region(self, region: list[Block]) -> Region:
        built = {block.label: self.block(block) for block in region}

        def enter(label: str, scope: Scope, values: Sequence[Value]) -> Sequence[Value]:
            names, steps, terminator = built[label]
            scope.update(zip(names, values, strict=True))
            for function, operands, result, results in steps:
                if result is not None:
                    scope[result] = function(*operands(scope))
                else:
                    scope.update(zip(results, function(scope, *operands(scope)), strict=True))
            values = [scope[name] for name in terminator.operands] if terminator else []
            if terminator is None or not terminator.name.startswith("cf."):
                return values
            # Only an early `return` makes a branch here, so each side runs to the kernel's end.
            taken = np.ones(1, bool) if terminator.name == "cf.br" else values[0]
            for (target, passed), rows in zip(terminator.successors, (taken, ~taken), strict=False):
                if rows.any():
                    inner = scope if rows.all() else _Subset(scope, rows)
                    enter(target, inner, [inner[name] for name in passed])
            return []

        return lambda scope, values: enter(region[0].label, scope, values)

    def block(self, block: Block) -> tuple[list[str], list[Any], Operation | None]:
        operations, outer = list(block.operations), self.constants
        terminator = operations.pop() if operations and operations[-1].name.endswith(TERMINATORS) else None
        self.constants, steps = dict(outer), []
        for op in operations:
            function = self.scoped(op)
            result = None if function else op.results[0] if op.results else ""
            steps.append((function or self.plain(op), operand_getter(op.operands), result, op.results))
        self.constants = outer
        return block.arguments, steps, terminator

    def scoped(self, op: Operation) -> Function | None:
        """For an operation that needs the scope, or may have several results."""
        match op.name:
            case "scf.for":
                return self.for_loop(op)
            case "scf.if":
                return self.branch(op)
            case "tt.store":
                return self.store(op)
            case "tt.load":
                return self.load(op)
            case "tt.atomic_rmw":
                return self.atomic(op)
            case "tt.get_program_id":
                axis, grid = "xyz".index(op.keyword), self.state.grid
                return lambda scope: [_agreed(grids.program_ids(scope[_PROGRAMS], grid, axis).astype(np.int32))]
            case "tt.split":
                return lambda scope, x: (x[..., 0], x[..., -1])
            case "tt.reduce" | "tt.scan":
                over_lanes = (blocks.reduce if op.name == "tt.reduce" else blocks.scan)(op, self.combining(op), 1)
                if len(op.results) == 1:
                    return lambda scope, x: [over_lanes(x)]
                return lambda scope, *values: over_lanes(*np.broadcast_arrays(*values))
        return None

    def plain(self, op: Operation) -> Function:
        options = self.state.options
        match op.name:
            case "tt.get_num_programs":
                return lambda: np.array([self.state.grid["xyz".index(op.keyword)]], np.int32)
            case "tt.dot":
                return dots.dot(op, options)
            case "tt.assert" | "llvm.intr.assume":
                return _require
            case "gpu.barrier" | "ttg.barrier" | "ttg.local_barrier":
                return lambda: None
            case "arith.select" if op.type.shape and not op.operand_types[0].shape:
                new_axes = (..., *(None,) * len(op.type.shape))
                return lambda condition, a, b: np.where(condition[new_axes], a, b)
        function = elementwise.build(op, options.precision) or blocks.build(op, 1)
        if function is None or len(op.results) != 1 or op.name in ("tt.cat", "tt.histogram"):
            raise Unbatchable
        if op.operands:
            return function
        constant = self.constants[op.results[0]] = np.asarray(function())[None]
        return lambda: constant

    def combining(self, op: Operation) -> Function:
        """The scalar function inside `op`. The lanes' axis comes first there, so it may use only constants."""
        (block,), constants = op.regions[0], dict(self.constants)
        visible = {*block.arguments, *constants, *(name for inner in block.operations for name in inner.results)}
        for inner in block.operations[:-1]:
            if not elementwise.build(inner, self.state.options.precision) or not visible.issuperset(inner.operands):
                raise Unbatchable
        region = self.region([block])
        used = {name: constants[name] for inner in block.operations for name in inner.operands if name in constants}
        return lambda *values: region(dict(used), values)

    def branch(self, op: Operation) -> Function:
        then, otherwise = (self.region(region) for region in [*op.regions, [Block()]][:2])

        def run(scope: Scope, condition: Value) -> Sequence[Value]:
            if condition.all() or not condition.any():
                return (then if condition[0] else otherwise)(scope, ())
            yes, no = _Subset(scope, condition), _Subset(scope, ~condition)
            some = yes.merged([0] * len(op.results), then(yes, ()), op.result_types)
            return no.merged(some, otherwise(no, ()), op.result_types)

        return run

    def for_loop(self, op: Operation) -> Function:
        body = self.region(op.regions[0])

        def run(scope: Scope, start: Value, stop: Value, step: Value, *carried: Value) -> Sequence[Value]:
            _require(step > 0)
            trips = -((start.astype(np.int64) - stop) // step)
            index, values, least = start, carried, int(trips.min())
            for trip in range(int(trips.max())):
                check_time(self.state)
                if trip < least:
                    values = tuple(body(scope, [index, *values]))
                else:
                    some = _Subset(scope, trips > trip)
                    values = tuple(
                        some.merged(values, body(some, list(map(some.of, (index, *values)))), op.result_types)
                    )
                index = index + step
            return values

        return run

    def load(self, op: Operation) -> Function:
        element, shape, options = op.operand_types[0].pointee, op.operand_types[0].shape, self.state.options
        dtype = numbers.held(element, options.precision)
        undefined = numbers.poison(element, options.precision) if options.poison else 0

        def run(scope: Scope, pointers: Value, mask: Value = None, other: Value = undefined) -> list[Value]:
            rows = max(len(pointers), 1 if mask is None else len(mask), np.shape(other)[0] if np.ndim(other) else 1)
            block = (rows, *shape)
            view, index, mask = self.reach(scope, element, block, pointers, mask, "load")
            loaded = numbers.decode(element, view.take(index), options.precision)
            if mask is None:
                return [loaded.reshape(block)]
            padded = np.empty(block, dtype)
            padded[...] = other
            padded[mask] = loaded
            return [padded]

        return run

    def store(self, op: Operation) -> Function:
        element, shape = op.operand_types[0].pointee, op.operand_types[0].shape

        def run(scope: Scope, pointers: Value, values: Value, mask: Value = None) -> list[Value]:
            block = (len(scope[_PROGRAMS]), *shape)
            view, index, mask = self.reach(scope, element, block, pointers, mask, "store")
            raw = numbers.encode(element, _active(values, block, mask))
            view[index] = raw
            # Lanes that share an address must agree.
            if not (index[1:] > index[:-1]).all():
                _require(numbers.unsigned(view.take(index)) == numbers.unsigned(raw))
            return []

        return run

    def atomic(self, op: Operation) -> Function:
        element, shape = op.operand_types[0].pointee, op.operand_types[0].shape
        update, is_used = ATOMICS[op.keyword], any(op.results[0] in one.operands for one in self.kernel.inner())
        if is_used or element not in _NATIVE or not isinstance(update, np.ufunc):
            raise Unbatchable

        def run(scope: Scope, pointers: Value, values: Value, mask: Value = None) -> list[Value]:
            block = (len(scope[_PROGRAMS]), *shape)
            view, index, mask = self.reach(scope, element, block, pointers, mask, "atomic")
            update.at(view, index, numbers.encode(element, _active(values, block, mask)))
            return [None]

        return run

    def reach(
        self, scope: Scope, element: str, block: tuple[int, ...], pointers: Value, mask: Value, kind: AccessKind
    ) -> tuple[Value, Value, Value]:
        """The storage that an access is in, where its active lanes are in that, and its mask unless that is full."""
        memory, dtype = self.state.memory, numbers.stored(element)
        mask = None if mask is None or np.count_nonzero(mask) == mask.size else whole(mask, block)
        active = _active(pointers, block, mask)
        if not active.size:
            return np.empty(0, dtype), active, mask
        buffer = memory.source(int(active[0]))
        if buffer is None:
            raise Unbatchable
        # As unsigned numbers, offsets before the storage are past its end too.
        offsets = active - buffer.start
        if int(numbers.unsigned(offsets).max()) + dtype.itemsize > buffer.end - buffer.start:
            raise Unbatchable
        if np.bitwise_or.reduce(offsets) % dtype.itemsize:
            raise Unbatchable
        offsets >>= dtype.itemsize.bit_length() - 1

        def programs() -> Value:
            """-1 where all of them make the same access."""
            rows = scope[_PROGRAMS]
            return _active(rows.reshape(-1, *(1,) * len(block[1:])), block, mask) if len(rows) == block[0] else -1

        view = buffer.view(dtype)
        if self.listener:
            self.listener.access(buffer, view, offsets, programs, kind)
        if kind != "store":
            memory.read.add(buffer.tag)
        if kind != "load" and buffer.tag not in memory.written:
            memory.written.add(buffer.tag)
            self.originals.append((view, view.copy()))
        return view, offsets, mask


def _active(value: Value, block: tuple[int, ...], mask: Value) -> Value:
    return whole(value, block).reshape(-1) if mask is None else whole(value, block)[mask]


def _agreed(value: Value) -> Value:
    return value[:1] if (value == value[0]).all() else value


def _require(holds: Value) -> None:
    if not holds.all():
        raise Unbatchable
