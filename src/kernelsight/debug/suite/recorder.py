"""Records one launch at a time, and only what can be judged with no reference."""

import time
from typing import Any

import numpy as np

from kernelsight.debug.accesses import capacity
from kernelsight.debug.accesses.dataflow import LOADS, DataFlow, Node, behind
from kernelsight.debug.accesses.recorder import Recorder
from kernelsight.debug.accesses.records import AccessSite, LaunchTrace, Records
from kernelsight.debug.accesses.replay import touches_memory
from kernelsight.debug.accesses.shadow import Shadow, View
from kernelsight.debug.accesses.taint import NONE
from kernelsight.debug.suite import screening
from kernelsight.debug.suite.shadows import TaintedShadows
from kernelsight.toolchain.interpreter import Access, KernelFault, NotInterpretable, OutOfBounds
from kernelsight.toolchain.interpreter.accesses import Descriptor, State
from kernelsight.toolchain.interpreter.memory import Buffer
from kernelsight.toolchain.interpreter.numbers import Function, Value
from kernelsight.toolchain.triton.mlir import Operation


class LaunchRecorder(Recorder):
    """Padding is not followed, since the compiler zeroes it, and only a reference could say that zero is wrong."""

    follows_padding = False

    def __init__(self, records: Records, shadows: TaintedShadows, limit_s: float, copied: bool) -> None:
        """`copied` says that launches run on copies of their arguments."""
        super().__init__(records, set())
        self.shadows, self.limit_s, self.copied = shadows, limit_s, copied
        self.is_repeat = False
        """Of a launch like one that was found clean, only the bounds are checked."""
        self.started: LaunchTrace | None = None
        self._origins: dict[DataFlow, dict[Node, list[int] | None]] = {}

    def prepare(self, functions: dict[str, Any], arguments: list[Any], state: State) -> None:
        super().prepare(functions, arguments, state)
        self.started = trace = self.trace
        if self.copied and any(node.kind == "tt.int_to_ptr" for node in trace.flow.nodes.values()):
            reason = "it makes pointers from integers, and what they point to cannot be copied from the GPU"
            raise NotInterpretable(reason, trace.launch.file, trace.launch.line)
        if capacity.is_large(trace) and (peak := capacity.peak(trace)) and peak.wrapped:
            raise OutOfBounds(capacity.diagnosis(peak).message, peak.node.op.file, peak.node.op.line)
        self._choose_what_to_watch(trace, state)
        state.hoist, state.deadline = True, time.thread_time() + self.limit_s

    def _choose_what_to_watch(self, trace: LaunchTrace, state: State) -> None:
        """A load needs only its bounds checked, if its whole storage is the tensor's, untainted and never written."""
        if trace.flow not in self._origins:
            self._origins[trace.flow] = _origins(trace.flow)
        reached = {node: _buffers(trace, positions) for node, positions in self._origins[trace.flow].items()}
        stored_to = (buffer for node, buffers in reached.items() if not _only_loads(node) for buffer in buffers)
        written = {buffer.storage.data_ptr() for buffer in stored_to}
        loaded = (buffer for node, buffers in reached.items() if node.kind != "tt.store" for buffer in buffers)
        read = {buffer.storage.data_ptr() for buffer in loaded}
        # What a rehearsal leaves for the real launch to read takes the full record of both.
        is_screened = not trace.rehearsed_by and not (trace.launch.rehearsal and read & written)
        if is_screened:
            state.shortcut = lambda: screening.is_clean(trace, self.shadows, written, read)
        suspect = {tag for tag, buffer in state.memory.buffers.items() if self._may_taint(buffer)}
        self.propagates = False
        for node, buffers in reached.items():
            tainting = any(buffer.tag in suspect for buffer in buffers)
            racing = any(buffer.storage.data_ptr() in written for buffer in buffers)
            if self.is_repeat or (_only_loads(node) and buffers and not tainting and not racing):
                state.unreported.add(id(node.op))
            elif node.kind != "tt.store" and (tainting or not buffers or trace.rehearsed_by):
                self.propagates = True

    def _may_taint(self, buffer: Buffer) -> bool:
        view = View.of(buffer.tensor)
        is_whole = view.is_dense and view.span * buffer.tensor.element_size() == buffer.end - buffer.start
        return not is_whole or self.shadows.holding(buffer.tensor) is not None

    def access(self, access: Access) -> None:
        super().access(access)
        self.shadows.in_use.update(part[1] for part in self.parts)

    def _wrap(self, op: Operation, function: Function) -> Function:
        if not touches_memory(op):
            return super()._wrap(op, function) if self.propagates else function
        if id(op) not in self.trace.state.unreported:
            return super()._wrap(op, function)
        node = self.trace.flow[op]

        def noted(*values: Value) -> Value:
            self.node = node
            return function(*values)

        # A tainted address or mask is passed on.
        return self._passing_taint(node, noted) if self.propagates else noted

    def without_tensor(self, reason: str, access: Access) -> None:
        raise KernelFault(reason, access.file, access.line)

    def _keep(self, shadow: Shadow, buffer: Buffer) -> None:
        pass

    def _kept_taint(self, site: AccessSite, shadow: Shadow, index: Value) -> Value:
        return NONE

    def _misplaced(self, site: AccessSite, lanes: Value, index: Value) -> Value:
        """A store outside its tensor is a fault at once, and a load only if its value is looked at."""
        if site.inside is None or site.inside[index].all():
            return NONE
        site.left_tensor = True
        site.straddles |= bool(site.inside[index].any())
        if site.kind != "load":
            return NONE
        return ~site.inside[index] * self.records.taint_source("outside", site)


def _only_loads(node: Node) -> bool:
    return node.kind in ("tt.load", "tt.descriptor_load", "tt.descriptor_gather")


def _origins(flow: DataFlow) -> dict[Node, list[int] | None]:
    """For each access, the positions of the arguments that its address may come from. None is any."""
    origins: dict[Node, list[int] | None] = {}
    has_calls = len(flow.functions) > 1 or any(
        node.kind.startswith("cf.") and node.inputs[1:] for node in flow.nodes.values()
    )
    for access in (node for node in flow.nodes.values() if touches_memory(node.op)):
        nodes = behind(access.inputs[:1], lambda node: node.kind not in LOADS)
        is_known = not has_calls and all(node.kind != "tt.int_to_ptr" for node in nodes)
        origins[access] = [node.position for node in nodes if node.kind == "argument"] if is_known else None
    return origins


def _buffers(trace: LaunchTrace, positions: list[int] | None) -> list[Buffer]:
    memory = trace.state.memory
    if positions is None:
        return list(memory.buffers.values())
    values = (trace.arguments[position] for position in positions)
    pointers = (value.base if isinstance(value, Descriptor) else value for value in values)
    found = (memory.source(int(pointer)) for pointer in pointers if isinstance(pointer, np.int64))
    return [buffer for buffer in found if buffer]
