"""Checks each distinct Triton launch of this process."""

import gc
import os
import sys
import threading
import traceback
from collections import Counter
from collections.abc import Callable, Hashable, Iterable, Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import replace
from pathlib import Path
from types import CodeType, FrameType
from typing import Any
from unittest.mock import patch

import numpy as np
import torch
from torch.utils._python_dispatch import _disable_current_modes
from triton.compiler import CompilationError, CompiledKernel

from kernelsight.core.errors import MachineError
from kernelsight.debug.accepting import Acceptance
from kernelsight.debug.accesses.records import LaunchTrace, Records, tensors_in
from kernelsight.debug.accesses.shadow import Shadow, is_plain
from kernelsight.debug.source_lines import SourceLine
from kernelsight.debug.suite import arguments, judging
from kernelsight.debug.suite.judging import Fault
from kernelsight.debug.suite.operators import RegisteredOperators
from kernelsight.debug.suite.recorder import LaunchRecorder
from kernelsight.debug.suite.report import Report, identity
from kernelsight.debug.suite.saving import CaseWriter, Snapshot
from kernelsight.debug.suite.settings import Settings
from kernelsight.debug.suite.shadows import TaintedShadows
from kernelsight.debug.suite.tracker import Tracker
from kernelsight.toolchain import interpreter
from kernelsight.toolchain.interpreter import KernelFault, NotInterpretable, Options, OutOfBounds, hooks
from kernelsight.toolchain.interpreter.numbers import Value
from kernelsight.toolchain.triton.launch_hook import Hook, hook_launches
from kernelsight.toolchain.triton.release import definition

_OPTIONS = Options(check_bounds=False, poison_strays=False)
"""A launch goes on after a stray access, as on a GPU, since the finding may be an accepted one."""
_MOST_CONTENTS = 4
"""Of the launches of one test that differ only in what their integer tensors hold, so many are distinct."""
_MOST_LAUNCHES = 64
"""Kept to explain what they left unwritten."""

Key = tuple[Hashable, Hashable]
"""A launch's signature, and what its integer tensors hold."""


class Checker:
    running: "Checker | None" = None

    def __init__(self, settings: Settings) -> None:
        if settings.device == "cuda" and not torch.cuda.is_available():
            raise MachineError("There is no GPU here. Choose the device cpu, where the interpreter runs the kernels.")
        self.settings = settings
        self.on_gpu = settings.device != "cpu" and torch.cuda.is_available()
        self.total, self.report = Report(), Report()
        self.stopped: str | None = None
        """Why a launch since the last `take` could not be run, and so gave the program no results."""
        self.on_change: Callable[[], None] = lambda: None
        """Called after each distinct launch and each fault."""
        self._acceptance, self._cases = Acceptance(Path(settings.root)), CaseWriter(Path(settings.cases))
        self._operators = RegisteredOperators()
        self._tracker = Tracker(self._operators, self._looked_at, self.on_gpu)
        self._clean: dict[Hashable, list[int]] = {}
        """Launches in which nothing was found, each with the positions of the tensors that it does not only write."""
        self._given_up: dict[Hashable, tuple[str, SourceLine]] = {}
        self._lock, self._timing = threading.RLock(), False
        self._flows: dict[int, Any] = {}
        self.begin(None)

    @contextmanager
    def active(self) -> Iterator["Checker"]:
        with ExitStack() as stack:
            # Compiled graphs would hide their allocations, and the kernels that Inductor writes are not the user's.
            stack.enter_context(patch.dict(os.environ, TORCHDYNAMO_DISABLE="1"))
            if not hooks.is_installed():
                interpreter.install()
                stack.callback(interpreter.uninstall)
                # That has tested this Triton. On a GPU, only copies are interpreted.
                if self.on_gpu:
                    interpreter.uninstall()
            stack.enter_context(patch.object(hooks, "lower", hooks.lower_through_cache))
            if not self.on_gpu:
                stack.enter_context(interpreter.pretend_cuda())
            stack.enter_context(self._operators.listening())
            stack.enter_context(hook_launches(launch=self._launch, trial=self._trial))
            stack.enter_context(patch.object(CompiledKernel, "__getitem__", self._direct(CompiledKernel.__getitem__)))
            stack.enter_context(patch.object(Checker, "running", self))
            stack.enter_context(self._tracker)
            yield self

    def begin(self, owner: CodeType | None) -> None:
        """Starts afresh. What the function `owner` holds when it ends counts as its output."""
        self._owner, self._owners_frame = owner, list[FrameType]()
        self._shadows = TaintedShadows(self._dropped)
        self._records = Records([], self._shadows)
        self._tracker.records, self._tracker.shadows, self._tracker.allocated_in = self._records, self._shadows, {}
        self._recorder = LaunchRecorder(self._records, self._shadows, self.settings.limit_s, self.on_gpu)
        self._recorder.flows = self._flows
        self._snapshots: dict[LaunchTrace, Snapshot] = {}
        self._launched_in: dict[int, set[CodeType]] = {}
        self._contents: Counter[Hashable] = Counter()
        self._judged: set[int] = {0}

    def take(self, outputs: Iterable[Any] = ()) -> Report:
        """All since the last call. `outputs` are results, as are the variables of the function given to `begin`."""
        held = [*outputs, *(frame.f_locals for frame in self._owners_frame)]
        with _unobserved():
            tensors = [tensor for tensor in tensors_in(held, depth=3) if is_plain(tensor)]
            for tensor in [*tensors, *(one.grad for one in tensors if one.is_leaf and one.grad is not None)]:
                if (taint := self._shadows.taint_of(tensor)) is not None:
                    self._judge(taint, only_held=True)
        report, self.report, self.stopped = self.report, Report(), None
        self._owners_frame.clear()
        self.total.add(report)
        return report

    def _launch(self, run: Hook, kernel: Any, /, *args: Any, grid: Any, warmup: bool, **kwargs: Any) -> Any:
        def launch() -> Any:
            return run(kernel, *args, grid=grid, warmup=warmup, **kwargs)

        if warmup or (self.on_gpu and self._timing):
            return launch()
        given = arguments.by_name(kernel, args, kwargs)
        sizes = grid(given) if callable(grid) else grid
        self._find_owner()
        if not self.on_gpu:
            with self._lock, _unobserved():
                return self._check(kernel, given, sizes, launch)
        if torch.cuda.is_current_stream_capturing():
            self._skip(kernel, "it was captured in a CUDA graph")
            return launch()
        with self._lock, _unobserved():
            self._check_a_copy(kernel, given, sizes)
        return launch()

    def _trial(self, bench: Hook, tuner: Any, /, *args: Any, **kwargs: Any) -> Any:
        """On a GPU the autotuner's trials are passed over. The launch that follows them is checked."""
        with patch.object(self, "_timing", True):
            return bench(tuner, *args, **kwargs)

    def _direct(self, subscript: Hook) -> Hook:
        """Libraries keep what a launch returned, and launch that."""

        def launcher(compiled: Any, grid: Any) -> Any:
            run, kernel = subscript(compiled, grid), getattr(compiled.src, "fn", None)

            def launch(*args: Any, **options: Any) -> Any:
                if kernel is not None and len(args) == len(kernel.params):
                    return self._launch(lambda *_, **__: run(*args, **options), kernel, *args, grid=grid, warmup=False)
                self.report.unchecked += 1
                self.report.skip(f"{compiled.name}: it was launched in compiled form, without its source's arguments.")
                return run(*args, **options)

            return launch

        return launcher

    def _check_a_copy(self, kernel: Any, given: dict[str, Any], grid: Any) -> None:
        """Whatever stops the copy, the program's own launch follows."""
        tensors = arguments.tensors_among(given)
        key, is_repeat = self._key(kernel, given, grid, tensors)
        if key[0] in self._given_up:
            self._skip(kernel, *self._given_up[key[0]])
        elif is_repeat:
            self.report.repeats += 1
        else:
            copies = arguments.CpuCopies()
            copied = {name: arguments.with_tensors(value, copies) for name, value in given.items()}
            try:
                with patch.object(self._shadows, "originals", copies.originals):
                    self._interpreted(kernel, copied, key, lambda: hooks.interpret(kernel, (), copied, grid))
                return
            except NotInterpretable as error:
                self._given_up[key[0]] = error.reason, SourceLine.of(error)
            except CompilationError:
                self._skip(kernel, "it does not compile for sm_90, which the interpreter stands for")
            except KernelFault:
                pass
        self._forget(tensors)

    def _check(self, kernel: Any, given: dict[str, Any], grid: Any, launch: Callable[[], Any]) -> Any:
        key, is_repeat = self._key(kernel, given, grid, arguments.tensors_among(given))
        try:
            return self._interpreted(kernel, given, None if is_repeat else key, launch)
        except NotInterpretable as error:
            self.stopped = self.stopped or f"{kernel.__name__}: {error}"
            raise

    def _key(self, kernel: Any, given: dict[str, Any], grid: Any, tensors: list[Any]) -> tuple[Key, bool]:
        """What makes the launch distinct, and whether it repeats one that has been checked."""
        signature = arguments.signature(kernel, given, grid)
        tainted = [self._shadows.holding(tensor) is not None for tensor in tensors]
        untainted = [tensor for tensor, taint in zip(tensors, tainted, strict=True) if not taint]
        key = signature, arguments.indices(untainted) if self._contents[signature] < _MOST_CONTENTS else None
        read = self._clean.get(key)
        is_repeat = read is not None and not any(tainted[position] for position in read)
        self._contents[signature] += not is_repeat
        return key, is_repeat

    def _interpreted(self, kernel: Any, given: dict[str, Any], key: Key | None, launch: Callable[[], Any]) -> Any:
        """A repeat has no key."""
        recorder, tensors = self._recorder, arguments.tensors_among(given)
        recorder.is_repeat, recorder.started = key is None, None
        snapshot = Snapshot(kernel, given, self._shadows)
        allocations = {shadow.fresh for shadow in map(self._shadows.holding, tensors) if shadow} - {0}
        stop: KernelFault | NotInterpretable | None = None
        try:
            with interpreter.using(_OPTIONS), interpreter.observing(recorder):
                result = launch()
        except (KernelFault, NotInterpretable) as error:
            stop = error
        trace: LaunchTrace | None = recorder.started
        faults = list(judging.in_launch(recorder, trace)) if trace else []
        if isinstance(stop, KernelFault) and not isinstance(stop, OutOfBounds):
            faults.append(judging.stopped(stop, kernel.__name__, trace))
        if trace:
            self._snapshots[trace] = snapshot
            for number in allocations:
                self._records.taint_sources[number].trace = trace
                self._launched_in[number] = _functions_running()
        for fault in faults:
            self._add(fault)
        is_covered = self._count(kernel, bool(trace), stop, key is None)
        if stop or key is None:
            self._forget(tensors)
        if trace:
            self._retire(trace)
        if key:
            self.on_change()
        if stop:
            raise stop
        if key and trace and is_covered and not faults and not any(map(self._shadows.holding, tensors)):
            self._clean[key] = snapshot.others_than_filled(trace.state.memory)
        return result

    def _count(self, kernel: Any, ran: bool, stop: Exception | None, is_repeat: bool) -> bool:
        """Whether every check covered the launch."""
        gaps, self._records.not_checked = self._records.not_checked, []
        if isinstance(stop, NotInterpretable):
            self._skip(kernel, stop.reason, SourceLine.of(stop))
            return False
        if gaps:
            self.report.add(Report(not_checked=gaps, unchecked=1))
        elif ran or stop:
            self.report.add(Report(repeats=1) if is_repeat else Report(checked=1))
        return not gaps

    def _forget(self, tensors: list[Any]) -> None:
        """For a launch that was not followed, and so may have written anything."""
        for shadow in filter(None, map(self._shadows.holding, tensors)):
            self._shadows.forget(shadow)

    def _retire(self, trace: LaunchTrace) -> None:
        """Keeps a launch only while it may have to explain a taint."""
        records = self._records
        self._shadows.in_use.clear()
        if trace.launch.rehearsal and trace.sites and not trace.state.memory.repeatable():
            return
        for shadow in {site.shadow for site in trace.sites.values() if site.shadow}:
            if not shadow.taint.any():
                self._shadows.forget(shadow)
        known = set(self._shadows.known.values())
        for old in list(records.traces):
            explains = any(site.shadow in known and site.kind != "load" for site in old.sites.values())
            if not explains or len(records.traces) > _MOST_LAUNCHES:
                records.drop(old)
        unwritten = {shadow.fresh for shadow in known}
        blamed = {source.site.trace for source in records.taint_sources if source.site}
        for number, source in enumerate(records.taint_sources):
            # A clean launch would keep its tensors alive.
            if source.trace is trace and number not in unwritten and not trace.sites:
                source.trace = None
            blamed.update(filter(None, [source.trace]))
        for old in self._snapshots.keys() - {*records.traces, *blamed}:
            del self._snapshots[old]

    def _looked_at(self, taint: Value) -> None:
        with self._lock, _unobserved():
            self._judge(taint, only_held=False)

    def _judge(self, taint: Value, only_held: bool) -> None:
        for number in set(np.flatnonzero(np.bincount(taint.ravel())).tolist()) - self._judged:
            source = self._records.taint_sources[number]
            fault = judging.behind_taint(self._records, source)
            if fault and not (only_held and source.kind == "fresh" and self._may_be_spare(number, fault)):
                self._judged.add(number)
                self._add(fault)

    def _may_be_spare(self, number: int, fault: Fault) -> bool:
        """A cache is meant to be filled in part. What a function allocates, launches on and returns is not."""
        function = self._tracker.allocated_in.get(number)
        is_returned = function in self._launched_in.get(number, ()) and function is not self._owner
        return fault.found.id != "short-grid" and not (is_returned and function and function.co_name != "<module>")

    def _add(self, fault: Fault) -> None:
        found, place = fault.found, fault.in_kernel
        if identity(found) in map(identity, [*self.report.findings, *self.report.accepted]):
            return
        found = replace(found, evidence=found.evidence | {"access_file": place.file, "access_line": place.line})
        if self._acceptance.accepts(found) or self._acceptance.accepts(
            replace(found, file=place.file, line=place.line)
        ):
            self.report.accepted.append(found)
            return
        details = [f"In {found.kernel}, at {place.file}:{place.line}"]
        if fault.trace in self._snapshots and fault.trace:
            case, note = self._cases.save(
                found, fault.trace, self._snapshots[fault.trace], fault.is_of_unwritten_memory
            )
            found, details = replace(found, evidence=found.evidence | {"case": case}), [*details, note]
        self.report.findings.append(replace(found, details=tuple(details)))
        self.on_change()

    def _skip(self, kernel: Any, reason: str, at: SourceLine | None = None) -> None:
        file, line = at if at and at.file else definition(kernel)
        self.report.unchecked += 1
        self.report.skip(f"{kernel.__name__} ({file}:{line}): {reason}.")

    def _dropped(self, shadow: Shadow) -> None:
        source = self._records.taint_sources[shadow.fresh]
        if source.trace and source.place:
            where = f"{source.place.file}:{source.place.line}"
            self.report.skip(f"Unwritten elements of the tensor from {where}: too much else had to be followed.")

    def _find_owner(self) -> None:
        frame: FrameType | None = sys._getframe() if self._owner and not self._owners_frame else None
        while frame and frame.f_code is not self._owner:
            frame = frame.f_back
        if frame:
            self._owners_frame.append(frame)


def _functions_running() -> set[CodeType]:
    return {frame.f_code for frame, _ in traceback.walk_stack(sys._getframe())}


@contextmanager
def _unobserved() -> Iterator[None]:
    """The checker's own use of torch is neither tracked nor sent to the fake GPU."""
    with _disable_current_modes(), torch._C.DisableTorchFunction(), _collector_paused():
        yield


@contextmanager
def _collector_paused() -> Iterator[None]:
    """A launch makes objects by the thousand. Each full collection that they set off walks all that is imported."""
    was_enabled = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if was_enabled:
            gc.enable()
