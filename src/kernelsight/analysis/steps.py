"""The steps of a training or decoding loop: where each begins, which are warm-up, and what a typical one holds."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from kernelsight.analysis.period import Period, find_period
from kernelsight.capture.capture import Capture
from kernelsight.capture.rows import Array, Rows, factorize, look_up
from kernelsight.core.taxonomy import PHASES

SAMPLE_LAUNCHES = 200_000
MAX_STEPS = 1_000_000
MAX_LISTED_STEPS = 10_000
MAX_MEASURED_CELLS = 4_000_000
WARM_UP_FACTOR = 1.5


@dataclass(frozen=True, slots=True)
class Lane:
    """One process on one GPU. Steps are those of the busiest."""

    process: int
    device: int

    def of(self, launches: Rows) -> Rows:
        return launches[(launches.process == self.process) & (launches.device == self.device)]


@dataclass(frozen=True, slots=True)
class Loop:
    """The steps in figures. Those of a typical step are medians over the steady ones."""

    count: int
    warm_up: int
    warm_up_ns: int
    launches: int
    typical_ns: int
    p10_ns: int
    p90_ns: int
    kernel_time_ns: int
    phase_time_ns: dict[str, int]
    device: int
    edges: list[int]
    """Where the first steps begin and end."""


class Steps:
    """Made by `find_steps`; `add` then takes the labelled launches, a slice at a time."""

    def __init__(self, lane: Lane, period: Period, edges: Array, regular: Array, kernel_names: int) -> None:
        self.lane, self.launches, self.edges = lane, period.length, edges
        """Step `i` runs from `edges[i]` to `edges[i + 1]`."""
        durations = np.diff(edges)
        settled = np.median(durations[regular][regular.sum() // 2 :])
        self.warm_up = int(np.argmax(regular & (durations <= WARM_UP_FACTOR * settled)))
        steady = np.flatnonzero(regular & (np.arange(len(regular)) >= self.warm_up))
        # The last step ends with its last kernel, and lacks the pause that follows each of the others.
        timed = steady[steady < len(regular) - 1]
        self.durations: Array = durations[timed if len(timed) else steady]
        count = min(len(steady), 2000, max(MAX_MEASURED_CELLS // kernel_names, 8))
        measured = steady[np.linspace(0, len(steady) - 1, count).astype(int)]
        self._row_of_step = np.full(len(regular) + 1, -1)
        self._row_of_step[measured] = np.arange(count)
        self.by_name = np.zeros((count, kernel_names), np.int64)
        """Kernel time in each of an even sample of the steady steps."""
        self.by_phase = np.zeros((count, len(PHASES)), np.int64)
        self.launches_by_name, self.launches_by_phase = (
            np.zeros(kernel_names, np.int64),
            np.zeros(len(PHASES), np.int64),
        )
        """In those steps together."""

    def __len__(self) -> int:
        return len(self.edges) - 1

    @property
    def steady_from(self) -> int:
        return int(self.edges[self.warm_up])

    def loop(self) -> Loop:
        phases = np.median(self.by_phase, axis=0).astype(int)
        p10, median, p90 = np.percentile(self.durations, [10, 50, 90]).astype(int).tolist()
        return Loop(
            count=len(self),
            warm_up=self.warm_up,
            warm_up_ns=self.steady_from - int(self.edges[0]),
            launches=self.launches,
            typical_ns=median,
            p10_ns=p10,
            p90_ns=p90,
            kernel_time_ns=int(np.median(self.by_phase.sum(axis=1))),
            phase_time_ns={PHASES[phase]: int(phases[phase]) for phase in np.argsort(-phases) if phases[phase]},
            device=self.lane.device,
            edges=self.edges[: self.warm_up + MAX_LISTED_STEPS].tolist(),
        )

    def add(self, launches: Rows) -> None:
        launches = self.lane.of(launches.only("start", "duration", "process", "device", "name", "phase"))
        cuts = np.searchsorted(launches.start, self.edges)
        row = look_up(
            self._row_of_step, np.repeat(np.arange(-1, len(self) + 1), np.diff(np.r_[0, cuts, len(launches)]))
        )
        launches = launches.having(row=row)[row >= 0]
        for table, column in ((self.by_name, launches.name), (self.by_phase, launches.phase)):
            np.add.at(table.reshape(-1), launches.row * table.shape[1] + column, launches.duration)
        self.launches_by_name += np.bincount(launches.name, minlength=len(self.launches_by_name))
        self.launches_by_phase += np.bincount(launches.phase, minlength=len(PHASES))


def find_steps(capture: Capture, name_of_kernel: Array) -> Steps | None:
    filled = [index for index, piece in enumerate(capture.manifest.slices) if piece["launches"]]
    if not filled:
        return None
    sizes = np.cumsum([capture.manifest.slices[index]["launches"] for index in filled])
    middle = filled[int(np.searchsorted(sizes, sizes[-1] // 2))]
    launches = _read(capture, middle)
    codes, examples = factorize(launches.process, launches.device)
    busiest = examples[np.argmax(np.bincount(codes, launches.duration))]
    lane = Lane(int(launches.process[busiest]), int(launches.device[busiest]))
    launches = lane.of(launches)

    def pieces() -> Iterator[Rows]:
        return (launches if index == middle else lane.of(_read(capture, index)) for index in filled)

    sample = launches.kernel[max(len(launches) - SAMPLE_LAUNCHES, 0) // 2 :][:SAMPLE_LAUNCHES]
    period = find_period(sample, name_of_kernel[sample])
    if not period:
        return None
    # What repeats inside one graph launch is a model's layers.
    anchors = launches[launches.kernel == period.anchor][:: period.stride]
    if len(np.unique(anchors.call_start)) < 0.75 * len(anchors):
        return None
    marks = _first_launches(pieces(), period)
    regular = period.is_regular(np.diff(marks))
    if regular.sum() < 2:
        return None
    return Steps(lane, period, _times_of(pieces(), marks), regular, int(name_of_kernel.max()) + 1)


def _read(capture: Capture, index: int) -> Rows:
    return capture.read("launches", index, "start", "duration", "process", "device", "kernel", "call_start")


def _first_launches(pieces: Iterator[Rows], period: Period) -> Array:
    """The position of each step's first launch, and of the one after the last step."""
    found, total, seen = [], 0, 0
    for launches in pieces:
        if seen < MAX_STEPS * period.stride:
            found.append(total + np.flatnonzero(launches.kernel == period.anchor))
            seen += len(found[-1])
        total += len(launches)
    anchors = np.concatenate(found)[:: period.stride]

    # The anchor lies somewhere inside the step. A recording that begins or ends with a whole step shows where.
    before, after = int(anchors[0]), total - int(anchors[-1])
    offset = period.length - after if after <= period.length else 0
    if before < period.length and not (after <= period.length and offset <= before):
        offset = before
    marks = np.append(anchors, anchors[-1] + period.length) - offset
    inside: Array = marks[(marks >= 0) & (marks <= total)]
    return inside


def _times_of(pieces: Iterator[Rows], positions: Array) -> Array:
    times, total, reach = [], 0, np.iinfo(np.int64).min
    for launches in pieces:
        here = positions[(positions >= total) & (positions < total + len(launches))]
        times.append(launches.start[here - total])
        total += len(launches)
        reach = int(launches.end.max(initial=reach))
    edges = np.concatenate(times)
    return edges if len(edges) == len(positions) else np.append(edges, reach)
