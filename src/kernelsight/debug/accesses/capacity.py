"""Offsets that outgrow 32 bits, now or at a larger size."""

import math
import operator
from dataclasses import dataclass, replace

import numpy as np

from kernelsight.debug.accesses.flow import Node, offsets
from kernelsight.debug.accesses.records import Run
from kernelsight.debug.accesses.replay import replay, touches_memory
from kernelsight.debug.accesses.shadow import View
from kernelsight.debug.result import Diagnosis
from kernelsight.toolchain.interpreter import Access, OutOfBounds
from kernelsight.toolchain.interpreter.memory import Buffer
from kernelsight.toolchain.interpreter.numbers import Function, Value
from kernelsight.toolchain.interpreter.ttir import Operation

LIMIT = 1 << 31
_NEAR = LIMIT // 2
_EXACT = {"arith.addi": operator.add, "arith.subi": operator.sub, "arith.muli": operator.mul}


@dataclass(frozen=True)
class Peak:
    """The largest 32-bit value behind the addresses of a tensor."""

    run: Run
    node: Node
    value: int
    buffer: Buffer
    wrapped: bool
    """It passed the limit, and sent a lane that is not masked out of the tensor."""


def peak(run: Run) -> Peak | None:
    """Runs the corners of the grid with exact arithmetic alongside."""
    behind = {
        node: [one for one in offsets(node) if one.kind in _EXACT and one.op.type.element == "i32"]
        for node in run.flow.nodes.values()
        if touches_memory(node.op)
    }
    largest = {node: 0 for nodes in behind.values() for node in nodes}
    peaks: dict[tuple[Node, bool], Peak] = {}

    def measured(op: Operation, function: Function) -> Function:
        node = run.flow[op]

        def run_exactly(a: Value, b: Value) -> Value:
            largest[node] = max(largest[node], int(np.max(_EXACT[op.name](a.astype(np.int64), b))))
            return function(a, b)

        return run_exactly if node in largest else function

    def see(node: Node, access: Access) -> None:
        active = access.pointers[access.mask]
        if not behind[node] or not active.size or not (buffer := run.state.memory.source(int(active[0]))):
            return
        value = max(largest[one] for one in behind[node])
        first = next(
            one for one in reversed(behind[node]) if largest[one] >= min(value * 0.6 if value < LIMIT else LIMIT, LIMIT)
        )
        wrapped = value >= LIMIT and bool(((active < buffer.first) | (active >= buffer.end)).any())
        # A value far below the tensor's extent does not grow with it; one far above it is a masked lane's, or a hash.
        if wrapped or (value < LIMIT and 0.25 < value / View.of(buffer.tensor).span < 4):
            peaks[node, wrapped] = Peak(run, first, value, buffer, wrapped)

    if largest and math.prod(run.launch.grid):
        x, y, z = (size - 1 for size in run.launch.grid)
        replay(run, dict.fromkeys([(x, y, z), run.state.program]), see, measured)
    return max(peaks.values(), key=lambda one: min(one.value, LIMIT), default=None)


def is_large(run: Run) -> bool:
    return any(View.of(buffer.tensor).span >= _NEAR for buffer in run.state.memory.buffers.values())


def stop_if_wrapped(run: Run) -> None:
    """A launch this large would take hours to reach its last program, and fail there."""
    if run.state.options.check_bounds and is_large(run) and (found := peak(run)) and found.wrapped:
        raise OutOfBounds(diagnosis(found).message, found.node.op.file, found.node.op.line)


def diagnosis(found: Peak) -> Diagnosis:
    name, span = f"`{found.buffer.name}`", View.of(found.buffer.tensor).span
    start = span * LIMIT // max(found.value, 1)
    opening = f"This 32-bit offset into {name} reaches {found.value:,}"
    limit = Diagnosis(
        id="int32-limit",
        layer="capacity",
        standing="limit",
        message=f"{opening}. It will overflow when {name} spans about {start:.2g} elements, {start / span:,.1f} times "
        "as many as now.",
        remedy="Cast the program id or the index to tl.int64 before multiplying.",
        kernel=found.run.launch.kernel,
        file=found.node.op.file,
        line=found.node.op.line,
        evidence={"offset": found.value, "elements": span, "overflows_at_elements": start},
    )
    if found.wrapped:
        message = f"{opening}, which is past 2^31, and wraps round to an address outside the tensor."
        return replace(limit, id="int32-overflow", standing="cause", confirmed=True, message=message)
    return replace(limit, id="int32-overflow", standing="latent") if found.value >= _NEAR else limit
