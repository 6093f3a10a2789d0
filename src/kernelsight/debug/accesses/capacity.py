"""Offsets that outgrow 32 bits, now or at a larger size."""

import math
import operator
from dataclasses import dataclass, replace

import numpy as np

from kernelsight.debug.accesses.flow import Node, computed_from, offsets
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


def _narrow(nodes: list[Node]) -> list[Node]:
    return [node for node in nodes if node.kind in _EXACT and node.op.type.element == "i32"]


def peak(run: Run) -> Peak | None:
    """Runs the last program with exact arithmetic alongside."""
    accesses = [node for node in run.flow.nodes.values() if touches_memory(node.op)]
    terms = {node: _narrow(offsets(node)) for node in accesses}
    further = {node: _narrow(computed_from(node.inputs[:1])) for node in accesses}
    largest = {node: 0 for nodes in further.values() for node in nodes}
    peaks: dict[tuple[Node, bool], Peak] = {}

    def measured(op: Operation, function: Function) -> Function:
        node = run.flow[op]

        def run_exactly(a: Value, b: Value) -> Value:
            largest[node] = max(largest[node], int(np.max(_EXACT[op.name](a.astype(np.int64), b))))
            return function(a, b)

        return run_exactly if node in largest else function

    def see(node: Node, access: Access) -> None:
        active = access.pointers[access.mask]
        if not active.size or not (buffer := run.state.memory.source(int(active[0]))):
            return
        over = [one for one in further[node] if largest[one] >= LIMIT]
        value = max((largest[one] for one in terms[node]), default=0)
        if over and (active < buffer.first).any():
            peaks[node, True] = Peak(run, over[-1], largest[over[-1]], buffer, True)
        # A value far below the tensor's extent does not grow with it; one far above it is a masked lane's, or a hash.
        elif value < LIMIT and 0.25 < value / View.of(buffer.tensor).span < 4:
            first = next(one for one in reversed(terms[node]) if largest[one] >= value * 0.6)
            peaks[node, False] = Peak(run, first, value, buffer, False)

    if largest and math.prod(run.launch.grid):
        x, y, z = (size - 1 for size in run.launch.grid)
        # An offset can wrap all the way round, and land inside the tensor again in the last program.
        earlier = [(x * part // 4, y * part // 4, z * part // 4) for part in (2, 3) if is_large(run)]
        strays = [site.stray.program for site in run.sites.values() if site.stray][:1]
        replay(run, dict.fromkeys([*earlier, *strays, (x, y, z)]), see, measured)
    return max(peaks.values(), key=lambda one: one.value, default=None)


def is_large(run: Run) -> bool:
    return any(View.of(buffer.tensor).span >= _NEAR for buffer in run.state.memory.buffers.values())


def stop_if_wrapped(run: Run) -> None:
    """A launch this large would take hours to reach its last program, and fail there."""
    if run.state.options.check_bounds and is_large(run) and (found := peak(run)) and found.wrapped:
        raise OutOfBounds(diagnosis(found).message, found.node.op.file, found.node.op.line)


def diagnosis(found: Peak) -> Diagnosis:
    name, span = f"`{found.buffer.name}`", View.of(found.buffer.tensor).span
    start = span * LIMIT // max(found.value, 1)
    times = f"{start / span:.1f}" if start < 100 * span else f"{start // span:,}"
    opening = f"This 32-bit value behind an address in {name} reaches {found.value:,}"
    limit = Diagnosis(
        id="int32-limit",
        layer="capacity",
        standing="limit",
        message=f"{opening}. It will overflow when {name} spans about {start:.2g} elements, {times} times as many "
        "as now.",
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
