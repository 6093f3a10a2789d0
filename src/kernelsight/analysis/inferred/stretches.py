"""Finds the stretches in which a GPU was sampled without a break, holding one slice of the capture at a time."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from kernelsight.analysis.usage import owners
from kernelsight.capture.capture import MAX_TIME_NS, Capture
from kernelsight.capture.rows import Array, Rows
from kernelsight.core.progress import Progress
from kernelsight.phases import binning
from kernelsight.phases.inputs import Window, live_rows

MAX_SAMPLES = 1 << 14
"""In one stretch. It is more than the longest burst has."""


@dataclass(frozen=True, eq=False)
class Stretch:
    samples: Rows
    launches: Rows
    """All that overlap the samples, on their GPU."""

    @cached_property
    def edges(self) -> Array:
        """Of about one bin for each sample."""
        start, end = int(self.samples.start[0]), int(self.samples.end.max())
        width = max(int(np.median(self.samples.duration)), (end - start) // (2 * len(self.samples)), 1)
        return binning.equal_edges(start, width, max(round((end - start) / width), 1))

    @cached_property
    def owner(self) -> Array:
        """For each bin, the launch that has it to itself, or -1."""
        return owners(Rows(start=self.edges[:-1], duration=np.diff(self.edges)), self.launches)

    def window(self, measured: Mapping[int, Mapping[str, float]]) -> Window:
        used, kernel = np.unique(self.launches.kernel, return_inverse=True)
        known = [measured.get(number, {}) for number in used.tolist()]
        return Window(self.edges, live_rows(self.samples, self.edges), self.launches.having(kernel=kernel), known)


def stretches(capture: Capture, progress: Progress) -> Iterator[Stretch]:
    """Those in which a kernel ran. One that may go on in the next slice waits for it, with its launches."""
    count, left = len(capture.manifest.slices), capture.count("samples")
    waiting, running = list[Rows](), list[Rows]()
    for index in range(count):
        if not (left or waiting):
            return
        progress("Reading counters with the model", index / count)
        new = capture.read("samples", index)
        left -= len(new)
        samples = Rows.concat([*waiting, new]).by_start()
        started = capture.read("launches", index, "start", "duration", "device", "kernel", "scope", "operator")
        launches, waiting = Rows.concat([*running, started]), []
        seen = max(int(rows.start.max(initial=-MAX_TIME_NS)) for rows in (launches, samples))
        for taken in samples.split("device"):
            here = launches[launches.device == taken.device[0]]
            reach = np.maximum.accumulate(here.end)
            for burst in _unbroken(taken):
                start, end = int(burst.start[0]), int(burst.end.max())
                if index < count - 1 and end + int(burst.duration[-1]) >= seen:
                    waiting.append(burst)
                    continue
                near = here[np.searchsorted(reach, start, "right") : np.searchsorted(here.start, end)]
                if len(near := near[near.end > start]):
                    yield Stretch(burst, near)
        running = [launches[launches.end > min([seen, *(int(burst.start[0]) for burst in waiting)])]]


def _unbroken(samples: Rows) -> Iterator[Rows]:
    breaks = np.flatnonzero(samples.start[1:] - samples.end[:-1] > samples.duration[:-1]) + 1
    for first, last in zip([0, *breaks.tolist()], [*breaks.tolist(), len(samples)], strict=True):
        yield from (samples[at : min(at + MAX_SAMPLES, last)] for at in range(first, last, MAX_SAMPLES))
