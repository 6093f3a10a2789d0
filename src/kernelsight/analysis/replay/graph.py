"""The dependency graph of an excerpt: what each call and each piece of work had to wait for.

No source says which event a stream waited on, so that is read from the times. Work that starts late, just as work on
another stream ends, was waiting for it.
"""

import numpy as np

from kernelsight.analysis.blockers import QUEUE_DEPTH, Blocker
from kernelsight.analysis.replay.host import BRIEF_WAIT_NS, SKEW_NS, host_calls
from kernelsight.capture.capture import MAX_TIME_NS
from kernelsight.capture.rows import Array, Rows, groups, look_up

LATE_NS = 15_000
"""Work that starts this long after its call and the work before it was waiting for something else."""
HANDOVER_NS = 50_000
"""The longest that an event takes to release another stream."""
GRAPH_GAP_NS = 650.0
"""Between the kernels of a graph, on Hopper. For a run in which no kernel ever queued behind another."""
IDLE_WAIT_NS = 20_000
"""A briefer wait found the work done."""


class Graph:
    """Nodes are numbered from the `calls` on to the `work`. The last, -1, is the start of every stretch."""

    def __init__(self, work: Rows, waits: Rows, idle_from: Array, *, hides_waits: bool = False) -> None:
        """`idle_from` is each stretch's. `hides_waits` is for a framework that waits for the GPU outside CUDA."""
        self.calls, call = host_calls(work, waits, hides_waits, idle_from)
        self.work = work.having(call=call)
        calls, count = self.calls, len(self.calls)
        self.chain = np.concatenate([calls.stretch, work.queue + calls.stretch.max(initial=0) + 1])
        """Each node follows the one before it if they are in one chain: a stretch's calls, or one stream's work."""
        self._follows = np.diff(work.queue, prepend=-1) == 0
        self._sent = look_up(calls.time, call, -MAX_TIME_NS)
        self._free = np.where(self._follows, np.roll(work.end, 1), -MAX_TIME_NS)
        # Every edge leads forward in this order, so that there is no cycle whatever the clocks say.
        after_call = np.maximum(work.end, self._sent + SKEW_NS + 1)
        for at in groups(work.queue):
            after_call[at] = np.maximum.accumulate(after_call[at])
        self._order = np.concatenate([calls.time + SKEW_NS, after_call])

        self.gap_ns, self.latency_ns = self._latencies()
        """From the end of work to the start of the next on its stream, and from a call to the start of its work."""
        handovers, self.work = self._handovers()
        sent = np.flatnonzero(call >= 0)
        edges = [_edges(call[sent], count + sent, self.latency_ns), handovers, self._queue_limits()]
        for stretch in np.unique(work.stretch):
            edges += self._waited_for(stretch) + self._joins(stretch)
        every = Rows.concat(edges)
        self.edges = every[self._order[every.source] < self._order[every.target]]
        """`source`, `target`, the `delay` between them, and `wait`: the call whose waiting this is, or -1."""

    def __len__(self) -> int:
        return len(self.chain)

    def _latencies(self) -> tuple[float, float]:
        """Means, so that they add up to the time that they stand for."""
        work = self.work
        pause, lag = work.start - self._free, work.start - self._sent
        is_queued = self._follows & (lag > pause + LATE_NS)
        is_awaited = (work.call >= 0) & (pause > lag + SKEW_NS)
        gap, latency = pause[is_queued & (pause < LATE_NS)], lag[is_awaited & (np.abs(lag) < LATE_NS)]
        gap_ns = float(gap.clip(0).mean()) if len(gap) else GRAPH_GAP_NS
        return gap_ns, float(latency.mean()) if len(latency) else 0.0

    def _handovers(self) -> tuple[Rows, Rows]:
        """The edges between streams, and the work with its `lead`: a wait for what the excerpt does not hold."""
        work, count = self.work, len(self.calls)
        ready = np.maximum(self._free + self.gap_ns, self._sent + self.latency_ns)
        late = np.flatnonzero(work.start - ready > LATE_NS)
        source = np.full(len(late), -1)
        by_end = np.lexsort((work.end, work.stretch))
        for at in groups(work.stretch[late]):
            own = by_end[work.stretch[by_end] == work.stretch[late[at[0]]]]
            source[at] = look_up(own, np.searchsorted(work.end[own], work.start[late[at]], side="right") - 1)
        found = (source >= 0) & (work.queue[source] != work.queue[late]) & (work.end[source] > ready[late])
        pause = work.start[late] - np.where(found, work.end[source], ready[late])
        handover = np.minimum(pause, HANDOVER_NS) * found
        lead = np.zeros(len(work))
        # The first work of a stream waited for an earlier step's. After a lead-in, the replay finds its own backlog.
        is_backlog = ~found & ~self._follows[late] & ((work.weight[late] == 0) | (work.call[late] < 0))
        lead[late] = (pause - handover) * ~is_backlog
        return _edges(count + source[found], count + late[found], handover[found]), work.having(lead=lead)

    def _queue_limits(self) -> Rows:
        """The host cannot run further ahead than the GPU's queue holds."""
        sending = np.flatnonzero(self.calls.work >= 0)
        earlier, later = sending[:-QUEUE_DEPTH], sending[QUEUE_DEPTH:]
        together = self.calls.stretch[earlier] == self.calls.stretch[later]
        return _edges(len(self.calls) + self.calls.work[earlier[together]], later[together], 0)

    def _waited_for(self, stretch: int) -> list[Rows]:
        """A wait depends on the last work of each stream that was sent before it, and was done when it returned."""
        work, calls = self.work, self.calls
        waits = np.flatnonzero((calls.kind != Blocker.NONE) & (calls.stretch == stretch))
        returned, edges = calls.time[waits], []
        for own in self._streams(stretch) if len(waits) else ():
            sent = np.searchsorted(np.maximum.accumulate(self._sent[own]), calls.start[waits], side="right") - 1
            done = np.searchsorted(self._order[len(calls) + own], returned + SKEW_NS) - 1
            source = look_up(own, np.minimum(sent, done))
            needed = (source >= 0) & ((done >= sent) | (returned - calls.start[waits] > IDLE_WAIT_NS))
            needed &= np.append(True, source[1:] != source[:-1])
            edges.append(_edges(len(calls) + source[needed], waits[needed], 0, waits[needed]))
        if not edges:
            return []
        # What a call still did once the work was done, such as copying out of a staging buffer, it does in any case.
        found, ended = Rows.concat(edges), calls.start + BRIEF_WAIT_NS
        np.maximum.at(ended, found.target, work.end[found.source - len(calls)])
        return [found.having(delay=(calls.time - ended)[found.target].astype(float))]

    def _joins(self, stretch: int) -> list[Rows]:
        """What other streams finished within a step is needed by the next, though it was not yet waited for."""
        work, edges = self.work, list[Rows]()
        main, *others = sorted(self._streams(stretch), key=lambda own: -len(own))
        openers = main[np.flatnonzero(np.diff(work.step[main]) > 0) + 1]
        for own in others if len(openers) else ():
            earlier = np.searchsorted(np.maximum.accumulate(work.step[own]), work.step[openers]) - 1
            done = np.searchsorted(np.maximum.accumulate(work.end[own]), work.start[openers], side="right") - 1
            source = look_up(own, np.minimum(earlier, done))
            edges.append(_edges(len(self.calls) + source[source >= 0], len(self.calls) + openers[source >= 0], 0))
        return edges

    def _streams(self, stretch: int) -> list[Array]:
        rows = np.flatnonzero(self.work.stretch == stretch)
        return np.split(rows, np.flatnonzero(~self._follows[rows])[1:])


def _edges(sources: Array, targets: Array, delays: Array | float, waits: Array | int = -1) -> Rows:
    size = len(sources)
    return Rows(source=sources, target=targets, delay=np.zeros(size) + delays, wait=np.zeros(size, np.int64) + waits)
