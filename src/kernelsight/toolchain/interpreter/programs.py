"""Runs the programs of a grid: control flow, and whose turn it is.

Each program is a generator. It runs to its end unless a `while` loop makes it wait, so locks and grid-wide barriers
work, and a wait that nothing will end is reported.
"""

import math
import random
import time
from collections.abc import Callable, Generator, Iterable, Sequence
from operator import itemgetter
from typing import NamedTuple

import numpy as np

from kernelsight.toolchain.interpreter import accesses, blocks, dots, elementwise
from kernelsight.toolchain.interpreter.accesses import State
from kernelsight.toolchain.interpreter.errors import Deadlock, KernelFault, NotInterpretable
from kernelsight.toolchain.interpreter.numbers import Function, Value
from kernelsight.toolchain.interpreter.options import Options
from kernelsight.toolchain.triton.mlir import Block, Operation, unquote

_TURN = 1000
"""Iterations of a `while` loop after which the other programs get a turn, even if it seems to be getting on."""
TERMINATORS = ("yield", "return", "scf.condition", "cf.br", "cf.cond_br")
_RESHAPES = ("tt.make_range", "tt.splat", "tt.broadcast", "tt.expand_dims", "tt.addptr", "tt.reshape", "tt.trans")
_OVER_LANES: dict[str, Callable[[Operation, Function], Function]] = {
    "tt.reduce": blocks.reduce,
    "tt.scan": blocks.scan,
    "tt.map_elementwise": blocks.map_elementwise,
}

Scope = dict[str, Value]
Running = Generator[Operation | None, None, list[Value]]
"""Yields the loop that it is stuck in, or None if it is only taking turns."""
Region = Callable[[Scope, Sequence[Value]], Running]


class _Step(NamedTuple):
    function: Function
    operands: Callable[[Scope], Sequence[Value]]
    result: str | None
    """None where the function takes the scope as well, and is a generator."""
    results: list[str]


class _Block(NamedTuple):
    arguments: list[str]
    constants: Scope
    steps: list[_Step]
    terminator: Operation | None
    yielded: Callable[[Scope], Sequence[Value]]


def operand_getter(names: list[str]) -> Callable[[Scope], Sequence[Value]]:
    if len(names) == 1:
        name = names[0]
        return lambda scope: (scope[name],)
    return itemgetter(*names) if names else lambda scope: ()


def run(functions: dict[str, Operation], arguments: list[Value], state: State) -> None:
    if state.shortcut and state.shortcut():
        return
    with np.errstate(all="ignore"):
        body = next(iter(functions.values())).regions[0]
        builder = _ClosureBuilder(functions, state, dict(zip(body[0].arguments, arguments, strict=True)))
        kernel = builder.region(body)
        width, height, _ = state.grid
        waiting: Iterable[tuple[tuple[int, int, int], Running]] = (
            ((index % width, index // width % height, index // (width * height)), kernel({}, arguments))
            for index in _order(math.prod(state.grid), state.options)
        )
        idle_rounds = 0
        while waiting:
            changes, unfinished, loops = state.memory.changes, [], []
            for program_id, program in waiting:
                state.program = program_id
                check_time(state)
                for loop in program:
                    unfinished.append((program_id, program))
                    loops.append(loop)
                    break
            idle_rounds = idle_rounds + 1 if changes == state.memory.changes and all(loops) else 0
            if idle_rounds > 1 and loops and loops[0]:
                reason = f"program {unfinished[0][0]} never leaves this loop: nothing changes what it waits for"
                raise Deadlock(reason, loops[0].file, loops[0].line)
            waiting = unfinished


def check_time(state: State) -> None:
    # The thread's own time takes a system call to read, and never runs ahead of the clock.
    if state.deadline is None or time.monotonic() < state.next_look:
        return
    left = state.deadline - time.thread_time()
    state.next_look = time.monotonic() + left
    if left < 0:
        raise NotInterpretable(f"its grid of {math.prod(state.grid):,} programs did not finish within the time limit")


def _order(count: int, options: Options) -> Sequence[int]:
    chosen: Sequence[int] = range(count)
    if options.programs is not None:
        chosen = sorted({index % count for index in options.programs if -count <= index < count})
    if options.order == "shuffled":
        return random.Random(options.seed).sample(chosen, len(chosen))
    return chosen[::-1] if options.order == "reversed" else chosen


def _is_pure(op: Operation) -> bool:
    return op.name.startswith(("arith.", "math.")) or op.name in _RESHAPES


def _finish(running: Running) -> list[Value]:
    try:
        while (loop := next(running)) is None:
            pass
    except StopIteration as stop:
        return list(stop.value)
    raise Deadlock("this loop never ends", loop.file, loop.line)


class _ClosureBuilder:
    """Turns operations into closures, once for a launch."""

    def __init__(self, functions: dict[str, Operation], state: State, known: Scope) -> None:
        self.functions, self.state = functions, state
        self.known = known
        """The values in sight that are the same in every program and iteration, and so are computed once."""
        self.hoists = state.hoist or not state.wrappers

    def region(self, region: list[Block]) -> Region:
        built = {block.label: self.block(block) for block in region}
        entry = built[region[0].label]

        def run(scope: Scope, values: Sequence[Value]) -> Running:
            names, constants, steps, terminator, yielded = entry
            while True:
                scope.update(constants)
                scope.update(zip(names, values, strict=True))
                for function, operands, result, results in steps:
                    if result is not None:
                        scope[result] = function(*operands(scope))
                    else:
                        given = yield from function(scope, *operands(scope))
                        scope.update(zip(results, given, strict=True))
                values = list(yielded(scope))
                if terminator is None or not terminator.name.startswith("cf."):
                    return values
                label, passed = terminator.successors[0 if terminator.name == "cf.br" or values[0] else 1]
                names, constants, steps, terminator, yielded = built[label]
                values = [scope[name] for name in passed]

        return run

    def block(self, block: Block) -> _Block:
        operations = list(block.operations)
        terminator = operations.pop() if operations and operations[-1].name.endswith(TERMINATORS) else None
        outer, constants, steps = self.known, {}, []
        self.known = dict(outer)
        for op in operations:
            step = self.step(op)
            if self.hoists and step.result and _is_pure(op) and all(name in self.known for name in op.operands):
                constants[step.result] = self.known[step.result] = step.function(*step.operands(self.known))
            else:
                steps.append(step)
        self.known = outer
        return _Block(
            block.arguments, constants, steps, terminator, operand_getter(terminator.operands if terminator else [])
        )

    def step(self, op: Operation) -> _Step:
        control = {"scf.for": self.for_loop, "scf.while": self.while_loop, "scf.if": self.branch, "tt.call": self.call}
        operands = operand_getter(op.operands)
        if op.name in control:
            return _Step(control[op.name](op), operands, None, op.results)
        if op.regions or len(op.results) > 1:
            return _Step(self.compound(op), operands, None, op.results)
        return _Step(self.wrapped(op, self.plain(op)), operands, op.results[0] if op.results else "", op.results)

    def wrapped(self, op: Operation, function: Function) -> Function:
        for wrap in self.state.wrappers:
            function = wrap(op, function)
        return function

    def plain(self, op: Operation) -> Function:
        state = self.state
        match op.name:
            case "tt.get_program_id" | "tt.get_num_programs":
                axis = "xyz".index(op.keyword)
                return lambda: np.int32((state.program if op.name == "tt.get_program_id" else state.grid)[axis])
            case "tt.dot":
                return dots.dot(op, state.options)
            case "tt.dot_scaled":
                return dots.dot_scaled(op, state.options)
            case "tt.print":
                return lambda *values: print(f"pid {state.program}{unquote(op.text)}", *values, sep="")
            case "tt.assert":
                return lambda holds: self.require(holds, f"assertion failed: {unquote(op.text)}", op)
            case "llvm.intr.assume":
                return lambda holds: self.require(holds, "what tl.assume promises is false", op)
            case "gpu.barrier" | "ttg.barrier" | "ttg.local_barrier":
                return lambda: None
        function = elementwise.build(op, state.options.precision) or blocks.build(op) or accesses.build(op, state)
        if function is None:
            raise NotInterpretable(f"{op.name} runs only on a GPU", op.file, op.line)
        return function

    def require(self, holds: Value, reason: str, op: Operation) -> None:
        if not holds.all():
            raise KernelFault(f"{reason}, in program {self.state.program}", op.file, op.line)

    def compound(self, op: Operation) -> Function:
        """An operation that has several results, or applies a function to lanes."""
        current: list[Scope] = [{}]
        if op.name in _OVER_LANES:
            inner = self.over_lanes(op)
            function = self.wrapped(op, _OVER_LANES[op.name](op, lambda *values: inner(current[0], *values)))
        else:
            function = self.wrapped(op, self.plain(op))

        def run(scope: Scope, *values: Value) -> Running:
            current[0] = scope
            given = function(*values)
            yield from ()
            return list(given) if len(op.results) > 1 else [given]

        return run

    def over_lanes(self, op: Operation) -> Function:
        """The scalar function inside `op`, made to take a scope and whole arrays."""
        region, (first, *rest) = self.region(op.regions[0]), op.inner()
        precision = self.state.options.precision
        if len(rest) == 1 and first.operands == op.regions[0][0].arguments and rest[0].operands == first.results:
            only = self.plain(first) if first.name != "tt.call" else None
            if only:
                return lambda scope, *values: [only(*values)]
        pure = (o.name in ("scf.if", "scf.yield") or elementwise.build(o, precision) for o in [first, *rest][:-1])
        if all(pure):
            return lambda scope, *values: _finish(region(scope, values))

        def lane_by_lane(scope: Scope, *values: Value) -> list[Value]:
            lanes = [_finish(region(scope, lane)) for lane in zip(*(value.flat for value in values), strict=True)]
            return [np.reshape(column, values[0].shape) for column in zip(*lanes, strict=True)]

        return lane_by_lane

    def call(self, op: Operation) -> Function:
        body = _ClosureBuilder(self.functions, self.state, {}).region(self.functions[op.symbol].regions[0])
        return lambda scope, *values: body({}, values)

    def branch(self, op: Operation) -> Function:
        then, otherwise = (self.region(region) for region in [*op.regions, [Block()]][:2])

        def run(scope: Scope, condition: Value) -> Running:
            if not condition.ndim:
                return (yield from (then if condition else otherwise)(scope, ()))
            both = zip(_finish(then(scope, ())), _finish(otherwise(scope, ())), strict=True)
            return [np.where(condition, a, b) for a, b in both]

        return run

    def for_loop(self, op: Operation) -> Function:
        body = self.region(op.regions[0])

        def run(scope: Scope, start: Value, stop: Value, step: Value, *initial: Value) -> Running:
            carried = list(initial)
            if start < stop and step <= 0:
                raise KernelFault(f"a loop from {start} to {stop} in steps of {step} never ends", op.file, op.line)
            for index in range(start, stop, max(step, 1)):
                check_time(self.state)
                carried = yield from body(scope, [start.dtype.type(index), *carried])
            return carried

        return run

    def while_loop(self, op: Operation) -> Function:
        test, body = (self.region(region) for region in op.regions)
        memory = self.state.memory

        def run(scope: Scope, *initial: Value) -> Running:
            carried, iterations = list(initial), 0
            while True:
                earlier, changes = carried, memory.changes
                going_on, *values = yield from test(scope, carried)
                if not going_on:
                    return values
                carried = yield from body(scope, values)
                iterations += 1
                if changes == memory.changes and all(map(np.array_equal, earlier, carried)):
                    yield op
                elif iterations % _TURN == 0:
                    yield None

        return run
