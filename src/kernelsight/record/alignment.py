"""Moves device markers from %globaltimer onto the recording's clock, each launch's inside that launch.

Records and launches both have `start`, `duration` and `shape`; records also have the GPU's own number for their
`launch`. Launches are in order of start. Records that fit no launch are left out.
"""

from collections.abc import Iterator

import numpy as np

from kernelsight.capture.intervals import Intervals
from kernelsight.capture.rows import Rows

TICK_NS = 2_048
"""Before Hopper the timer ticks about every microsecond, so a launch's records may seem longer than it by two ticks."""
CLOCK_ERROR_NS = 5_000
DRIFT = 500e-6
"""The most that Linux slews CLOCK_MONOTONIC by."""
NEIGHBOURS = 32


def by_clock(records: Rows, launches: Rows, reading: int, read_at: int) -> Rows:
    """The timer showed `reading` at the recording's time `read_at`, after the last launch.

    The two clocks drift apart, so this walks back from that moment, and keeps each correction that a launch forces.
    """
    by_shape = {int(rows.shape[0]): rows for rows in launches.split("shape")}
    runs = [piece for run in _runs(records) for piece in _pieces(run, by_shape.get(int(run.shape[0])))]
    offset, placed = read_at - reading, [records[:0]]
    for run in sorted(runs, key=lambda run: -run.start[0]):
        first, last = int(run.start[0]) + offset, int(run.end.max()) + offset
        near = by_shape[int(run.shape[0])]
        at = int(np.searchsorted(near.start, first))
        near = near[max(at - NEIGHBOURS, 0) : at + NEIGHBOURS]
        near = near[near.duration + TICK_NS >= last - first]
        if not len(near):
            continue
        shifts = np.maximum(near.start - first, np.minimum(near.end - last, 0))
        best = int(np.argmin(np.abs(shifts)))
        if abs(shifts[best]) <= CLOCK_ERROR_NS + DRIFT * abs(read_at - first):
            offset += int(shifts[best])
            placed.append(_inside(run, offset, int(near.end[best])))
    return Rows.concat(placed)


def by_order(records: Rows, launches: Rows) -> tuple[Rows, int]:
    """With no reading of the timer, pairs runs with launches where there are as many, and centres each in its launch.

    Also returns how far off that may be.
    """
    placed, doubt = [records[:0]], 0
    for alike in records.split("shape"):
        runs, ours = sorted(_runs(alike), key=lambda run: run.start[0]), launches[launches.shape == alike.shape[0]]
        if len(runs) != len(ours):
            continue
        for run, start, end in zip(runs, ours.start.tolist(), ours.end.tolist(), strict=True):
            spare = end - start - int(run.end.max() - run.start[0])
            if spare >= -TICK_NS:
                placed.append(_inside(run, start + max(spare, 0) // 2 - int(run.start[0]), end))
                doubt = max(doubt, spare // 2)
    return Rows.concat(placed), doubt


def _runs(records: Rows) -> Iterator[Rows]:
    """Each launch's records, in order. A stray store by the kernel may have left times that make no sense."""
    sound = (records.start > 0) & (records.start < 2**62) & (records.duration >= 0) & (records.duration < 2**50)
    return records[sound].by_start().split("shape", "launch")


def _pieces(run: Rows, launches: Rows | None) -> list[Rows]:
    """A graph's replays may share one launch number. Such a run is too long, and is cut wherever no region is open."""
    if launches is None:
        return []
    if run.end.max() - run.start[0] <= launches.duration.max() + TICK_NS:
        return [run]
    cuts = np.searchsorted(run.start, Intervals(run.start, run.end).merged().starts)
    return [run[first:last] for first, last in zip(cuts, [*cuts[1:], len(run)], strict=True)]


def _inside(run: Rows, offset: int, end: int) -> Rows:
    start = np.minimum(run.start + offset, end)
    return run.having(start=start, duration=np.minimum(run.duration, end - start))
