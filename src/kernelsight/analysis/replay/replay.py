"""Replays an excerpt with fixes, and gives the time of its step."""

from collections.abc import Sequence

import numpy as np

from kernelsight.analysis.replay.fix import FACTORS, Estimate, Fix
from kernelsight.analysis.replay.graph import Graph
from kernelsight.analysis.replay.solver import NEVER, Solver
from kernelsight.analysis.replay.stretches import Plan
from kernelsight.capture.intervals import Intervals
from kernelsight.capture.rows import Array, Rows, groups
from kernelsight.capture.schema import TransferKind
from kernelsight.core.taxonomy import PHASES

MAX_ERROR = 0.1
GAIN_ERROR = 0.1
"""A range is widened by this share of the gain, for what a fix changes beside the launches that it is about."""
STEP_ERROR = 0.03
"""And by this share of the step, by which one process differs from the next."""
RECORDING_NS = 2_200
"""What `record` adds to the host's time for a launch (benchmarks/overhead.py)."""
MAX_RECORDING_SHARE = 0.25
"""Of the host's time before a launch. A faster host than that benchmark's records faster too."""
MAX_CELLS = 600_000
"""Of nodes times fixes that are replayed at once."""
PINNED_BYTES_PER_NS = (50, 24, 12)
"""What PCIe 5, 4 and 3 carry."""
HOST_COPIES = (TransferKind.HOST_TO_DEVICE, TransferKind.DEVICE_TO_HOST)


class Replay:
    def __init__(self, plan: Plan, graph: Graph, fed: Array, *, is_recorded: bool) -> None:
        """`fed` marks the calls before which the host waited for a batch. That comes when it came.

        If the run `is_recorded` by `record`, whose cost is known, predictions are of the program without it.
        """
        self.plan, self.graph, self._fed = plan, graph, np.flatnonzero(fed)
        calls = graph.calls
        self._recording = np.minimum(RECORDING_NS, MAX_RECORDING_SHARE * calls.delay) * (calls.work >= 0) * is_recorded
        firsts = calls[np.flatnonzero(np.diff(calls.stretch, prepend=-1))]
        origins = np.zeros(len(plan.stretches), np.int64)
        origins[firsts.stretch] = firsts.time - firsts.since
        self._paused = set(firsts.stretch[firsts.since > 0].tolist())
        """The stretches that begin with the GPU waiting."""
        batches = Rows(source=np.full(len(self._fed), -1), target=self._fed, wait=self._fed)
        batches = batches.having(delay=(calls.time - origins[calls.stretch])[self._fed].astype(float))
        self._solver = Solver(graph.chain, Rows.concat([graph.edges, batches]))
        self._timed = [(number, each) for number, each in enumerate(plan.stretches) if each.timed]
        self._steps = sum(each.stands_for for _, each in self._timed)

        self._costs = [each[:, 0] for each in self._costs_with([Fix.none(graph)], as_recorded=True)]
        self._times = self._solver.times(*(each[:, None] for each in self._costs))[:, 0]
        self._durations = graph.work.duration[:, None]
        self.step_ns = float(self._step(self._times[len(calls) : -1, None], self._durations)[0])
        """With no fix."""
        ends = graph.work.end - origins[graph.work.stretch]
        self.excerpt_ns = float(self._step(ends[:, None], self._durations)[0])
        """What the same steps took in the run."""
        is_timed = np.isin(graph.work.stretch, [number for number, _ in self._timed])
        self.link_share = min(_link_ns(graph.work[is_timed]) / self._steps / max(self.step_ns, 1), 1)
        """Of the step: what its copies to or from the host need of the link, however they are hidden."""
        occupied = _occupied(graph.work) * is_timed
        self._occupied = occupied * min(1 / self._steps, self.step_ns / max(occupied.sum(), 1))
        self.bare_step_ns = round(self.predict([Fix.none(graph)])[0].likely)
        """The measured step, less what recording adds to it. Gains are counted from here."""

    @property
    def is_faithful(self) -> bool:
        """If not, the graph lacks something that the run waited for, and its predictions would mean little."""
        return abs(self.step_ns - self.excerpt_ns) <= MAX_ERROR * self.excerpt_ns and self.step_ns > 0

    def predict(self, fixes: Sequence[Fix], *, as_recorded: bool = False) -> list[Estimate]:
        """The step with each fix. The replay gives the share that is saved, and that is taken off the measured step."""
        calls, at_once = len(self.graph.calls), max(MAX_CELLS // len(self.graph), 1)
        found: list[Estimate] = []
        for first in range(0, len(fixes), at_once):
            batch = fixes[first : first + at_once]
            ends = self._solver.times(*self._costs_with(batch, as_recorded=as_recorded))[calls:-1]
            factors = np.hstack([fix.gpu for fix in batch])
            steps = np.maximum(self._step(ends, self._durations * factors), self._occupied @ factors).reshape(-1, 3)
            steps = np.maximum(steps, self.link_share * self.step_ns)
            # Without a step before it, a step's time is that of its work, and the pause after it is not replayed.
            whole = self.step_ns if self._timed[0][1].lead_in else max(self.step_ns, self.plan.step_ns)
            steps = self.plan.step_ns * (1 - (self.step_ns - steps) / max(whole, 1))
            slack = GAIN_ERROR * np.abs(self.plan.step_ns - steps[:, 1]) + STEP_ERROR * steps[:, 1]
            best = np.maximum(steps.min(axis=1) - slack, (1 - GAIN_ERROR) * steps.min(axis=1))
            found += map(Estimate, best.tolist(), steps[:, 1].tolist(), (steps.max(axis=1) + slack).tolist())
        return found

    def critical_path(self) -> Rows:
        """The `node`s on it in order, and the `time` that each adds to a mean step."""
        work, calls, parts = self.graph.work, len(self.graph.calls), []
        ends = self._times[calls:-1]
        for number, stretch in self._timed:
            own = np.flatnonzero(work.stretch == number)
            began = self._began(own, stretch.lead_in, ends[:, None], self._durations)[0]
            path = self._solver.path_to(calls + int(own[np.argmax(ends[own])]), self._times, *self._costs)
            time = np.diff(np.maximum(self._times[path], began), prepend=began)
            parts.append(Rows(node=path, time=time * stretch.stands_for / stretch.count / self._steps)[time > 0])
        return Rows.concat(parts)

    def _costs_with(self, fixes: Sequence[Fix], *, as_recorded: bool) -> tuple[Array, Array, Array]:
        """The arguments of `Solver.times`."""
        graph, edges = self.graph, self._solver.edges
        gpu, launched, lead, host, waits = (np.hstack([getattr(fix, name) for fix in fixes]) for name in FACTORS)
        running = graph.work.duration[:, None] * gpu + graph.work.lead[:, None] * lead
        own = (graph.calls.delay - self._recording * (not as_recorded))[:, None] * host
        own[self._fed] *= 1 - waits[self._fed]
        delays = np.repeat(edges.delay[:, None], gpu.shape[1], axis=1)
        waiting = np.flatnonzero(edges.wait >= 0)
        delays[waiting] += NEVER * (waits[edges.wait[waiting]] == 0)
        return (
            np.vstack([own, running + graph.gap_ns * launched * (gpu > 0)]),
            np.vstack([own * (np.diff(graph.calls.stretch, prepend=-1) != 0)[:, None], running]),
            delays,
        )

    def _step(self, ends: Array, durations: Array) -> Array:
        total = np.zeros(ends.shape[1])
        for number, stretch in self._timed:
            own = np.flatnonzero(self.graph.work.stretch == number)
            span = ends[own].max(axis=0) - self._began(own, stretch.lead_in, ends, durations)
            total += span * stretch.stands_for / stretch.count
        return total / self._steps

    def _began(self, rows: Array, lead_in: bool, ends: Array, durations: Array) -> Array:
        """When the timed steps of a stretch did."""
        if self.graph.work.stretch[rows[0]] in self._paused:
            return np.zeros(ends.shape[1])
        before = rows[self.graph.work.step[rows] == 0]
        began: Array = ends[before].max(axis=0) if lead_in and len(before) else (ends - durations)[rows].min(axis=0)
        return began


def _occupied(work: Rows) -> Array:
    """Each kernel's part of the time in which the busiest GPU computed. Streams that overlap more gain none of that."""
    occupied = np.zeros(len(work))
    computing = np.flatnonzero((work.kind < 0) & (work.phase != PHASES.index("communication")))
    for at in groups(work.stretch[computing], work.device[computing]):
        own = computing[at][np.argsort(work.start[computing[at]], kind="stable")]
        starts, ends = work.start[own], work.end[own]
        crowded = Intervals(starts, ends).time_within(starts, ends)
        occupied[own] = work.weight[own] * (ends - starts).astype(float) ** 2 / np.maximum(crowded, 1)
    occupied[work.device != np.argmax(np.bincount(work.device, occupied))] = 0
    return occupied


def _link_ns(work: Rows) -> float:
    """In the busier direction, at the best rate that was seen. Pageable memory would reach more once it is pinned."""
    times = [0.0]
    for copies in work[np.isin(work.kind, HOST_COPIES) & (work.bytes > 0)].split("kind", "device"):
        rate = (copies.bytes / np.maximum(copies.duration, 1)).max()
        times.append(float(copies.bytes @ copies.weight) / max(rate, PINNED_BYTES_PER_NS[1] * copies.pageable.any()))
    return max(times)
