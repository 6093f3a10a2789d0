"""Records a shard's jobs into one spool: the timeline with its operators, and unbroken samples over each run."""

import os
import time
from collections import deque
from collections.abc import Callable, Sequence
from contextlib import closing, suppress
from pathlib import Path
from typing import Any, NamedTuple

from numpy.typing import NDArray

from kernelsight.core import units
from kernelsight.core.errors import MachineError
from kernelsight.corpus.collect.child import CallError, Child
from kernelsight.corpus.collect.counters import COARSEST_NS, LONGEST_RUN_NS, Counters, Gear, uncovered_ns
from kernelsight.corpus.collect.plan import Settings
from kernelsight.corpus.collect.receipt import Receipt
from kernelsight.corpus.collect.worker import START_PATIENCE_S, Worker
from kernelsight.corpus.job import Job
from kernelsight.record import inject
from kernelsight.record.launch import injection
from kernelsight.record.options import Options, Window
from kernelsight.record.spool import Spool

HEADROOM = (1.1, 4.0, 16.0)
"""For each attempt, how many times longer than expected sampling may go on."""
TOLERANCE_NS = 500
"""Between one sample's end and the next one's start. It is well under the shortest sample."""
UNWRITTEN_NS = 300_000_000
"""A process that dies takes the records of this much finished work with it."""


class Run(NamedTuple):
    """Times are on CLOCK_MONOTONIC."""

    job: Job
    start: int
    end: int


class LivePass:
    def __init__(self, spool: Spool, settings: Settings, receipt: Receipt, log: Path) -> None:
        self._spool, self._settings, self._receipt, self._log = spool, settings, receipt, log
        environment = injection("collector", spool.path, Window())
        environment["KERNELSIGHT_BUFFER_BYTES"] = str(Options().buffer_bytes)
        environment["PYTHONPATH"] = os.pathsep.join([*inject.__path__, os.environ.get("PYTHONPATH", "")])
        self._worker = Worker(environment, settings, log)
        self._counters: Child | None = None

    def run(self, jobs: Sequence[Job], progress: Callable[[float], None]) -> list[Run]:
        """Jobs that fail are left out, and noted in the receipt."""
        waiting, runs = deque(jobs), list[Run]()
        self._spool.set_gate(True)
        try:
            while waiting:
                with self._receipt.timing("start"), closing(self._worker):
                    pid, made = self._start(), list[Run]()
                    while waiting and self._worker.alive:
                        progress(1 - len(waiting) / len(jobs))
                        last_began = time.monotonic_ns()
                        made += self._attempt(waiting.popleft())
                    died = not self._worker.alive
                written = self._written_until(pid, last_began if died else None)
                runs += (run for run in made if run.end < written)
                lost = [run.job for run in made if run.end >= written]
                if died:
                    waiting.extendleft(reversed(lost))
                else:
                    self._receipt.failures |= {job.name: "Its process did not write its records." for job in lost}
        finally:
            self._free_counters()
        return runs

    def _start(self) -> int:
        try:
            self._sampler()
            return self._worker.start()
        except CallError as failure:
            raise failure.error or MachineError(f"A process did not start. {failure} See {self._log}.") from None

    def _attempt(self, job: Job) -> list[Run]:
        try:
            return [self._record(job)]
        except CallError as failure:
            self._receipt.failures[job.name] = str(failure)
            return []

    def _record(self, job: Job) -> Run:
        timing = self._receipt.timing
        with timing("prepare"):
            self._worker.call("prepare", job, self._settings.workshop)
        with timing("warm-up"):
            start, end = self._worker.call("run")
        for headroom in HEADROOM:
            if end - start > LONGEST_RUN_NS:
                reason = (
                    f"It runs for {units.duration(end - start)}, and samples cover {units.duration(LONGEST_RUN_NS)}."
                )
                with timing("warm-up"):
                    start, end = self._worker.call("run")
                continue
            start, end, samples = self._sampled(Gear.for_run(end - start, self._settings.interval_ns, headroom))
            if (gap := uncovered_ns(samples, start, end)) <= TOLERANCE_NS:
                self._keep(samples[(samples["end"] > start - COARSEST_NS) & (samples["start"] < end + COARSEST_NS)])
                return Run(job, start, end)
            reason = f"Its samples have a gap of {units.duration(gap)}."
        raise CallError(f"{reason} It was tried {len(HEADROOM)} times.")

    def _sampled(self, gear: Gear) -> tuple[int, int, NDArray[Any]]:
        timing, sampler = self._receipt.timing, self._sampler()

        def ask(method: str, *arguments: Any) -> Any:
            try:
                return sampler.call(method, *arguments, patience_s=START_PATIENCE_S)
            except CallError as failure:
                self._free_counters()
                raise CallError(f"The sampler failed. {failure}") from None

        with timing("sampler set-up"):
            ask("shift", gear)
        with timing("run"):
            ask("start")
            try:
                start, end = self._worker.call("run")
            except CallError:
                with suppress(CallError):
                    ask("stop")
                raise
        with timing("decode"):
            return start, end, ask("stop")

    def _sampler(self) -> Child:
        if not (self._counters and self._counters.alive):
            self._counters = child = Child(Counters, {**os.environ, "OPENBLAS_NUM_THREADS": "1"}, self._log)
            try:
                self._samples = child.call("open", self._spool, self._settings.interval_ns, patience_s=START_PATIENCE_S)
            except CallError as failure:
                raise failure.error or MachineError(f"The sampler did not start. {failure} See {self._log}.") from None
        return self._counters

    def _keep(self, samples: NDArray[Any]) -> None:
        with self._samples.open("ab") as file:
            file.write(samples.tobytes())

    def _free_counters(self) -> None:
        """PC sampling cannot start while they are held."""
        if self._counters and self._counters.alive:
            with suppress(CallError):
                self._counters.call("close", patience_s=START_PATIENCE_S)
            self._counters.close()

    def _written_until(self, pid: int, trouble: int | None) -> float:
        """After `trouble` began, even an orderly exit proves nothing: a fault can take CUPTI's buffers with it."""
        for _, state in self._spool.states():
            if state.pid == pid and (trouble or not state.finished):
                return min(state.flushed, trouble or state.flushed) - UNWRITTEN_NS
        return float("inf")
