"""The views and columns that take analysis, worked out as `report` does."""

from collections.abc import Iterator
from functools import cached_property

import numpy as np
import pyarrow as pa

from kernelsight.analysis.collectives import calls_in
from kernelsight.analysis.inferred.inference import infer
from kernelsight.analysis.steps import Steps, host_edges_by_process, steps_by_process
from kernelsight.analysis.steps.annotated import LABELS
from kernelsight.analysis.stored import stored_summary
from kernelsight.analysis.summary import Summary
from kernelsight.capture.capture import Capture
from kernelsight.capture.rows import Array, Rows, look_up
from kernelsight.capture.schema import no_rows
from kernelsight.core.progress import silent
from kernelsight.core.taxonomy import PHASES, UNLABELLED, Label
from kernelsight.phases.choice import choose
from kernelsight.phases.groups import Labeller

_STEP_COLUMNS = ("step", "start", "duration", "launches", "kernel_time_ns", "process", "device", "kind", "state")
_STATES = ("cut off", "warm-up", "observed", "steady")


class Analysed:
    def __init__(self, capture: Capture) -> None:
        self._capture = capture

    def phases(self) -> pa.Array:
        """Of each launch."""
        labeller = self._labeller if self._stored else Labeller(self._capture)
        phases = self._phases_by(labeller)
        # The model labels only what nothing else does, and reads every sample to do so.
        if not self._stored and any(group.label == UNLABELLED for group in labeller.groups) and self._inferred:
            phases = self._phases_by(self._labeller)
        return pa.DictionaryArray.from_arrays(phases, PHASES)

    def step_of(self, table: str) -> pa.Array:
        """The step in which its process asked for each row of work."""
        parts = [np.empty(0, np.int32)]
        for work in filter(len, self._read(table, "process", "call_start")):
            parts.append(np.full(len(work), -1, np.int32))
            for process, edges in self._host_edges.items():
                own = work.process == process
                parts[-1][own] = _steps_at(edges, work.call_start[own])
        numbers = np.concatenate(parts)
        return pa.array(numbers, mask=numbers < 0)

    def steps(self) -> pa.Table:
        parts = [no_rows(dict.fromkeys(_STEP_COLUMNS, "int64"))]
        for process, steps in sorted(self._loops.items()):
            number, rows = np.arange(len(steps)), steps.steps
            state = (number < steps.warm_up).astype(np.int64)
            state[steps.observed_out], state[np.concatenate(steps.members)] = 2, 3
            place = np.full(len(steps), process), np.full(len(steps), steps.lane.device)
            values = (number, rows.start, rows.duration, rows.launches, rows.kernel_time, *place, steps.labels, state)
            parts.append(Rows(**dict(zip(_STEP_COLUMNS, values, strict=True))))
        found = Rows.concat(parts)
        kinds = pa.array([label or None for label in LABELS]).take(found.kind)
        return pa.table(found.columns | {"kind": kinds, "state": pa.array(_STATES).take(found.state)})

    def collectives(self) -> pa.Table:
        calls = calls_in(self._capture, self._labeller).by_start()
        sizes = np.array([each.group_size or 0 for each in self._capture.collectives], np.int64)
        known = (calls.seen > 1) | (look_up(sizes, calls.collective) == 1)
        return pa.table(calls.columns | {"wait_ns": pa.array(calls.wait, mask=~known)})

    @cached_property
    def _labeller(self) -> Labeller:
        return Labeller(self._capture, self._inferred)

    @cached_property
    def _inferred(self) -> dict[int, Label]:
        if self._stored:
            return self._stored.inferred_labels
        model = choose(True)
        return infer(self._capture, model, silent).labels if model else {}

    @cached_property
    def _host_edges(self) -> dict[int, Array]:
        """Of each process's steps. A summary has those of one."""
        loop = self._stored.steps if self._stored and self._capture.count("processes") == 1 else None
        if loop and loop.host_edges:
            return {0: np.array(loop.host_edges)}
        return host_edges_by_process(self._capture)

    @cached_property
    def _stored(self) -> Summary | None:
        return stored_summary(self._capture, choose(True))

    @cached_property
    def _loops(self) -> dict[int, Steps]:
        processes, devices = (np.ones(self._capture.count(table), bool) for table in ("processes", "devices"))
        return steps_by_process(self._capture, None, processes, devices)

    def _phases_by(self, labeller: Labeller) -> Array:
        slices = self._read("launches", "kernel", "operator", "device", "scope")
        return np.concatenate([np.empty(0, np.int8), *(labeller.labelled(rows).phase for rows in slices)])

    def _read(self, table: str, *columns: str) -> Iterator[Rows]:
        return (self._capture.read(table, index, *columns) for index in range(len(self._capture.manifest.slices)))


def _steps_at(edges: Array, times: Array) -> Array:
    """-1 for a time in no step."""
    numbers = np.concatenate([[-1], np.arange(len(edges) - 1), [-1]]).astype(np.int32)
    if (times[1:] < times[:-1]).any():
        return numbers[np.searchsorted(edges, times, side="right")]
    # Times are mostly in order, and then the few edges can be looked for in them.
    return np.repeat(numbers, np.diff(np.searchsorted(times, edges), prepend=0, append=len(times)))
