"""Questions about many half-open intervals at many times, in O(n log n) however the intervals nest or cross."""

from collections.abc import Iterator
from functools import cached_property

import numpy as np

from kernelsight.capture.rows import Array, factorize, look_up


class Intervals:
    """Intervals in order of start. Of those that cover a time, the last is the innermost."""

    def __init__(self, starts: Array, ends: Array) -> None:
        self.starts, self.ends = starts, ends

    def innermost(self, times: Array) -> Array:
        """For each time, the innermost interval that covers it, or -1."""
        return self.last_reaching(np.searchsorted(self.starts, times, side="right") - 1, times)

    def outwards(self, times: Array) -> Iterator[tuple[Array, Array]]:
        """Yields positions in `times` with an interval that covers each: the innermost, then the next, and so on."""
        at, found = np.arange(len(times)), self.innermost(times)
        while (covered := found >= 0).any():
            at, found = at[covered], found[covered]
            yield at, found
            found = self.last_reaching(self._open_at_start[found], times[at])

    def stacks(self, times: Array, symbols: Array, depth: int) -> tuple[Array, list[list[int]]]:
        """Groups times by the symbols of the `depth` innermost intervals over them.

        Returns each time's group, and for each group one example of its intervals, outermost first.
        """
        # Times with no boundary between them have one answer.
        edges = np.searchsorted(self.starts, times, side="right") + np.searchsorted(self._sorted_ends, times, "right")
        segment, firsts = factorize(edges)
        probes = times[firsts]
        codes, used = np.zeros(len(probes), np.int64), 1
        for _, (at, found) in zip(range(depth), self.outwards(probes), strict=False):
            deeper, distinct = factorize(codes[at], symbols[found])
            codes[at] = used + deeper
            used += len(distinct)
        codes, examples = factorize(codes)
        stacks: list[list[int]] = [[] for _ in examples]
        for _, (at, found) in zip(range(depth), self.outwards(probes[examples]), strict=False):
            for group, interval in zip(at.tolist(), found.tolist(), strict=True):
                stacks[group].append(interval)
        return codes[segment], [stack[::-1] for stack in stacks]

    def last_reaching(self, upto: Array, times: Array) -> Array:
        """For each pair, the last interval at or before position `upto` that ends after the time, or -1."""
        found = np.where(look_up(self._reach, upto, np.iinfo(np.int64).min) > times, upto, -1)
        at = np.flatnonzero(found >= 0)
        at = at[self.ends[found[at]] <= times[at]]

        # Climb a tree of maxima until a block to the left reaches past the time, then descend into it.
        node, time, hits = found[at], times[at], []
        for level in self._tree if len(at) else ():
            node = node - ((node & 1) & (level[node] <= time))
            hit = level[node] > time
            hits.append((at[hit], node[hit]))
            at, node, time = at[~hit], (node[~hit] >> 1) - 1, time[~hit]
            if not len(at):
                break
        for height, (at, node) in enumerate(hits):
            time = times[at]
            for level in reversed(self._tree[:height]):
                node = 2 * node + (level[2 * node + 1] > time)
            found[at] = node
        return found

    def time_before(self, times: Array) -> Array:
        """For each time, the summed length of the intervals' parts that lie before it."""
        begun = np.searchsorted(self.starts, times)
        ended = np.searchsorted(self._sorted_ends, times)
        # The running sums may wrap around; their difference is still exact.
        total: Array = (begun - ended) * times - _running(self.starts)[begun] + _running(self._sorted_ends)[ended]
        return total

    def time_within(self, starts: Array, ends: Array) -> Array:
        """For each stretch, the summed length of the intervals' parts inside it."""
        before = self.time_before(np.concatenate([starts, ends]))
        return before[len(starts) :] - before[: len(starts)]

    def merged(self) -> "Intervals":
        """The same time, as intervals that do not overlap."""
        if not len(self.starts):
            return self
        breaks = np.flatnonzero(self.starts[1:] > self._reach[:-1])
        return Intervals(self.starts[np.r_[0, breaks + 1]], self._reach[np.r_[breaks, -1]])

    def outside(self, others: "Intervals", start: int, end: int) -> tuple[int, int, tuple[int, int]]:
        """Between two times: how long these intervals last, how much of that no other covers, and the worst of them."""
        mine, theirs = (
            Intervals(np.clip(i.starts, start, end), np.clip(i.ends, start, end)).merged() for i in (self, others)
        )
        lengths = mine.ends - mine.starts
        uncovered = lengths - theirs.time_within(mine.starts, mine.ends)
        worst = np.argmax(uncovered)
        return int(lengths.sum()), int(uncovered.sum()), (int(mine.starts[worst]), int(mine.ends[worst]))

    @cached_property
    def _reach(self) -> Array:
        return np.maximum.accumulate(self.ends)

    @cached_property
    def _sorted_ends(self) -> Array:
        return np.sort(self.ends, kind="stable")

    @cached_property
    def _open_at_start(self) -> Array:
        return self.last_reaching(np.arange(len(self.starts)) - 1, self.starts)

    @cached_property
    def _tree(self) -> list[Array]:
        levels = [self.ends]
        while len(levels[-1]) > 1:
            pairs = len(levels[-1]) // 2 * 2
            levels.append(np.maximum(levels[-1][0:pairs:2], levels[-1][1:pairs:2]))
        return levels


def _running(values: Array) -> Array:
    sums = np.zeros(len(values) + 1, np.int64)
    np.cumsum(values, out=sums[1:])
    return sums
