"""Splits one launch into phases, and holds them against its device markers."""

from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import pairwise

import numpy as np

from kernelsight.analysis.regions import label_of
from kernelsight.capture.capture import Capture
from kernelsight.capture.rows import Array, mapped
from kernelsight.core.findings import Place
from kernelsight.core.taxonomy import L1, UNKNOWN
from kernelsight.phases import binning
from kernelsight.phases.model import Prediction

SMOOTHING = 5
"""A bin takes the commonest answer of this many around it, so that a flicker is not a phase."""
MARKER_BINS = 1024
SURE, LEAST_SHARE = 0.8, 0.05
_ALIKE = {"conv": "matmul", "loss": "softmax"}
"""These often run the same code, and the model may waver between them."""


@dataclass(frozen=True, slots=True)
class Segment:
    start_ns: int
    end_ns: int
    l1: str
    confidence: float | None = None
    """None where the phase is `unknown`, or comes from markers."""


@dataclass(frozen=True, slots=True)
class Split:
    kernel: str
    place: Place
    segments: list[Segment]
    """Inferred. They follow one another, and fill the launch."""
    marked: list[Segment]
    """Where there are `phase:CLASS` regions: the class with the most warp time."""
    agreement: float | None = None
    """The share of the marked time in which the inferred phase is the same. `unknown` counts as wrong."""

    @property
    def duration_ns(self) -> int:
        return self.place.length_ns

    @property
    def has_phases(self) -> bool:
        """An ordinary kernel's start and tail look like other work, so it takes two sure phases of some length."""
        sure = [replace(one, l1=_ALIKE.get(one.l1, one.l1)) for one in self.segments if (one.confidence or 0) >= SURE]
        return sum(share >= LEAST_SHARE for share in self.shares(sure).values()) > 1

    def shares(self, segments: Sequence[Segment]) -> dict[str, float]:
        """Of the launch, in order of first appearance."""
        times = Counter[str]()
        for segment in segments:
            times[segment.l1] += segment.end_ns - segment.start_ns
        return {name: time / self.duration_ns for name, time in times.items()}


def split_of(kernel: str, place: Place, edges: Array, prediction: Prediction, own: Array) -> Split:
    """`own` has the bins that the launch had to itself. Others between them are `unknown`."""
    first, last = int(own[0]), int(own[-1]) + 1
    classes = np.full(last - first, -1)
    classes[own - first] = prediction.l1[own]
    kinds = np.unique(classes)
    classes = kinds[np.argmax([np.convolve(classes == kind, np.ones(SMOOTHING), "same") for kind in kinds], axis=0)]
    times = [place.start_ns, *edges[first + 1 : last].tolist(), place.end_ns]
    segments = []
    for start, end, kind in _runs(classes):
        confidence = round(float(prediction.probabilities[first + start : first + end, kind].mean()), 3)
        segments.append(Segment(times[start], times[end], *((L1[kind], confidence) if kind >= 0 else (UNKNOWN, None))))
    return Split(kernel, place, segments, [])


def with_markers(splits: Sequence[Split], capture: Capture) -> list[Split]:
    if not (splits and capture.count("regions")):
        return list(splits)
    edges = [split.place.start_ns + _steps(split.duration_ns) for split in splits]
    times: dict[int, Array] = defaultdict(lambda: np.zeros((len(L1), MARKER_BINS), np.int64))
    for index in range(len(capture.manifest.slices)):
        regions = capture.read("regions", index, "start", "duration", "device", "name")
        regions = regions.having(l1=mapped(regions.name, lambda name: _class_of(capture.names[name])))
        for number, place in enumerate(split.place for split in splits):
            first, last = np.searchsorted(regions.start, [place.start_ns, place.end_ns])
            own = regions[first:last]
            for rows in own[(own.l1 >= 0) & (own.device == place.device) & (own.end <= place.end_ns)].split("l1"):
                times[number][rows.l1[0]] += binning.summed(rows.start, rows.end, edges[number])
    return [_compared(split, edges[n], times[n]) if n in times else split for n, split in enumerate(splits)]


def _compared(split: Split, edges: Array, times: Array) -> Split:
    classes = np.where(times.any(axis=0), times.argmax(axis=0), -1)
    marked = [Segment(int(edges[start]), int(edges[end]), L1[kind]) for start, end, kind in _runs(classes) if kind >= 0]
    if not marked:
        return split
    starts = [segment.start_ns for segment in split.segments]
    inferred = np.array([segment.l1 for segment in split.segments])
    at_middles = inferred[np.searchsorted(starts, edges[:-1] + np.diff(edges) // 2, "right") - 1]
    same = (at_middles == np.array(L1)[classes])[classes >= 0]
    return replace(split, marked=marked, agreement=round(float(same.mean()), 3))


def _steps(duration: int) -> Array:
    return np.linspace(0, duration, MARKER_BINS + 1).astype(np.int64)


def _class_of(name: str) -> int:
    label = label_of(name)
    return L1.index(label.l1) if label and label.l1 in L1 else -1


def _runs(values: Array) -> Iterator[tuple[int, int, int]]:
    for start, end in pairwise([0, *(np.flatnonzero(np.diff(values)) + 1).tolist(), len(values)]):
        yield start, end, int(values[start])
