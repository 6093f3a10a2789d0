"""Cuts a capture into traces of 512 bins."""

from collections.abc import Iterator, Sequence
from weakref import WeakKeyDictionary

import numpy as np

from kernelsight.capture.capture import MAX_TIME_NS, Capture
from kernelsight.capture.rows import Array, Rows, sum_by
from kernelsight.core.errors import InputError
from kernelsight.corpus.facts import kernel_facts
from kernelsight.corpus.timeline import Timeline, read_timeline
from kernelsight.corpus.trace import BINS, KernelFacts, Parameters, Trace
from kernelsight.phases import binning
from kernelsight.phases.inputs import live_rows

MAX_WINDOWS = 1_000_000

# The collector asks one capture for many spans.
_timelines = WeakKeyDictionary[Capture, Timeline]()


def traces_of(
    capture: Capture,
    *,
    name: str,
    motif: str,
    problem: str,
    parameters: Parameters,
    facts: Sequence[KernelFacts] | None = None,
    span: tuple[int, int] | None = None,
    bin_ns: int | None = None,
    margin_ns: int = 0,
    device: int | None = None,
) -> Iterator[Trace]:
    """One tight window over the launches that start in `span`, or with `bin_ns` as many as they need.

    Windows without a launch are left out, and where there are several, their names end in `-w0000`, `-w0001` and on.
    `facts` has one entry for each of `capture.kernels`. `device` is the busiest, unless one is given.
    """
    if margin_ns < 0 or (bin_ns is not None and bin_ns < 1):
        raise InputError("A bin must be 1 ns or wider, and a margin cannot be negative.")
    if margin_ns + BINS * (bin_ns or 0) > MAX_TIME_NS:
        raise InputError("The bins or margins are longer than a capture can be.")
    if capture not in _timelines:
        _timelines[capture] = read_timeline(capture)
    timeline, (begin, end) = _timelines[capture], span or (-MAX_TIME_NS, MAX_TIME_NS)
    chosen = _starting(timeline.launches, begin, end)
    if device is None:
        device = int(np.argmax(sum_by(chosen.device, chosen.duration + 1, max(capture.count("devices"), 1))))
    chosen = chosen[chosen.device == device]
    if not len(chosen):
        return
    facts = kernel_facts(capture) if facts is None else facts
    first, last = int(chosen.start[0]), int(chosen.end.max())
    width = bin_ns or max(-(-(last - first + 2 * margin_ns) // BINS), 1)
    starts = _window_starts(chosen, first - margin_ns, width * BINS) if bin_ns else [first - margin_ns]

    marked = _starting(timeline.regions, min(begin, first), max(end, last))
    launches, regions = _Finder(chosen), _Finder(marked[marked.device == device])
    samples = _Finder(_own_samples(timeline, device, begin, end, first, last))
    for number, start in enumerate(starts):
        edges = binning.equal_edges(start, width, BINS)
        inside = launches.within(edges)
        used, kernel = np.unique(inside.kernel, return_inverse=True)
        yield Trace(
            name if len(starts) == 1 else f"{name}-w{number:04d}",
            motif,
            problem,
            parameters,
            capture.manifest.devices[device],
            edges,
            live_rows(samples.within(edges), edges),
            tuple(facts[each] for each in used),
            inside.only("start", "duration", "l1", "l2").having(kernel=kernel.astype(np.int32)),
            regions.within(edges).only("start", "duration", "sm", "l1", "l2"),
        )


class _Finder:
    def __init__(self, rows: Rows) -> None:
        self._rows, self._reach = rows, np.maximum.accumulate(rows.end)

    def within(self, edges: Array) -> Rows:
        """The rows that overlap a window, at their full length."""
        rows = self._rows[np.searchsorted(self._reach, edges[0]) : np.searchsorted(self._rows.start, edges[-1])]
        return rows[(rows.end > edges[0]) | (rows.start == edges[0])]


def _starting(rows: Rows, begin: int, end: int) -> Rows:
    return rows[np.searchsorted(rows.start, begin) : np.searchsorted(rows.start, end)]


def _window_starts(launches: Rows, origin: int, length: int) -> list[int]:
    firsts, lasts = (launches.start - origin) // length, (launches.end - 1 - origin) // length
    crossing = lasts > firsts
    if (lasts - firsts)[crossing].sum() > MAX_WINDOWS:
        raise InputError(f"Bins of {length // BINS} ns would make over {MAX_WINDOWS:,} windows. Choose wider ones.")
    later = (np.arange(a + 1, b + 1) for a, b in zip(firsts[crossing], lasts[crossing], strict=True))
    return [origin + length * int(number) for number in np.unique(np.concatenate([firsts, *later]))]


def _own_samples(timeline: Timeline, device: int, begin: int, end: int, first: int, last: int) -> Rows:
    """A window may reach past its span. There it shows idle time, but not the counters of launches it leaves out."""
    before, after = _starting(timeline.launches, -MAX_TIME_NS, begin), _starting(timeline.launches, end, MAX_TIME_NS)
    low = min(int(before.end.max(where=before.device == device, initial=-MAX_TIME_NS)), first)
    high = max(int(after.start.min(where=after.device == device, initial=MAX_TIME_NS)), last)
    samples = _starting(timeline.samples, low - int(timeline.samples.duration.max(initial=0)), high)
    samples = samples[(samples.end > low) & (samples.device == device)]
    start = np.maximum(samples.start, low)
    return samples.having(start=start, duration=np.minimum(samples.end, high) - start)
