"""One pass over a capture, which gathers all that the summary and the rules draw on."""

from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from functools import cached_property

import numpy as np

from kernelsight.analysis.activities import Activity
from kernelsight.analysis.code import CodeMap
from kernelsight.analysis.collectives import Collectives
from kernelsight.analysis.context import Context, context_of
from kernelsight.analysis.copies import ExposedCopies
from kernelsight.analysis.covers import LONG_GAP_NS
from kernelsight.analysis.efficiency import Costs, Shapes
from kernelsight.analysis.idle import IdleLedger
from kernelsight.analysis.inferred.inference import Inference
from kernelsight.analysis.kernel.explanation import explain
from kernelsight.analysis.kernel.profile import of_capture
from kernelsight.analysis.lines import Lines
from kernelsight.analysis.memory import memory_of
from kernelsight.analysis.overlap import StreamClocks
from kernelsight.analysis.periods import Periods
from kernelsight.analysis.ranks import Ranks
from kernelsight.analysis.regions import Regions
from kernelsight.analysis.replay.excerpt import Excerpt
from kernelsight.analysis.replay.graph import Graph
from kernelsight.analysis.replay.pauses import Pauses
from kernelsight.analysis.replay.replay import Replay
from kernelsight.analysis.scopes import Families
from kernelsight.analysis.sequences import Launch, sequences_of
from kernelsight.analysis.sites import SiteNames
from kernelsight.analysis.steps import Steps, find_steps
from kernelsight.analysis.steps.loop import Loop
from kernelsight.analysis.usage import Usage
from kernelsight.capture.calls import CallKind, call_kinds
from kernelsight.capture.capture import MAX_TIME_NS, Capture, Slice
from kernelsight.capture.rows import Array, Catalog, Rows, sum_by
from kernelsight.capture.schema import TransferKind
from kernelsight.core.channels import channels_among
from kernelsight.core.progress import Progress
from kernelsight.phases.groups import Group, Labeller


class Evidence:
    def __init__(
        self,
        capture: Capture,
        progress: Progress,
        inference: Inference | None = None,
        *,
        step: str | None = None,
        baseline: Steps | None = None,
    ) -> None:
        self.capture, self.inference = capture, inference
        self.labeller = Labeller(capture, inference.labels if inference else None)
        self.groups = self.labeller.groups
        self.families = Families(capture)
        self.code = CodeMap(capture)
        self.sites = SiteNames(capture, self.families, self.code)
        self.steps = find_steps(capture, self.labeller, step, baseline)
        periods = self.steps.periods if self.steps else Periods()
        self.usage = Usage()
        self.excerpt = Excerpt(capture, self.steps)
        self.idle = IdleLedger(capture, self.families, self.code, periods, self.excerpt.times)
        self.lines = Lines(capture, self.code, periods)
        self.collectives = Collectives(capture)
        self.ranks = Ranks(capture.manifest.processes)
        self.regions = Regions(capture)
        self.transfers = {kind: Counter[str]() for kind in TransferKind}
        self.graphs = Counter[str]()
        self.copies = ExposedCopies(periods.steady_from, self.code)
        self.migrations = ExposedCopies(periods.steady_from, self.code)
        self.scope_launches, self.scope_time = (np.zeros(len(self.families) + 1, np.int64) for _ in range(2))
        """By family of scope, after a first entry for launches in none."""

        self.capturing = np.empty(0, np.int64)
        """When the capture of a graph began or ended."""

        self._marks_capture = np.isin(call_kinds(capture.names), [CallKind.BEGIN_CAPTURE, CallKind.END_CAPTURE])
        self._clocks = StreamClocks()
        self._running: list[Rows] = []
        self._done_until = -MAX_TIME_NS
        count = len(capture.manifest.slices)
        # Idle time is half the work, shares nothing with the rest, and NumPy lets go of the interpreter.
        with ThreadPoolExecutor(1) as beside:
            dividing = beside.submit(lambda: None)
            for index, piece in enumerate(capture.slices()):
                progress("Analysing", index / count)
                dividing.result()
                dividing = beside.submit(self.idle.add, piece)
                self._add(piece, index)
            dividing.result()
        self.ranks.add_waits(self.collectives.waits())
        self.memory = memory_of(capture, self.steps)
        self._add_totals()
        self.usage.share_samples(Catalog[object]().ids(map(work_of, self.groups)))
        self._add_profiles()
        self.steady_ns: Array = self.usage.time * (self.usage.last_start >= periods.steady_from)
        """The time of each group, and 0 for one that only start-up launches."""

    @cached_property
    def loop(self) -> Loop | None:
        return self.steps.loop() if self.steps else None

    @cached_property
    def context(self) -> Context:
        return context_of(self.capture, self.costs, self.steady_ns)

    @cached_property
    def costs(self) -> Costs:
        return Costs(self.capture, self.groups, self.usage)

    @cached_property
    def shapes(self) -> Shapes:
        return Shapes(self.costs)

    @cached_property
    def sequences(self) -> list[list[Launch]]:
        return sequences_of(self.capture, self.excerpt, self.groups, self.code)

    @cached_property
    def graph(self) -> Graph:
        excerpt = self.excerpt
        return Graph(excerpt.work, excerpt.waits, excerpt.idle_from, hides_waits=self.context.framework == "jax")

    @cached_property
    def pauses(self) -> Pauses:
        return Pauses(self.graph, self.idle.replayed)

    @cached_property
    def waits_for_batch(self) -> Array:
        """Marks the calls before which the host waited for other processes to load data."""
        shares = self.pauses.shares(lambda site: self.sites.likely_activity(site) == Activity.LOADER_WAIT)
        marked: Array = (shares > 0.5) & (self.graph.calls.delay >= LONG_GAP_NS)
        return marked

    @cached_property
    def replay(self) -> Replay | None:
        plan = self.excerpt.plan
        is_recorded = self.capture.manifest.source == "record"
        return Replay(plan, self.graph, self.waits_for_batch, is_recorded=is_recorded) if plan else None

    @property
    def kernel_time_ns(self) -> int:
        """The plain sum of durations."""
        return int(self.usage.summed.sum())

    @property
    def attributed_ns(self) -> int:
        """Kernel time, with what overlaps on one stream counted once. Phases and findings divide this."""
        return int(self.usage.time.sum())

    def _add(self, piece: Slice, index: int) -> None:
        last = index == len(self.capture.manifest.slices) - 1
        launches = self.labeller.labelled(piece.launches).having(own=self._clocks.own_time(piece.launches))
        self.usage.add(launches, len(self.groups))
        self.excerpt.add(piece.having(launches=launches), index)
        self.lines.add(launches)
        self.ranks.add(launches)
        self.collectives.add(piece.having(launches=launches))
        self.regions.add(piece, last)
        if self.steps:
            self.steps.add(launches, piece.graphs, index)
        if self._marks_capture.any():
            self.capturing = np.append(self.capturing, piece.calls.start[self._marks_capture[piece.calls.name]])
        scope = self.families.of_scopes(launches.scope) + 1
        self.scope_launches += np.bincount(scope, minlength=len(self.scope_time))
        self.scope_time += sum_by(scope, launches.own, len(self.scope_time))
        for rows in piece.transfers.split("kind"):
            kind = TransferKind(rows.kind[0]) if rows.kind[0] in list(TransferKind) else TransferKind.OTHER
            self.transfers[kind].update(
                count=len(rows),
                time_ns=int(rows.duration.sum()),
                bytes=int(np.maximum(rows.bytes, 0).sum()),
                pageable=int(rows.pageable.sum()),
            )
        self.graphs.update(launches=len(piece.graphs), time_ns=int(piece.graphs.duration.sum()))

        # A launch may run on into later slices.
        running = Rows.concat(
            [*self._running, launches.only("start", "duration", "own", "group", "phase", "process", "device")]
        )
        until = MAX_TIME_NS if last else int(launches.start.max(initial=self._done_until))
        self.usage.add_samples(piece.samples, running)
        self.ranks.add_overlap(running, self._done_until, until)
        managed = piece.transfers.managed
        self.copies.add(piece.transfers[~managed], running, self._done_until, until)
        self.migrations.add(piece.transfers[managed], running, self._done_until, until)
        self._running, self._done_until = [running[running.end > until]], until

    def _add_totals(self) -> None:
        totals = self.capture.numbers("totals", "kernel", "launches", "time", "deviation")
        none = np.full(len(totals), -1)
        totals = self.labeller.labelled(totals.having(operator=none, scope=none, device=none))
        self.usage.add_totals(totals, len(self.groups))

    def _add_profiles(self) -> None:
        profiles = {profile.kernel: profile for profile in of_capture(self.capture) if profile.is_measured}
        self.inside = {kernel: explain(profile).findings for kernel, profile in profiles.items()}
        for number, group in enumerate(self.groups):
            # Live samples saw the kernel among its neighbours, and replay saw it alone.
            if group.kernel in profiles and not self.usage.is_sampled(number):
                for channel, value in channels_among(profiles[group.kernel].metrics).items():
                    self.usage.add_measurement(number, channel, value)


def work_of(group: Group) -> object:
    """What the same kernel in each of a model's layers has in common."""
    return group.kernel, group.device, group.operator and (group.operator.name, group.operator.shapes)
