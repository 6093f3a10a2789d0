"""Cuts a capture into traces of 512 bins."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from weakref import WeakKeyDictionary

import numpy as np

from kernelsight.capture.capture import MAX_TIME_NS, Capture
from kernelsight.capture.rows import Array, Rows, factorize, sum_by
from kernelsight.capture.schema import TIMELINE, no_rows
from kernelsight.core.errors import InputError
from kernelsight.core.taxonomy import L1, L2, UNKNOWN, UNLABELLED, Label
from kernelsight.corpus.facts import kernel_facts
from kernelsight.corpus.trace import BINS, KernelFacts, Parameters, Trace
from kernelsight.phases import binning
from kernelsight.phases.groups import Group, Labeller
from kernelsight.phases.inputs import live_rows
from kernelsight.phases.labels import marker_of
from kernelsight.phases.operators import label_operator

MAX_WINDOWS = 1_000_000

# Reports' further phases, where all their work is of one class. The others mix several, and stay unlabelled.
NEAREST_CLASS = {"optimizer": "elementwise", "rope": "elementwise", "kv_cache": "memory_movement"}


@dataclass(frozen=True, eq=False)
class _Timeline:
    """What windows are cut from. Each is in order of `start`, and has `duration` and `device`."""

    launches: Rows
    regions: Rows
    samples: Rows


# The collector asks one capture for many spans.
_timelines = WeakKeyDictionary[Capture, _Timeline]()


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
        _timelines[capture] = _read_timeline(capture)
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


def _own_samples(timeline: _Timeline, device: int, begin: int, end: int, first: int, last: int) -> Rows:
    """A window may reach past its span. There it shows idle time, but not the counters of launches it leaves out."""
    before, after = _starting(timeline.launches, -MAX_TIME_NS, begin), _starting(timeline.launches, end, MAX_TIME_NS)
    low = min(int(before.end.max(where=before.device == device, initial=-MAX_TIME_NS)), first)
    high = max(int(after.start.min(where=after.device == device, initial=MAX_TIME_NS)), last)
    samples = _starting(timeline.samples, low - int(timeline.samples.duration.max(initial=0)), high)
    samples = samples[(samples.end > low) & (samples.device == device)]
    start = np.maximum(samples.start, low)
    return samples.having(start=start, duration=np.minimum(samples.end, high) - start)


def _read_timeline(capture: Capture) -> _Timeline:
    labeller = Labeller(capture)
    launches = labeller.labelled(
        _whole(capture, "launches", "start", "duration", "device", "kernel", "scope", "operator")
    )
    labels = [_without_override(group) for group in labeller.groups]
    launches = _classed(launches.only("start", "duration", "device", "kernel"), labels, launches.group)
    return _Timeline(launches, _regions(capture), _whole(capture, "samples", *TIMELINE["samples"]))


def _class_ids(label: Label) -> tuple[int, int]:
    """The L1 and L2 ids, or -1."""
    l1 = NEAREST_CLASS.get(label.l1, label.l1)
    return L1.index(l1) if l1 in L1 else -1, L2.index(label.l2) if label.l2 else -1


def _without_override(group: Group) -> Label:
    """Reports show a copy inside an operator as a copy. In the dataset it belongs to that operator."""
    if group.operator and group.label.source == "name" and group.label.l1 == "memory_movement":
        launched = label_operator(group.operator)
        return group.label if launched == UNLABELLED else launched
    return group.label


def _regions(capture: Capture) -> Rows:
    regions = _whole(capture, "regions", "start", "duration", "device", "sm", "name")
    codes, examples = factorize(regions.name)
    markers = (marker_of([capture.names[name]]) for name in regions.name[examples])
    labels = [Label.of(marker or UNKNOWN, "marker") for marker in markers]
    return _classed(regions.only("start", "duration", "device", "sm"), labels, codes)


def _classed(rows: Rows, labels: list[Label], which: Array) -> Rows:
    l1, l2 = np.array([_class_ids(label) for label in labels], np.int32).reshape(-1, 2).T
    return rows.having(l1=l1[which], l2=l2[which])


def _whole(capture: Capture, table: str, *columns: str) -> Rows:
    parts = [capture.read(table, index, *columns) for index in range(len(capture.manifest.slices))]
    return Rows.concat(parts or [no_rows({name: TIMELINE[table][name] for name in columns})]).by_start()
