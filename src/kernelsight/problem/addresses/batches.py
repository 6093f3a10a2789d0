"""Walks a kernel's TTIR for a batch of programs at once, and reports each access. Loaded values are unknown.

The interpreter's own `batches` computes every lane from real memory. This has no memory to read, and billions of lanes,
so it keeps integers as bounds and sums of parts, and passes over all else.
"""

import re
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import cache
from typing import Any

import numpy as np

from kernelsight.problem.addresses import integers
from kernelsight.problem.addresses.integers import Integers, uniform
from kernelsight.toolchain.interpreter import accesses, elementwise, grids, numbers
from kernelsight.toolchain.interpreter.numbers import Function, Value
from kernelsight.toolchain.triton.mlir import Block, Operation

LANES = 2**22
"""In a batch, should an address have to be computed in every one."""
MOST_TURNS = 2**20
_POINTER_ACCESSES = {"tt.load": 1, "tt.store": 2, "tt.atomic_rmw": 2, "tt.atomic_cas": 3}
"""With the place of the mask among the operands."""
_DESCRIPTOR_ACCESSES = ("tt.descriptor_load", "tt.descriptor_store", "tt.descriptor_reduce")


class Unfollowable(Exception):
    """The addresses cannot be known without running the kernel. That says nothing against it."""

    def __init__(self, reason: str, op: Operation | None = None) -> None:
        super().__init__(reason)
        self.file: str | None = op.file if op else None
        self.line: int | None = op.line if op else None


@dataclass(frozen=True)
class BatchAccess:
    op: Operation
    pointers: Integers
    mask: Integers | None
    """None if it depends on loaded values."""
    active: Value
    """By program: whether it comes here."""
    size: int
    first_program: int

    @property
    def reads(self) -> bool:
        return not self.op.name.endswith("store")

    @property
    def writes(self) -> bool:
        return not self.op.name.endswith("load")


@dataclass(frozen=True)
class _Descriptor:
    base: Integers
    shape: list[Integers]
    strides: list[Integers]


def walk(functions: dict[str, Operation], arguments: list[Any], grid: tuple[int, ...]) -> Iterator[BatchAccess]:
    """The arguments are the interpreter's."""
    kernel = next(iter(functions.values()))
    given = [_argument(value) for value in arguments]
    build = cache(lambda op: elementwise.build(op, "native"))
    for programs in grids.batches_of(grid, functions.values(), LANES):
        yield from _Batch(functions, grid, programs, build).region(
            kernel.regions[0], given, np.ones(len(programs), bool)
        )


def _argument(value: Any) -> Any:
    if isinstance(value, accesses.Descriptor):
        return _Descriptor(uniform(int(value.base)), [*map(uniform, value.shape)], [*map(uniform, value.strides)])
    return uniform(int(value)) if np.asarray(value).dtype.kind in "biu" else None


class _Batch:
    """Its methods are generators of accesses, which return their results. None stands for an unknown value."""

    def __init__(
        self,
        functions: dict[str, Operation],
        grid: tuple[int, ...],
        programs: Value,
        build: Callable[[Operation], Function | None],
    ) -> None:
        self.functions, self.grid, self.programs, self.build = functions, grid, programs, build
        self.scope: dict[str, Any] = {}

    def region(self, region: list[Block], values: list[Any], active: Value) -> Any:
        return self.block({block.label: block for block in region}, region[0], values, active)

    def block(self, blocks: dict[str, Block], block: Block, values: list[Any], active: Value) -> Any:
        self.scope.update(zip(block.arguments, values, strict=True))
        for op in block.operations:
            operands = [self.scope[name] for name in op.operands]
            if op.name in ("scf.yield", "tt.return", "scf.condition"):
                return operands
            if op.name in ("cf.br", "cf.cond_br"):
                return (yield from self.jump(op, blocks, operands, active))
            results = yield from self.operation(op, operands, active)
            self.scope.update(zip(op.results, results or [None] * len(op.results), strict=True))
        return []

    def operation(self, op: Operation, operands: list[Any], active: Value) -> Any:
        control = {"scf.for": self.for_loop, "scf.while": self.while_loop, "scf.if": self.branch, "tt.call": self.call}
        if op.name in control:
            return (yield from control[op.name](op, operands, active))
        if op.name in _POINTER_ACCESSES:
            masks = operands[_POINTER_ACCESSES[op.name] :] or [uniform(1, len(op.operand_types[0].shape))]
            size = numbers.stored(op.operand_types[0].pointee).itemsize
            yield BatchAccess(op, _known(operands[0], op), masks[0], active, size, int(self.programs[0]))
        elif op.name in _DESCRIPTOR_ACCESSES:
            yield self.through_descriptor(op, operands, active)
        elif _touches_memory(op):
            raise Unfollowable(f"{op.name} is not followed", op)
        elif len(op.results) == 1 and all(operand is not None for operand in operands):
            return [self.value(op, operands)]
        return None

    def value(self, op: Operation, operands: list[Any]) -> Any:
        if op.name == "tt.make_tensor_descriptor":
            half = len(operands) // 2
            return _Descriptor(operands[0], operands[1 : 1 + half], operands[1 + half :])
        if not re.fullmatch(r"i\d+|!tt\.ptr<.*", op.type.element) or op.name in ("tt.int_to_ptr", "tt.ptr_to_int"):
            return None
        shape = op.type.shape
        match op.name:
            case "tt.get_program_id":
                return integers.by_program(grids.program_ids(self.programs, self.grid, "xyz".index(op.keyword)))
            case "tt.get_num_programs":
                return uniform(self.grid["xyz".index(op.keyword)])
            case "tt.make_range":
                return integers.by_lane(np.arange(int(op.attribute("start")), int(op.attribute("end"))))
            case "tt.broadcast" | "tt.bitcast":
                return operands[0]
            case "tt.splat":
                return _splat(operands[0], len(shape))
            case "tt.expand_dims":
                axis = int(op.attribute("axis")) + 1
                return integers.rearranged(operands[0], lambda x: np.expand_dims(x, axis))
            case "tt.reshape":
                return integers.rearranged(operands[0], lambda x: x.reshape(-1, *shape), op.operand_types[0].shape)
            case "tt.trans":
                order = [int(axis) + 1 for axis in re.findall(r"array<i32: ([^>]*)>", op.text)[0].split(",")]
                return integers.rearranged(operands[0], lambda x: x.transpose(0, *order))
        function = self.build(op) if op.name.startswith(("arith.", "math.", "tt.addptr", "tt.mulhiui")) else None
        if function is None:
            return None
        if not operands:
            return integers.by_lane(function())
        # A select may have one condition for a whole block.
        return integers.computed(op, function, [_splat(each, len(shape)) for each in operands])

    def through_descriptor(self, op: Operation, operands: list[Any], active: Value) -> BatchAccess:
        block, element, _ = accesses._block_of(op.operand_types[0].element)
        descriptor, size, rank = _known(operands[0], op), numbers.stored(element).itemsize, len(block)
        pointers, mask = _splat(descriptor.base, rank), uniform(1, rank)
        for axis, lanes in enumerate(np.indices(block, sparse=True)):
            at = integers.added(_splat(_known(operands[1 + axis], op), rank), integers.by_lane(lanes))
            stride = _known(descriptor.strides[axis].constant, op)
            pointers = integers.added(pointers, integers.times(at, stride * size))
            mask = integers.both(mask, integers.within(at, _splat(descriptor.shape[axis], rank)))
        return BatchAccess(op, pointers, mask, active, size, int(self.programs[0]))

    def call(self, op: Operation, operands: list[Any], active: Value) -> Any:
        inner = _Batch(self.functions, self.grid, self.programs, self.build)
        return inner.region(self.functions[op.symbol].regions[0], operands, active)

    def jump(self, op: Operation, blocks: dict[str, Block], operands: list[Any], active: Value) -> Any:
        """Triton makes these for an early return."""
        taken = active if op.name == "cf.br" else active & (_known(operands[0], op).array() != 0)
        results = None
        for (label, passed), those in zip(op.successors, (taken, active & ~taken), strict=False):
            if those.any():
                given = yield from self.block(blocks, blocks[label], [self.scope[name] for name in passed], those)
                results = given if results is None else _joined(those, given, results)
        return results

    def branch(self, op: Operation, operands: list[Any], active: Value) -> Any:
        if operands[0] is None:
            return _skipped(op)
        taken = active & (operands[0].array() != 0)
        results = None
        for region, those in zip(op.regions, (taken, active & ~taken), strict=False):
            if region and those.any():
                given = yield from self.region(region, [], those)
                results = given if results is None else _joined(those, given, results)
        return results

    def for_loop(self, op: Operation, operands: list[Any], active: Value) -> Any:
        if any(limit is None for limit in operands[:3]):
            return _skipped(op)
        (index, stop, step), carried = (limit.array() for limit in operands[:3]), operands[3:]
        while (going := active & (index < stop)).any():
            if (going & (step <= 0)).any():
                raise Unfollowable("a loop does not advance", op)
            given = yield from self.region(op.regions[0], [integers.by_program(index), *carried], going)
            carried = given if (going == active).all() else _joined(going, given, carried)
            index = index + step
        return carried

    def while_loop(self, op: Operation, operands: list[Any], active: Value) -> Any:
        carried, results = operands, None
        for _ in range(MOST_TURNS):
            condition, *values = yield from self.region(op.regions[0], carried, active)
            if condition is None:
                return _skipped(op)
            results = values if results is None else _joined(active, values, results)
            active = active & (condition.array() != 0)
            if not active.any():
                return results
            carried = yield from self.region(op.regions[1], values, active)
        raise Unfollowable("a loop does not seem to end", op)


def _splat(value: Integers, rank: int) -> Integers:
    if value.lanes.ndim == rank:
        return value
    return integers.rearranged(value, lambda x: x.reshape((-1,) + (1,) * rank))


def _joined(condition: Value, ones: list[Any], others: list[Any]) -> list[Any]:
    def join(one: Any, other: Any) -> Any:
        if isinstance(one, Integers) and isinstance(other, Integers):
            return integers.chosen(condition, one, other)
        return one if one is other else None

    return [join(one, other) for one, other in zip(ones, others, strict=True)]


def _known(value: Any, op: Operation) -> Any:
    if value is None:
        raise Unfollowable("where it reads or writes depends on values that it computes from its data", op)
    return value


def _skipped(op: Operation) -> None:
    """Control flow that follows the data may be passed over only if it reaches no memory."""
    if any(inner.name == "tt.call" or _touches_memory(inner) for inner in op.inner()):
        _known(None, op)


def _touches_memory(op: Operation) -> bool:
    if op.name == "tt.elementwise_inline_asm":
        return any(kind.element.startswith("!tt.ptr") for kind in op.operand_types)
    return op.name in _POINTER_ACCESSES or op.name.startswith("tt.descriptor_")
