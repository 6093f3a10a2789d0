"""The part of a run that `--steps`, `--range`, `--time`, `--rank` and `--gpu` ask for."""

import re
from collections import Counter
from dataclasses import dataclass
from fnmatch import fnmatchcase

import numpy as np

from kernelsight.analysis.scopes import Families
from kernelsight.analysis.steps import Steps, steps_by_process
from kernelsight.analysis.steps.annotated import LABELS
from kernelsight.capture.capture import MAX_TIME_NS, Capture
from kernelsight.capture.intervals import Intervals
from kernelsight.capture.manifest import KnownSteps, Selected
from kernelsight.capture.narrowing import Cut, narrowed
from kernelsight.capture.rows import Array, Rows, groups, look_up
from kernelsight.capture.schema import WORK_TABLES, RangeKind
from kernelsight.core.errors import InputError
from kernelsight.core.progress import Progress
from kernelsight.core.units import counted, parse_duration

_NUMBERS = re.compile(r"\s*([0-9]{1,18})\s*(?:([-\u2013])\s*([0-9]{1,18})?)?\s*")


@dataclass(frozen=True, slots=True)
class Selection:
    """As it was typed. Work is kept if it meets all that are given."""

    steps: str | None = None
    range: str | None = None
    time: str | None = None
    rank: str | None = None
    gpu: str | None = None

    @property
    def description(self) -> str:
        given = {"steps": self.steps, "range": self.range, "time": self.time, "rank": self.rank, "GPU": self.gpu}
        return ", ".join(f"{name} {text.strip()}" for name, text in given.items() if text is not None)


def select(capture: Capture, selection: Selection, progress: Progress, *, step: str | None = None) -> Capture:
    """The capture itself if nothing is asked for. `step` names the range around each step."""
    if not selection.description:
        return capture
    if not any(map(capture.count, WORK_TABLES)):
        raise InputError(f"{capture.name} has no timeline of GPU work to select from.")
    manifest = capture.manifest
    processes = _among(capture, "rank", selection.rank, [process.rank for process in manifest.processes])
    devices = _among(capture, "GPU", selection.gpu, [*manifest.gpu_numbers])
    start, end = _times(selection.time)
    scopes, ranges = _in_ranges(capture, selection.range) if selection.range is not None else (None, {})

    in_time = (selection.steps, selection.range, selection.time) != (None, None, None)
    loops = steps_by_process(capture, step, processes, devices) if in_time else {}
    in_steps = {} if selection.steps is None else _in_steps(capture, selection.steps, loops, processes)
    around = {process: _with_pauses(own, loops.get(process)) for process, own in in_steps.items()}
    stretches = {process: _common(ranges.get(process), around.get(process)) for process in ranges | around}
    stretches = {process: own for process, own in stretches.items() if len(own.starts) and processes[process]}

    def keeps(work: Rows) -> Array:
        marked: Array = processes[work.process] & devices[work.device] & (work.start >= start) & (work.start < end)
        if scopes is not None:
            marked &= look_up(scopes, work.scope, False)
        for at in groups(work.process) if in_steps else ():
            if own := in_steps.get(work.process[at[0]]):
                marked[at] &= own.innermost(work.call_start[at]) >= 0
        return marked

    known = _known_steps(loops, stretches, selection.range)
    if selection.time is not None:
        # The host asks for work long before it runs, so only the end is known here.
        until = Intervals(np.array([-MAX_TIME_NS]), np.array([end]))
        stretches = {process: _common(own, until) for process, own in stretches.items() if own.starts[0] < end}
    return narrowed(capture, Cut(keeps, stretches, start, Selected(selection.description, in_time, known)), progress)


def _spans(option: str, text: str) -> list[tuple[int, int | None]]:
    """From `3`, `10-20`, `5-` or several with commas between."""
    matches = [_NUMBERS.fullmatch(part) for part in text.split(",")]
    typed = [(each[1], each[3] if each[2] else each[1]) for each in matches if each]
    spans = [(int(first), int(last) if last else None) for first, last in typed]
    if len(spans) < len(matches) or any(last is not None and last < first for first, last in spans):
        raise InputError(f"--{option} takes numbers counted from 0, such as 3, 10-20, 5- or 0,4, not {text!r}.")
    return spans


def _marked(numbers: Array, spans: list[tuple[int, int | None]]) -> Array:
    each = [(numbers >= first) & (numbers <= (MAX_TIME_NS if last is None else last)) for first, last in spans]
    marked: Array = np.logical_or.reduce(each)
    return marked


def _among(capture: Capture, noun: str, text: str | None, numbers: list[int | None]) -> Array:
    if text is None:
        return np.ones(len(numbers), bool)
    spans, known = _spans(noun.lower(), text), np.array([-1 if number is None else number for number in numbers])
    for span in spans:
        if not _marked(known, [span]).any():
            present = ", ".join(map(str, np.unique(known[known >= 0]).tolist()))
            hint = f"It has {present}." if present else "Its processes have no ranks."
            raise InputError(f"{capture.name} has no {noun} {span[0]}. {hint}")
    return _marked(known, spans)


def _times(text: str | None) -> tuple[int, int]:
    if text is None:
        return -MAX_TIME_NS, MAX_TIME_NS
    ends = [part.strip() for part in re.split("[-\u2013]", text)]
    if len(ends) != 2 or not any(ends):
        raise InputError(f"--time takes a stretch, such as 1.5s-2s, 300ms- or -4s, not {text!r}.")
    # In `10-20ms`, the unit is that of both.
    if re.fullmatch(r"[\d.]+", ends[0]):
        ends[0] += ends[1].lstrip("0123456789. ")
    start, end = (
        parse_duration(ends[0]) if ends[0] else -MAX_TIME_NS,
        parse_duration(ends[1]) if ends[1] else MAX_TIME_NS,
    )
    if end <= start:
        raise InputError(f"--time {text} ends before it begins.")
    return start, min(end, MAX_TIME_NS)


def _in_ranges(capture: Capture, name: str) -> tuple[Array, dict[int, Intervals]]:
    """Marks the scopes that have a range of this name. And for each process, when it was in one."""
    families, (offsets, members), name = Families(capture), capture.scopes, name.strip()
    titles = {number: families.name(families.of_name[number]) for number in np.unique(members).tolist()}
    texts = {number: (capture.names[number].strip(), title.strip()) for number, title in titles.items()}
    found = [number for number, own in texts.items() if name in own]
    found = found or [number for number, own in texts.items() if fnmatchcase(own[0], name)]
    if not found:
        known = ", ".join(repr(title) for title, _ in Counter(map(titles.get, members.tolist())).most_common(8))
        hint = f"The commonest that do: {known}." if known else "It has no ranges that do."
        raise InputError(f"No range named {name!r} launches anything in {capture.name}. {hint}")
    wanted = np.isin(np.arange(len(capture.names)), found)
    slices = (capture.read("ranges", index) for index in range(len(capture.manifest.slices)))
    ranges = Rows.concat([rows[wanted[rows.name] & (rows.kind == RangeKind.RANGE)] for rows in slices])
    ranges = ranges.having(process=capture.numbers("threads", "process").process[ranges.thread])
    times = {int(own.process[0]): Intervals(own.start, own.end).merged() for own in ranges.split("process")}
    return np.diff(np.append(0, np.cumsum(wanted[members]))[offsets]) > 0, times


def _in_steps(capture: Capture, text: str, loops: dict[int, Steps], processes: Array) -> dict[int, Intervals]:
    """Ranks are not in step to the microsecond, so each has its own. A process with no loop goes by the busiest."""
    label = text.strip().lower()
    spans = None if label and label in LABELS else _spans("steps", text)
    if not loops:
        raise InputError(f"{capture.name} has no steps. Name the range around each with --step, or select by --time.")
    main = next(iter(loops.values()))

    def chosen(steps: Steps) -> Array:
        return steps.labels == LABELS.index(label) if spans is None else _marked(np.arange(len(steps)), spans)

    if spans is None and not chosen(main).any():
        raise InputError(f"No range in {capture.name} calls a step {label}. Select by number, such as --steps 1-.")
    for first, last in spans or ():
        if max(first, last or 0) >= len(main):
            raise InputError(f"{capture.name} has {counted(len(main), 'step')}, numbered from 0 to {len(main) - 1}.")
    stretches = {}
    for process in np.flatnonzero(processes).tolist():
        steps = loops.get(process, main)
        edges, at = steps.host_edges, np.flatnonzero(chosen(steps))
        stretches[process] = Intervals(edges[at], edges[at + 1]).merged()
    return stretches


def _with_pauses(stretches: Intervals, steps: Steps | None) -> Intervals:
    """Each from its first step's start on the GPU, if the host began that step later."""
    if not steps:
        return stretches
    first = np.searchsorted(steps.host_edges[:-1], stretches.starts, side="right") - 1
    return Intervals(np.minimum(stretches.starts, steps.steps.start[first]), stretches.ends).merged()


def _common(one: Intervals | None, other: Intervals | None) -> Intervals:
    if one is None or other is None:
        return next(each for each in (one, other) if each is not None)
    edges = np.unique(np.concatenate([one.starts, one.ends, other.starts, other.ends]))
    at = np.flatnonzero((one.innermost(edges[:-1]) >= 0) & (other.innermost(edges[:-1]) >= 0))
    return Intervals(edges[at], edges[at + 1]).merged()


def _known_steps(loops: dict[int, Steps], stretches: dict[int, Intervals], range_name: str | None) -> KnownSteps | None:
    """The run's own, since in one step alone the layers would pass for a loop. Or a range that a step has often."""
    process = next((process for process in (*loops, *stretches) if process in stretches or not stretches), None)
    if process is None:
        return None
    steps = loops.get(process)
    steady_from = steps.steady_from if steps else -MAX_TIME_NS
    if range_name is not None:
        own = stretches[process]
        held = np.diff(np.searchsorted(own.starts, steps.host_edges)) if steps else np.array([len(own.starts)])
        if held.any() and np.median(held[held > 0]) > 1:
            edges = np.append(own.starts, own.ends[-1]).tolist()
            return KnownSteps(process, "range", range_name.strip(), edges, steady_from)
    return KnownSteps(process, steps.source, steps.range, steps.host_edges.tolist(), steady_from) if steps else None
