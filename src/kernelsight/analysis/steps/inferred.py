"""Infers the steps of a run that does not declare them, from graph replays, repeated ranges and kernels."""

from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from kernelsight.analysis.blockers import blocker_of_names
from kernelsight.analysis.scopes import scramble
from kernelsight.analysis.steps import nesting
from kernelsight.analysis.steps.annotated import Annotations
from kernelsight.analysis.steps.kinds import Vocabulary
from kernelsight.analysis.steps.lane import Cuts, Lane
from kernelsight.analysis.steps.period import Anchors, Period, matching, near, period_of, shared, without_strays
from kernelsight.capture.rows import Array, Rows, look_up
from kernelsight.capture.schema import TransferKind

SAMPLE_LAUNCHES = 300_000
MAX_STEPS = 1_000_000
MIN_COVERAGE = 0.25
MIN_TIME_SHARE, FEW_TURNS = 0.05, 3
WHOLE = 0.8
"""The share of a turn's launches that a range or a graph must hold to be the step itself."""

# What an anchor can be, the most general first: a prefill has the decode steps' families, but not their shapes.
_ANCHOR_COLUMNS = ("by_pair", "by_name", "by_shape")


@dataclass(frozen=True, slots=True)
class _Candidate:
    period: Period
    cuts: Cuts | None = None
    """Those of a range that holds each whole turn."""
    is_pass: bool = False
    """Whether its anchor is a range such as `forward`, which no layer is."""


class LoopFinder:
    """Finds the loop in a sample of the launches, then follows its anchor through the whole lane."""

    def __init__(self, lane: Lane, annotations: Annotations, vocabulary: Vocabulary) -> None:
        self._lane, self._annotations, self._vocabulary = lane, annotations, vocabulary
        self._waits = _waits(lane)
        self._offset = max(lane.launches - SAMPLE_LAUNCHES, 0) // 2
        self._sample = self._take(self._offset, self._offset + SAMPLE_LAUNCHES)
        self._anchors = {column: Anchors(self._sample.columns[column]) for column in _ANCHOR_COLUMNS}

    def cuts(self) -> Cuts | None:
        """None unless it is sure."""
        candidates = self._candidates()
        if not candidates:
            return None
        level = self._step_among(candidates)
        if not level:
            return None
        declared = [candidate for candidate in level if candidate.cuts]
        if declared:
            return max(declared, key=lambda candidate: candidate.period.covered).cuts
        return self._follow(level[0].period)

    def _candidates(self) -> list[_Candidate]:
        """The longest first."""
        sample, found, seen = self._sample, [], set()
        for cuts, ranges, is_pass in self._annotations.repeated():
            marks = ranges.before - self._offset
            marks = marks[(marks >= 0) & (marks < len(sample))]
            if len(marks) > 1 and (period := period_of(marks, sample)):
                is_whole = np.median(ranges.launches) >= WHOLE * period.length
                if is_whole or is_pass:
                    found.append(_Candidate(period, cuts if is_whole else None, is_pass))
        for marks in (marks for anchors in self._anchors.values() for marks in anchors.likely()):
            key = (len(marks), int(marks[-1] - marks[0]))
            if key not in seen and (period := period_of(marks, sample)):
                seen.add(key)
                # One kernel, again and again, says nothing about where a step ends.
                if period.typical.graph.any() or period.typical.waited.any() or np.ptp(period.typical.kernel):
                    found.append(_Candidate(period))
        # A replay that was timed whole is one launch among the hundreds of its warm-up, so time comes first.
        elapsed = np.append(0, np.cumsum(sample.duration))
        times = [elapsed[each.period.last] - elapsed[each.period.first] for each in found]
        shares = [
            (each, time / max(elapsed[-1], 1))
            for each, time in zip(found, times, strict=True)
            if 2 * time >= max(times)
        ]
        # A few turns that take next to no time are a benchmark's checks, or the making of its inputs.
        found = [each for each, share in shares if share >= MIN_TIME_SHARE or len(each.period.marks) > FEW_TURNS]
        found = [each for each in found if _is_replay(each.period) or each.period.covered >= MIN_COVERAGE * len(sample)]
        fullest = max((each.period.covered for each in found), default=0)
        likely = [each for each in found if 2 * each.period.covered >= fullest]
        return sorted(likely, key=lambda candidate: -candidate.period.length)

    def _step_among(self, candidates: list[_Candidate]) -> list[_Candidate]:
        """Those that describe the step, the fullest first. It goes inwards for as long as what it finds is a step."""
        level = _level_of(candidates[0], candidates)
        is_outermost = True
        for inner in candidates:
            outer = level[0].period
            is_declared = any(each.cuts and len(each.period.marks) > 2 for each in level)
            if is_declared and not nesting.trains(inner.period):
                continue
            if not nesting.holds(outer, inner.period):
                continue
            is_annotated = any(each.cuts or each.is_pass for each in level)
            if is_outermost and not is_annotated and nesting.is_multiple(outer, inner.period):
                level = _level_of(inner, candidates)
            elif nesting.is_step_within(inner.period, outer):
                level, is_outermost = _level_of(inner, candidates), False
        step = level[0].period
        is_vouched_for = not is_outermost or any(each.is_pass for each in level) or _is_replay(step)
        has_range = any(each.cuts for each in level)
        if not (is_vouched_for or nesting.is_step_alone(step, self._sample, has_range=has_range)):
            return []
        longer = [each for each in candidates if nesting.goes_on(step, each.period)]
        return sorted(longer, key=lambda each: -len(each.period.marks)) or level

    def _follow(self, period: Period) -> Cuts | None:
        if not (anchor := self._anchor_for(period)):
            return None
        column, value, typical = anchor
        found, total = [], 0
        for previous, launches in _with_previous(self._lane.pieces()):
            found.append(total + np.flatnonzero(self._described(launches, previous).columns[column] == value))
            total += len(launches)
            if sum(map(len, found)) > MAX_STEPS:
                break
        marks = without_strays(np.concatenate(found))
        is_replay = typical.graph[0] and _is_replay(period)
        edges = np.append(marks, marks[-1] + len(typical)) if is_replay else self._edges(marks, typical)
        times = self._lane.asked_at(edges)
        return Cuts("graph" if is_replay else "kernels", np.maximum.accumulate(times)) if len(edges) > 2 else None

    def _anchor_for(self, period: Period) -> tuple[str, int, Rows] | None:
        """One that comes as often as most that mark this loop do, since some also run at start-up. With its turn."""
        for column, anchors in self._anchors.items():
            covered = anchors.covered(period.length)
            peers = np.flatnonzero(covered >= max(0.7 * (period.covered - period.length), 1))
            marks = {peer: without_strays(anchors.marks(peer)) for peer in peers[:256].tolist()}
            marks = {peer: own for peer, own in marks.items() if len(own) >= len(period.marks) - 2}
            if _is_replay(period) and not self._follows_prefill(period):
                marks = {peer: own for peer, own in marks.items() if self._sample.graph[own].all()} or marks
            if not marks:
                continue
            votes = Counter(map(len, marks.values()))
            count = max(votes, key=lambda count: (votes[count], -count))
            earliest = min((peer for peer in marks if len(marks[peer]) == count), key=lambda peer: marks[peer][0])
            if found := period_of(marks[earliest], self._sample):
                return column, int(anchors.values[earliest]), found.typical
        return None

    def _follows_prefill(self, period: Period) -> bool:
        """Whether what runs outside the graphs is other work, and not the same kernels being warmed up."""
        replayed = period.typical.name[period.typical.graph != 0]
        return shared(self._sample.name[self._sample.graph == 0], replayed) < 0.9 * len(replayed)

    def _edges(self, marks: Array, turn: Rows) -> Array:
        """The anchor lies somewhere inside the step. How the loop begins and ends shows where."""
        length, first, last = len(turn), int(marks[0]), int(marks[-1])
        head, tail = self._take(max(first - length + 1, 0), first + 1), self._take(last + 1, last + length)
        before = min(matching(head.pair[::-1], turn.pair), first)
        after = matching(tail.pair, turn.pair) + 1
        offset = length - after
        if before + after > length + length // 20:
            offset = self._pause(marks, length, before if before == first else offset)
        edges = np.append(marks, last + length) - offset
        # A step that is cut off counts if most of it is there.
        if 2 * (before - offset) >= length:
            edges = np.append(first - before, edges)
        if 2 * (after - (length - offset)) >= length:
            edges = np.append(edges, last + after)
        if 2 * (offset - first) > length:
            edges = edges[1:]
        if 2 * (length - offset - after) > length:
            edges = edges[:-1]
        clipped: Array = np.clip(edges, 0, last + after)
        return clipped

    def _pause(self, marks: Array, length: int, otherwise: int) -> int:
        """How far before the anchor the host always pauses, if one pause stands out: for data, or for a result."""
        marks = marks[(marks >= self._offset) & (marks < self._offset + len(self._sample))] - self._offset
        firsts = marks[:-1][np.diff(marks) == length][-8:]
        if not len(firsts):
            return otherwise
        pauses = np.diff(self._sample.asked[firsts[:, None] + np.arange(length + 1)]).min(axis=0)
        longest = int(np.argmax(pauses))
        stands_out = pauses[longest] > 2 * np.delete(pauses, longest).max(initial=0)
        return length - 1 - longest if stands_out else otherwise

    def _take(self, start: int, stop: int) -> Rows:
        # A launch is described with the one before it.
        total, pieces = self._lane.pieces_near(start - 1)
        taken: list[Rows] = []
        for previous, launches in _with_previous(pieces):
            overlaps = start < total + len(launches) and stop > total
            if overlaps or not taken:
                described = self._described(launches if overlaps else launches[:1], previous)
                taken.append(described[max(start - total, 0) : max(stop - total, 0)])
            total += len(launches)
            if total >= stop:
                break
        return Rows.concat(taken)

    def _described(self, launches: Rows, previous: Rows) -> Rows:
        families = self._vocabulary.family[np.append(previous.name, launches.name)]
        family = families[1:]
        pair = family * len(self._vocabulary.family) + families[:-1]
        waited = np.diff(np.searchsorted(self._waits, np.append(previous.asked, launches.asked), side="right")) > 0
        # A step begins with a call, so nothing inside a graph can be an anchor. A replay is known by its size.
        opens = np.append(True, launches.asked[1:] != launches.asked[:-1]) | (launches.graph == 0)
        size = np.zeros(len(launches), np.int64)
        size[opens] = np.diff(np.flatnonzero(opens), append=len(launches))
        marked = scramble(2 * size + (launches.graph != 0))
        anchors = {
            "by_pair": np.where(launches.graph == 0, pair, family) + 1 + marked,
            "by_name": 2 * launches.name + waited + 1 + marked,
            "by_shape": launches.kernel + 1 + marked,
        }
        return launches.having(
            family=family,
            pair=pair,
            role=self._vocabulary.role[launches.name],
            waited=waited,
            **{column: values * opens for column, values in anchors.items()},
        )


def _with_previous(pieces: Iterator[Rows]) -> Iterator[tuple[Rows, Rows]]:
    """Each with the launch before it. The first launch of all stands for its own."""
    previous = None
    for launches in pieces:
        yield previous or launches[:1], launches
        previous = launches[-1:]


def _level_of(candidate: _Candidate, candidates: list[_Candidate]) -> list[_Candidate]:
    length = candidate.period.length
    peers = [other for other in candidates if near(np.array(other.period.length), length)]
    return sorted(peers, key=lambda other: -other.period.covered)


def _is_replay(period: Period) -> bool:
    """Whether a turn is mostly a graph that runs on the same memory each time, as no two layers do."""
    graphs = period.typical.graph
    # Where the source does not number its graphs, a short one may be one layer of many.
    return bool(np.count_nonzero(graphs) >= WHOLE * len(graphs) and ((graphs > 0).any() or len(graphs) > 32))


def _waits(lane: Lane) -> Array:
    """When the lane's process waited for the GPU, or copied to or from it."""
    capture, times = lane.capture, []
    is_wait = blocker_of_names(capture.names) > 0
    process_of = capture.numbers("threads", "process").process
    for index in range(len(capture.manifest.slices)):
        calls = capture.read("calls", index, "start", "name", "thread")
        times.append(calls.start[is_wait[calls.name] & (look_up(process_of, calls.thread) == lane.process)])
        copies = capture.read("transfers", index, "call_start", "kind", "process", "graph")
        with_host = np.isin(copies.kind, [TransferKind.HOST_TO_DEVICE, TransferKind.DEVICE_TO_HOST])
        times.append(copies.call_start[with_host & (copies.process == lane.process) & (copies.graph == 0)])
    return np.sort(np.concatenate(times))
