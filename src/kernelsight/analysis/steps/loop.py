"""Which steps are warm-up, cut off or steady, and what a typical one of each kind holds."""

from dataclasses import asdict, dataclass, replace

import numpy as np

from kernelsight.analysis.periods import Periods
from kernelsight.analysis.steps import kinds
from kernelsight.analysis.steps.annotated import LABELS
from kernelsight.analysis.steps.bounds import placed
from kernelsight.analysis.steps.lane import Cuts, Lane
from kernelsight.analysis.steps.nesting import TRAINING
from kernelsight.capture.intervals import Intervals
from kernelsight.capture.rows import Array, Rows, groups, look_up
from kernelsight.core.taxonomy import PHASES
from kernelsight.core.units import counted

MAX_LISTED_STEPS = 10_000
MAX_KEPT_STEPS = 200_000
MAX_BATCHES = 2_000
MAX_MEASURED_CELLS = 4_000_000
WARM_UP_FACTOR = 1.5
WARM_UP_SLACK = 3
"""How many more slow steps than its baseline a changed program may begin with."""
MIN_UNOBSERVED = 3
"""Steps in which operators were observed are left out only if this many of their kind remain."""


@dataclass(frozen=True, slots=True)
class Kind:
    """Steady steps that launch the same work, and the medians over them."""

    name: str | None
    """`prefill` or `decode`, where the run says so."""
    count: int
    launches: int
    typical_ns: int
    p10_ns: int
    p90_ns: int
    kernel_time_ns: int
    phase_time_ns: dict[str, int]


@dataclass(frozen=True, slots=True)
class Loop(Kind):
    """The figures of the commonest kind of step, but the `count` of all."""

    warm_up: int
    warm_up_ns: int
    cut_off: int
    """Steps after the warm-up that are not there whole."""
    observed: int
    """Steady steps in which the recorder observed operators, which slows the host."""
    left_out: int
    """Those of them that are in no kind's figures."""
    kinds: list[Kind]
    source: str
    range: str | None
    device: int
    start_edges: list[int]
    end_edges: list[int]
    """Where the first steps begin and end on the GPU."""
    host_edges: list[int]
    """When the host began to ask for each, and ended the last. Empty if there are over MAX_KEPT_STEPS."""


class Steps:
    """Made by `find_steps`; `add` then takes the labelled launches, a slice at a time."""

    def __init__(
        self, lane: Lane, cuts: Cuts, labels: Array, vocabulary: kinds.Vocabulary, baseline: "Steps | None"
    ) -> None:
        self.lane, self._cuts = lane, cuts
        table = kinds.measure(lane, cuts.edges)
        lost = lane.lost_between(cuts.edges)
        self._number, self.host_edges = lane.steps_among(cuts.edges, table.steps.launches)
        """Each step's position among the cuts. And when the host began to ask for each, and ended the last."""
        table = kinds.StepTable(table.steps[self._number], table.mix[self._number])
        lost, self.labels, self.steps = lost[self._number], labels[self._number], table.steps
        # If nearly every step lost something, their lengths are still all that there is to know.
        whole = self.steps.launches > 0
        if 4 * np.count_nonzero(~lost) >= len(lost):
            whole &= ~lost
        known = (selected := lane.capture.manifest.selected) and selected.steps
        opens_run = bool(known and self._number[0] == 0 and self.steps.first[0] <= known.steady_from)
        self.steps = placed(lane, self.steps, self.host_edges, whole, opens_run=opens_run)
        self.edges: Array = np.append(self.steps.start, self.steps.end[-1])
        """Each step's start, and the last one's end."""

        self._kind = kinds.sort_into_kinds(table, self.labels, vocabulary)
        self._kind = kinds.split_by_stage(self._kind, self.steps)
        main = self._main_kind(whole)
        variant = self._variants(table, main)
        whole[-1] &= not (variant[-1] and self.steps.launches[-1] < self.steps.launches[main].min())
        if cuts.source == "optimizer" or _trains(table.mix[main[0]], vocabulary):
            # Training has no prefill. An odd first step there is libraries trying kernels out.
            variant[0] |= np.count_nonzero(self._kind == self._kind[0]) == 1 and main[0] > 0
        is_past_start_up = bool(known and self.steps.last[0] > known.steady_from)
        self.warm_up = 0 if is_past_start_up else self._count_warm_up(main, variant | ~whole, baseline)
        steady = np.flatnonzero(whole & (np.arange(len(self)) >= self.warm_up))
        self.members = sorted(
            (steady[at] for at in groups(self._kind[steady])), key=lambda own: (own[-1] != main[-1], -len(own))
        )
        """The steady steps of each kind, the commonest first."""
        # What a run does once before its loop, such as a prefill, is not paid in every step.
        looping = min(own[0] for own in self.members if len(own) > 1 or own[-1] == main[-1])
        self.steady_from = int(self.steps.began[0 if is_past_start_up else looping])
        # The pause before the first steady step is start-up's.
        is_steady = self.steps.start > (known.steady_from if known and is_past_start_up else self.steady_from)
        self.steps = self.steps.having(is_timed=self.steps.is_timed & is_steady)
        self._leave_out_observed()
        self._make_batches()

    def __len__(self) -> int:
        return len(self.steps)

    @property
    def source(self) -> str:
        return self._cuts.source

    @property
    def range(self) -> str | None:
        return self._cuts.range

    def add(self, launches: Rows, graphs: Rows, index: int) -> None:
        """`launches` have `name`, `phase` and `own`, and are those of the slice at `index`."""
        graphs = graphs.having(
            own=graphs.duration,
            name=np.full(len(graphs), self.lane.graph_name),
            phase=np.full(len(graphs), len(PHASES)),
        )
        columns = ("start", "own", "name", "phase", "process", "device", "stream", "call_start", "call_duration")
        work = self.lane.own(Rows.concat([launches.only(*columns), graphs.only(*columns)]).by_start(), index)
        batch = look_up(self._batch_of_cut, np.searchsorted(self._cuts.edges, work.asked, side="right") - 1)
        work = work.only("own", "name", "phase").having(batch=batch)[batch >= 0]
        kind = self.batches.kind[work.batch]
        for tally, column in ((self.by_name, work.name), (self.by_phase, work.phase)):
            width = tally.time.shape[1]
            np.add.at(tally.time.reshape(-1), work.batch * width + column, work.own)
            tally.launches.reshape(-1)[:] += np.bincount(kind * width + column, minlength=tally.launches.size)

    def durations(self, members: Array) -> Array:
        """A step whose own pause is unknown, or none of the steady state's, gets the usual one of these steps."""
        steps = self.steps[members]
        spans = steps.end - steps.first
        pauses = (steps.duration - spans)[steps.is_timed]
        pause = int(np.median(pauses)) if len(pauses) else 0
        return np.where(steps.is_timed | steps.has_pause, steps.duration, spans + pause)

    def timed(self, members: Array) -> Array:
        """Those whose pauses count, or all if none's does."""
        is_timed = self.steps.is_timed[members]
        return members[is_timed] if is_timed.any() else members

    def timings(self, members: Array) -> Array:
        """What a typical step is the median of."""
        return self.durations(self.timed(members))

    def loop(self) -> Loop:
        described = [self._describe(number) for number in range(len(self.members))]
        listed = self.steps[: self.warm_up + MAX_LISTED_STEPS]
        return Loop(
            **asdict(replace(described[0], count=len(self))),
            warm_up=self.warm_up,
            warm_up_ns=int(self.steps.first[self.warm_up] - self.edges[0]),
            cut_off=len(self) - self.warm_up - sum(map(len, self.members)) - self.left_out,
            observed=self.observed,
            left_out=self.left_out,
            kinds=described,
            source=self._cuts.source,
            range=self.range,
            device=self.lane.device,
            start_edges=listed.start.tolist(),
            end_edges=listed.end.tolist(),
            host_edges=self.host_edges.tolist() if len(self) <= MAX_KEPT_STEPS else [],
        )

    def _describe(self, kind: int) -> Kind:
        steps, rows = self.steps[self.members[kind]], self.batches.kind == kind
        p10, median, p90 = np.percentile(self.timings(self.members[kind]), [10, 50, 90]).astype(int).tolist()
        per_step = self.by_phase.time[rows, : len(PHASES)] / self.batches.steps[rows, None]
        phases = np.median(per_step, axis=0).astype(int)
        return Kind(
            name=LABELS[self.labels[self.members[kind][0]]] or None,
            count=len(steps),
            launches=int(np.sort(steps.launches)[len(steps) // 2]),
            typical_ns=median,
            p10_ns=p10,
            p90_ns=p90,
            kernel_time_ns=int(np.median(steps.kernel_time)),
            phase_time_ns={PHASES[phase]: int(phases[phase]) for phase in np.argsort(-phases) if phases[phase]},
        )

    def _main_kind(self, whole: Array) -> Array:
        """The steps of the commonest kind. Of two as common, the later, unless it is a stump of the earlier."""
        steps = np.flatnonzero(whole)
        members = [steps[at] for at in groups(self._kind[steps])]
        longest = self.steps.launches[steps].max()

        def rank(own: Array) -> tuple[bool, int, bool, int]:
            label = LABELS[self.labels[own[0]]]
            is_stump = not label and own[0] == len(self) - 1 and 2 * self.steps.launches[own[0]] < longest
            return label != "warm-up", len(own), not is_stump, own[-1]

        return max(members, key=rank)

    def _variants(self, table: kinds.StepTable, main: Array) -> Array:
        """Marks the steps of other kinds that are a main one with something added or left out."""
        example, launches = main[len(main) // 2], self.steps.launches
        contained = kinds.common(table.mix, table.mix[example]) >= kinds.ALIKE * np.minimum(launches, launches[example])
        as_long = np.minimum(launches, launches[example]) >= kinds.ALIKE * np.maximum(launches, launches[example])
        variant: Array = contained & ~as_long & (self.labels == self.labels[example])
        return variant

    def _count_warm_up(self, main: Array, odd: Array, baseline: "Steps | None") -> int:
        later = main[len(main) // 2 :]
        steps, settled = self.steps, self.steps[later]
        is_main = self._kind == self._kind[main[0]]
        odd = odd | ((self.labels == LABELS.index("warm-up")) & ~is_main)
        slow = steps.last - steps.first > WARM_UP_FACTOR * np.median(settled.last - settled.first)
        if settled.followed.any():
            # The steady state begins with a step's first kernel, so a long pause makes warm-up of the step before it.
            to_next = np.diff(steps.first, append=steps.first[-1])
            usual = np.median(to_next[later][settled.followed])
            slow |= steps.followed & (to_next > WARM_UP_FACTOR * usual)
        slow &= is_main
        if baseline:
            # Otherwise a regression in the first steps would pass for warm-up, or a slow first step count in one run.
            is_same = len(self) == len(baseline) and steps.launches.sum() == baseline.steps.launches.sum()
            slow[baseline.warm_up + (0 if is_same and not baseline.warm_up else WARM_UP_SLACK) :] = False
            slow[: min(baseline.warm_up, len(self) // 2)] = True
        count = _leading(odd | slow)
        # A first request's prefill is like any other, though the decode steps after it are still being tuned.
        passed = np.flatnonzero(slow[: _leading(odd | slow | ~is_main)])
        if len(passed) and passed[-1] > count:
            longer = int(passed[-1]) + _leading((odd | slow)[passed[-1] :])
            others = self._kind[:longer][~(odd | slow)[:longer]]
            count = longer if np.isin(others, self._kind[longer:]).all() else count
        return min(count, int(main[-1]))

    def _leave_out_observed(self) -> None:
        """Any process's observing counts, since one slow rank holds up the others."""
        rows = self.lane.capture.numbers("observed", "start", "duration").by_start()
        times, cuts = Intervals(rows.start, rows.end), self._cuts.edges
        observed = times.time_within(cuts[self._number], cuts[self._number + 1]) > 0
        self.observed = sum(int(observed[own].sum()) for own in self.members)
        out = np.zeros(len(self), bool)
        for kind, own in enumerate(self.members):
            if np.count_nonzero(~observed[own]) >= MIN_UNOBSERVED:
                out[own], self.members[kind] = observed[own], own[~observed[own]]
        self.observed_out, self.left_out = out, int(out.sum())
        # The host may still be in an observed step during the pause before the next.
        self.steps = self.steps.having(is_timed=self.steps.is_timed & ~np.append(False, out[:-1]))

        # A nanosecond's lead takes in the gap that a step's first work ends.
        steps = self.steps[out]
        spans = Rows(start=steps.first - 1, duration=steps.last - steps.first + 1)
        spans = Rows.concat([spans, self._observed_within(rows, out)]).by_start()
        self.periods = Periods(self.steady_from, Intervals(spans.start, spans.end).merged())

    def _observed_within(self, observed: Rows, out: Array) -> Rows:
        """The observed times that reach into a step that is left out."""
        cuts, number = self._cuts.edges, self._number[out]
        return observed[Intervals(cuts[number], cuts[number + 1]).time_within(observed.start, observed.end) > 0]

    def _make_batches(self) -> None:
        """Times by name are kept for each steady step, or in a long run for batches of neighbours."""
        names, steady = self.lane.graph_name + 1, sum(map(len, self.members))
        size = -(-steady // min(MAX_BATCHES, max(MAX_MEASURED_CELLS // names, 8)))
        self._batch_of_cut = np.full(len(self._cuts.edges), -1)
        parts, count = [], 0
        for kind, members in enumerate(self.members):
            batch = np.arange(len(members)) // size
            self._batch_of_cut[self._number[members]] = count + batch
            parts.append(Rows(steps=np.bincount(batch), first=members[::size], kind=np.full(batch[-1] + 1, kind)))
            count += len(parts[-1])
        self.batches = Rows.concat(parts)
        self.by_name, self.by_phase = (Tally.empty(count, len(parts), width) for width in (names, len(PHASES) + 1))


@dataclass(frozen=True, slots=True)
class Tally:
    """By name or by phase. The last column is for graphs that were timed whole."""

    time: Array
    """For each batch of steps."""
    launches: Array
    """For each kind of step."""

    @classmethod
    def empty(cls, batches: int, kinds: int, width: int) -> "Tally":
        return cls(np.zeros((batches, width), np.int64), np.zeros((kinds, width), np.int64))


def observed_steps(loop: Loop) -> str:
    """The end of a sentence, for a loop that has some."""
    start = f"operators were observed in {counted(loop.observed, 'step')}, which slows the host"
    if loop.left_out == loop.observed:
        return f"{start}, so {'it is' if loop.left_out == 1 else 'they are'} left out."
    left_out = f"{loop.left_out:,} left out, and too few remain to leave out the rest"
    return f"{start}: {left_out if loop.left_out else 'there are too few others to leave any out'}."


def _leading(marks: Array) -> int:
    return int(np.argmin(np.append(marks, False)))


def _trains(mix: Array, vocabulary: kinds.Vocabulary) -> bool:
    return len(mix) == len(vocabulary.role) and bool((vocabulary.role[mix > 0] & TRAINING).any())
