"""Moves what the host's threads did into a capture: their calls, ranges, steps and Python stacks."""

import re
from collections.abc import Collection
from itertools import chain

import numpy as np

from kernelsight.capture.builder import CaptureBuilder
from kernelsight.capture.intervals import Intervals
from kernelsight.capture.rows import Array, Rows, groups, look_up, mapped, positions
from kernelsight.capture.schema import RangeKind
from kernelsight.core.stacks import Frame
from kernelsight.importers import allowed
from kernelsight.importers.backward import nested
from kernelsight.importers.samples import add_samples
from kernelsight.importers.xla import events as xla_events
from kernelsight.importers.xla.python import PythonStacks
from kernelsight.importers.xla.tables import COMPILING, STEP, Tables

MATCHED_CALLS = 1_000

_THREAD = re.compile(r"tf_(?:Compute|GPU_Event_Manager|pjrt_thread_pool|data_[a-z_]{1,40})|py_xla_(?:execute|callback)")
_COMPILERS_THREAD = re.compile(r"tf_(?!Compute|data)")
_KERAS_STEPS = ("train_function", "test_function", "predict_function", "multi_step_on_iterator")


class Host:
    def __init__(self, builder: CaptureBuilder, tables: Tables, origin: int, traced: Collection[Frame]) -> None:
        """`traced` are the frames that the programs name."""
        self._builder, self._tables, self._origin = builder, tables, origin
        instructions = {source.instruction for source in tables.sources.values}
        self._is_instruction = np.array([name in instructions for name in tables.names.values], bool)
        self._calls, self._ranges = Rows.concat(list(tables.calls)), Rows.concat(list(tables.ranges))
        self._callers = self._match_threads()
        """For a thread that has two lines, the one with its CUDA calls."""
        python = Rows.concat(list(tables.python))
        self._python = PythonStacks(builder.stacks, python, tables.python_names.values, traced)
        line_of = {caller: thread for thread, caller in self._callers.items()}
        threads = mapped(self._calls.thread, lambda thread: line_of.get(thread, thread))
        self.calls = self._with_stacks(self._calls.having(thread=threads))

    def add(self, is_amd: bool) -> None:
        names = self._tables.names.values
        is_amd |= any(names[number].startswith("hip") for number in np.unique(self.calls.name).tolist())
        # The profiler writes the kernel's name in place of the function's.
        whole = [name if name[:1].islower() else ("hip" if is_amd else "cu") + name for name in names]
        self._add("calls", self.calls, whole)
        self._add("calls", self._with_stacks(_outermost(Rows.concat(list(self._tables.waits)))), names)
        self._add_ranges()
        for samples in self._python.samples():
            add_samples(self._builder, self._moved(samples))

    def _match_threads(self) -> dict[int, int]:
        """ROCm's tracer numbers threads in its own way. A thread's calls lie inside its instructions' ranges."""
        instructions = self._ranges[self._is_instruction[self._ranges.name]]
        running = {int(own.thread[0]): own.by_start() for own in instructions.split("thread")}
        found: dict[int, int] = {}
        has_ranges = set(np.unique(self._ranges.thread).tolist())
        for calls in self._calls.split("thread"):
            caller, calls = int(calls.thread[0]), calls[:MATCHED_CALLS]
            if caller in has_ranges:
                continue
            host = self._tables.threads[caller][0]
            free = [thread for thread in running if thread not in found and self._tables.threads[thread][0] == host]
            held = {thread: _count_inside(calls, running[thread]) for thread in free}
            if held and 2 * max(held.values()) > len(calls):
                found[max(held, key=held.__getitem__)] = caller
        return found

    def _with_stacks(self, calls: Rows) -> Rows:
        return calls.having(stack=self._python.at(calls.thread, calls.start + calls.duration // 2))

    def _thread(self, number: int) -> int:
        host, line = self._tables.threads[self._callers.get(number, number)]
        name = self._tables.thread_names[number].partition("/")[0]
        # The profile has no pid. Later versions give a hash for a thread's id, of which a trace keeps the lower half.
        process, tid = self._builder.process(host, 0), line & 0xFFFFFFFF
        return self._builder.thread(process, tid, name if _THREAD.fullmatch(name) else allowed.thread_name(name))

    def _moved(self, rows: Rows) -> Rows:
        return rows.having(start=rows.start - self._origin, thread=mapped(rows.thread, self._thread))

    def _add(self, table: str, rows: Rows, names: list[str]) -> None:
        numbers = mapped(rows.name, lambda number: self._builder.names.id(names[number]))
        self._builder.add(table, **self._moved(rows).having(name=numbers).columns)

    def _add_ranges(self) -> None:
        """XLA also opens a range for each instruction, which its kernels name already."""
        names, steps = self._tables.names.values, self._tables.steps
        operators = [None if at in steps else xla_events.operator_in(name) for at, name in enumerate(names)]
        is_operator = np.array([operator is not None for operator in operators], bool)
        is_plumbing = np.array([bool(each and xla_events.is_plumbing(each[1])) for each in operators], bool)
        titles = [f"tf::{each[1]}" if each else name for name, each in zip(names, operators, strict=True)]
        ranges = self._ranges[~(self._is_instruction | is_plumbing)[self._ranges.name]]
        ranges = _without_repeats(self._without_passes(ranges))
        kinds = np.where(is_operator[ranges.name], RangeKind.OPERATOR, RangeKind.RANGE)
        self._add("ranges", ranges.having(kind=kinds), titles)
        if not steps:
            # Keras does not annotate its steps in every version, but it runs each as one function.
            runs = ranges[np.array([name in _KERAS_STEPS for name in names], bool)[ranges.name]]
            runs = (runs if len(runs) else self._grouped_steps()).by_start()
            numbers = np.arange(len(runs))
            runs = runs.having(name=numbers, kind=np.full(len(runs), RangeKind.RANGE))
            self._add("ranges", runs, [STEP.format(number) for number in numbers])

    def _grouped_steps(self) -> Rows:
        """A loop of the user's own has only the profiler's line of steps. Each lasts as long as its work's calls."""
        grouped, calls = Rows.concat(list(self._tables.grouped)), self.calls.sorted_by("correlation")
        parts = [calls[:0].only("start", "duration", "thread", "name")]
        for own in grouped.by_start().split("plane"):
            times = Intervals(own.start, own.end + 1)
            for work in chain(self._tables.launches, self._tables.transfers):
                work = work[(work.plane == own.plane[0]) & (work.correlation >= 0)].by_start()
                step, call = times.innermost(work.start), positions(calls.correlation, work.correlation)
                known = (step >= 0) & (call >= 0)
                parts.append(calls[call[known]].having(name=own.name[step[known]]).only(*parts[0].columns))
        asked = Rows.concat(parts).by_start()
        steps = list(groups(asked.name))
        firsts = asked[np.array([at[0] for at in steps], np.int64)]
        return firsts.having(duration=np.array([asked[at].end.max() for at in steps], np.int64) - firsts.start)

    def _without_passes(self, ranges: Rows) -> Rows:
        """The compiler opens a range for each of its thousands of passes. One range stands for them."""
        is_compiling = np.array([name == COMPILING for name in self._tables.names.values], bool)[ranges.name]
        compiling, others = ranges[is_compiling].by_start(), ranges[~is_compiling]
        names = self._tables.thread_names
        threads = {thread for thread, name in names.items() if _COMPILERS_THREAD.match(name)}
        threads.update(compiling.thread.tolist())
        is_pass = np.isin(others.thread, list(threads)) & _is_inside(others, compiling)
        return Rows.concat([others[~is_pass], _outermost(compiling)])


def _is_inside(rows: Rows, spans: Rows) -> Array:
    """The spans are in order of start."""
    whole = Intervals(spans.start, spans.end).merged()
    before = np.searchsorted(whole.starts, rows.start, side="right") - 1
    inside: Array = (before >= 0) & (look_up(whole.ends, before) >= rows.end)
    return inside


def _count_inside(rows: Rows, spans: Rows) -> int:
    return int(np.count_nonzero(_is_inside(rows, spans)))


def _outermost(spans: Rows) -> Rows:
    """Those that lie inside no other of their thread."""
    parts = [spans[:0]]
    for own in map(nested, spans.split("thread")):
        parts.append(own[np.append(True, own.end[1:] > np.maximum.accumulate(own.end)[:-1])])
    return Rows.concat(parts)


def _without_repeats(ranges: Rows) -> Rows:
    """JAX opens the range of a jitted function twice, one inside the other."""
    ranges = ranges[np.lexsort((-ranges.duration, ranges.start, ranges.thread))]
    is_repeat = (np.diff(ranges.thread) == 0) & (np.diff(ranges.name) == 0) & (np.diff(ranges.end) <= 0)
    return ranges[np.append(True, ~is_repeat)[: len(ranges)]]
