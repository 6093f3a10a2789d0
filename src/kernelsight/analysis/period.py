"""Finds the loop in a sequence of kernels, with no help from annotations.

A loop is known by an anchor: a kernel that comes back after the same number of launches, with the same kernels between.
Their order is ignored, since streams interleave differently each time.
"""

from dataclasses import dataclass

import numpy as np

from kernelsight.capture.rows import Array

MIN_KERNELS = 2
MAX_ANCHORS = 48
MAX_STRIDE = 4
MIN_LIKENESS = 0.85


@dataclass(frozen=True, slots=True)
class Period:
    anchor: int
    """The number of a kernel shape."""
    stride: int
    """How often the anchor is launched in one step."""
    length: int
    """Launches in one step."""
    coverage: float
    names: frozenset[int]

    def is_regular(self, lengths: Array) -> Array:
        return _near(lengths, self.length)


def find_period(kernels: Array, names: Array) -> Period | None:
    """`kernels` are the shapes in order of launch, and `names` the same launches by name."""
    counts = np.bincount(kernels)
    periods = [
        period
        for anchor in _anchors(kernels, counts)
        if (period := _period(anchor, np.flatnonzero(kernels == anchor), names))
    ]
    if not periods:
        return None
    best = max(period.coverage for period in periods)
    likely = sorted((p for p in periods if p.coverage >= max(best / 2, 0.3)), key=lambda p: (-p.length, -p.coverage))
    chosen = likely[0] if likely else None
    # The layers of a model repeat within a step, and logging repeats over many. The step is the shortest loop that has
    # nearly all the kernels of the longest.
    for shorter in likely[1:]:
        assert chosen
        if shorter.length < 0.75 * chosen.length and len(shorter.names) >= 0.9 * len(likely[0].names):
            chosen = shorter
    return chosen


def _anchors(kernels: Array, counts: Array) -> list[int]:
    """A few kernels for each number of launches, favouring numbers that many kernels share, then rare ones."""
    first_seen = np.zeros(len(counts), np.int64)
    first_seen[kernels[::-1]] = np.arange(len(kernels) - 1, -1, -1)
    values, sharing = np.unique(counts[counts >= 2], return_counts=True)
    anchors: list[int] = []
    for count in values[np.lexsort((values, -np.minimum(sharing, 3)))][: MAX_ANCHORS // 2]:
        alike = np.flatnonzero(counts == count)
        alike = alike[np.argsort(first_seen[alike])]
        anchors += dict.fromkeys([int(alike[-1]), int(alike[len(alike) // 2])])
    return anchors


def _period(anchor: int, positions: Array, names: Array) -> Period | None:
    best = None
    for stride in range(1, min(MAX_STRIDE, len(positions) - 1) + 1):
        marks = positions[::stride]
        lengths = np.diff(marks)
        length = int(np.sort(lengths)[len(lengths) // 2])
        regular = marks[:-1][_near(lengths, length)]
        if length < MIN_KERNELS or not len(regular):
            continue
        # With only two anchors, the launches on either side of them must make the second step.
        starts = regular if len(regular) > 1 else np.array([0, len(names) - length])
        if len(regular) == 1 and not (len(lengths) == 1 and 1.9 * length <= len(names) <= 2.5 * length):
            continue
        probes = starts[np.unique(np.linspace(0, len(starts) - 1, 6).astype(int))]
        mixes = [np.bincount(names[start : start + length], minlength=names.max() + 1) for start in probes]
        typical = mixes[len(mixes) // 2]
        likeness = sorted(np.minimum(mix, typical).sum() / length for mix in mixes)[(len(mixes) - 1) // 2]
        coverage = min((len(regular) + 1) * length / len(names), 1.0)
        if (
            likeness >= MIN_LIKENESS
            and np.count_nonzero(typical) >= MIN_KERNELS
            and (not best or coverage > 1.25 * best.coverage)
        ):
            best = Period(anchor, stride, length, coverage, frozenset(np.flatnonzero(typical).tolist()))
        if best and best.coverage > 0.8:
            break
    return best


def _near(lengths: Array, length: int) -> Array:
    near: Array = np.abs(lengths - length) <= length // 20
    return near
