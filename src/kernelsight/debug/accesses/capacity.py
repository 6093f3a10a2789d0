"""Offsets that outgrow 32 bits, now or at a larger size."""

import math
import operator
from dataclasses import dataclass
from functools import partial

import numpy as np

from kernelsight.debug.accesses.dataflow import Node, computed_from, offsets
from kernelsight.debug.accesses.records import LaunchTrace
from kernelsight.debug.accesses.replay import replay, touches_memory
from kernelsight.debug.accesses.shadow import View
from kernelsight.debug.result import Diagnosis, finding
from kernelsight.debug.source_lines import SourceLine
from kernelsight.toolchain.interpreter import Access, OutOfBounds
from kernelsight.toolchain.interpreter.memory import Buffer
from kernelsight.toolchain.interpreter.numbers import Function, Value
from kernelsight.toolchain.triton.mlir import Operation

LIMIT = 1 << 31
_NEAR = LIMIT // 2
_EXACT = {"arith.addi": operator.add, "arith.subi": operator.sub, "arith.muli": operator.mul}


@dataclass(frozen=True)
class Peak:
    """The largest 32-bit value behind the addresses of a tensor."""

    trace: LaunchTrace
    node: Node
    value: int
    buffer: Buffer
    wrapped: bool
    """It passed the limit, and sent a lane that is not masked out of the tensor."""


def _narrow(nodes: list[Node]) -> list[Node]:
    return [node for node in nodes if node.kind in _EXACT and node.op.type.element == "i32"]


def peak(trace: LaunchTrace) -> Peak | None:
    """Runs the last program with exact arithmetic alongside."""
    accesses = [node for node in trace.flow.nodes.values() if touches_memory(node.op)]
    terms = {node: _narrow(offsets(node)) for node in accesses}
    further = {node: _narrow(computed_from(node.inputs[:1])) for node in accesses}
    largest = {node: 0 for nodes in further.values() for node in nodes}
    peaks: dict[tuple[Node, bool], Peak] = {}

    def measured(op: Operation, function: Function) -> Function:
        node = trace.flow[op]

        def run_exactly(a: Value, b: Value) -> Value:
            largest[node] = max(largest[node], int(np.max(_EXACT[op.name](a.astype(np.int64), b))))
            return function(a, b)

        return run_exactly if node in largest else function

    def see(node: Node, access: Access) -> None:
        active = access.pointers[access.mask]
        if not active.size or not (buffer := trace.state.memory.source(int(active[0]))):
            return
        over = [one for one in further[node] if largest[one] >= LIMIT]
        value = max((largest[one] for one in terms[node]), default=0)
        if over and (active < buffer.first).any():
            peaks[node, True] = Peak(trace, over[-1], largest[over[-1]], buffer, True)
        # A value far below the tensor's extent does not grow with it; one far above it is a masked lane's, or a hash.
        elif value < LIMIT and 0.25 < value / View.of(buffer.tensor).span < 4:
            first = next(one for one in reversed(terms[node]) if largest[one] >= value * 0.6)
            peaks[node, False] = Peak(trace, first, value, buffer, False)

    if largest and math.prod(trace.launch.grid):
        x, y, z = (size - 1 for size in trace.launch.grid)
        # An offset can wrap all the way round, and land inside the tensor again in the last program.
        earlier = [(x * part // 4, y * part // 4, z * part // 4) for part in (2, 3) if is_large(trace)]
        strays = [site.stray.program for site in trace.sites.values() if site.stray][:1]
        replay(trace, dict.fromkeys([*earlier, *strays, (x, y, z)]), see, measured)
    # Of those that wrap, the first is where a GPU would stop.
    return max(peaks.values(), key=lambda one: min(one.value, LIMIT), default=None)


def is_large(trace: LaunchTrace) -> bool:
    return any(view.span >= _NEAR for view in trace.views)


def stop_if_wrapped(trace: LaunchTrace) -> None:
    """A launch this large would take hours to reach its last program, and fail there."""
    found = peak(trace) if trace.state.options.check_bounds and is_large(trace) else None
    if found and found.wrapped:
        raise OutOfBounds(diagnosis(found).message, found.node.op.file, found.node.op.line)


def diagnosis(found: Peak) -> Diagnosis:
    name, span = f"`{found.buffer.name}`", View.of(found.buffer.tensor).span
    start = span * LIMIT // max(found.value, 1)
    times = f"{start / span:.1f}" if start < 100 * span else f"{start // span:,}"
    opening = f"This 32-bit value behind an address in {name} reaches {found.value:,}"
    evidence = {"offset": found.value, "elements": span, "overflows_at_elements": start}
    report = partial(finding, at=SourceLine.of(found.node.op), kernel=found.trace.launch.kernel, evidence=evidence)
    if found.wrapped:
        message = f"{opening}, which is past 2^31, and wraps round to an address outside the tensor."
        return report("int32-overflow", message)
    message = f"{opening}. It will overflow when {name} spans about {start:.2g} elements, {times} times as many as now."
    if found.value >= _NEAR:
        return report("int32-overflow", message, standing="latent", confirmed=False)
    return report("int32-limit", message, standing="limit", confirmed=False)
