"""Records a shard's jobs into one spool: the timeline with its operators, and unbroken samples over each run."""

import os
import time
from collections import deque
from collections.abc import Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import ExitStack, suppress
from pathlib import Path
from typing import Any, NamedTuple

from numpy.typing import NDArray

from kernelsight.core.errors import MachineError
from kernelsight.core.progress import Progress
from kernelsight.core.units import duration
from kernelsight.corpus.collect.child import CallError, Child
from kernelsight.corpus.collect.counters import COARSEST_NS, LONGEST_RUN_NS, Counters, Gear, uncovered_ns
from kernelsight.corpus.collect.crew import divide, warming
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
UNHELD_NS = 2_500_000
"""Python launches small kernels slower than they run, so the GPU is held back until the host has this much left to do.
It then works through the queue without gaps, as in a job that keeps it busy, and the rest at the host's pace."""
TOLERANCE_NS = 500
"""Between one sample's end and the next one's start. It is well under the shortest sample."""
UNWRITTEN_NS = 300_000_000
"""A process that dies takes the records of this much finished work with it."""


class Run(NamedTuple):
    """Times are on CLOCK_MONOTONIC."""

    job: Job
    start: int
    end: int


class Turn(NamedTuple):
    job: Job
    attempt: int = 0
    put_off: bool = False


class LivePass:
    """One run's samples are decoded while the next job is prepared."""

    _worker: Worker
    """The one whose turn it is."""

    def __init__(self, spool: Spool, settings: Settings, receipt: Receipt, log: Path) -> None:
        self._spool, self._settings, self._receipt, self._log = spool, settings, receipt, log
        environment = injection("collector", spool.path, Window())
        environment["KERNELSIGHT_BUFFER_BYTES"] = str(Options().buffer_bytes)
        environment["PYTHONPATH"] = os.pathsep.join([*inject.__path__, os.environ.get("PYTHONPATH", "")])
        self._environment = environment
        self._counters: Child | None = None
        self._gear = self._lowest = Gear.for_run(0, settings.interval_ns, 1)
        self._waiting, self._made = deque[Turn](), list[Run]()
        self._decoder = ThreadPoolExecutor(1)
        self._decoding: tuple[Turn, Run, Future[NDArray[Any]]] | None = None

    def run(self, jobs: Sequence[Job], progress: Progress) -> list[Run]:
        """Jobs that fail are left out, and noted in the receipt."""
        parts, runs, left = divide(jobs, self._settings.processes), list[Run](), len(jobs)
        crew = {Worker(self._environment, self._settings, self._log): part for part in parts}
        self._spool.set_gate(True)
        with self._receipt.timing("start"), ExitStack() as stack:
            stack.callback(self._free_counters)
            stack.callback(self._decoder.shutdown)
            for worker in crew:
                stack.callback(worker.close)
            with self._receipt.timing("rehearsal"), warming(crew, self._settings.workshop) as warmed:
                self._sampler()
                while (share := warmed()) < 1:
                    progress("Warming up", share)
            for self._worker, part in crew.items():
                left -= len(part)
                for waiting in self._record(part, runs):
                    progress("Recording", 1 - (left + waiting) / len(jobs))
        return runs

    def _record(self, jobs: Sequence[Job], runs: list[Run]) -> Iterator[int]:
        """Adds to `runs`, and says before each job how many wait. It ends the worker, so that all is written."""
        waiting, self._gear = self._waiting, self._lowest
        waiting += map(Turn, jobs)
        while waiting:
            pid, self._made = self._start_worker(), []
            while waiting and self._worker.alive:
                yield len(waiting)
                last_began = time.monotonic_ns()
                self._attempt(waiting.popleft())
                if not (waiting and self._worker.alive):
                    self._finish_decoding()
            died = not self._worker.alive
            self._worker.close()
            written = self._written_until(pid, last_began if died else None)
            runs += (run for run in self._made if run.end < written)
            lost = [run.job for run in self._made if run.end >= written]
            if died:
                waiting.extendleft(map(Turn, reversed(lost)))
            else:
                self._receipt.failures |= {job.name: "Its process did not write its records." for job in lost}

    def _start_worker(self) -> int:
        try:
            return self._worker.start()
        except CallError as failure:
            raise failure.error or MachineError(f"A process did not start. {failure} See {self._log}.") from None

    def _attempt(self, turn: Turn) -> None:
        timing, interval_ns, headroom = self._receipt.timing, self._settings.interval_ns, HEADROOM[turn.attempt]
        try:
            with timing("prepare"):
                length = self._worker.call("prepare", turn.job, self._settings.workshop)
            hold_ns = min(length - UNHELD_NS, LONGEST_RUN_NS) if length > 2 * UNHELD_NS else 0
            if Gear.for_run(length, interval_ns, headroom).span_ns > self._gear.span_ns or length > LONGEST_RUN_NS:
                with timing("warm-up"):
                    start, end = self._worker.call("run", time.monotonic_ns() + hold_ns)
                length = end - start
            gear = Gear.for_run(length, interval_ns, headroom)
            if length > LONGEST_RUN_NS:
                self._again(
                    turn, "It runs for {}, and samples cover {}.".format(*map(duration, (length, LONGEST_RUN_NS)))
                )
            elif gear.span_ns > self._gear.span_ns and not turn.put_off and self._waiting:
                self._waiting.append(turn._replace(put_off=True))
            else:
                self._finish_decoding()
                # The sampler of a run that is not held is sure to start in time.
                self._sample(turn, gear, hold_ns if turn.attempt + 1 < len(HEADROOM) else 0)
        except CallError as failure:
            self._receipt.failures[turn.job.name] = str(failure)

    def _sample(self, turn: Turn, gear: Gear, hold_ns: int) -> None:
        """Changing gear is slow, so long runs are put off to the end, and from then on it only goes up."""
        self._gear = max(self._gear, gear, key=lambda gear: gear.span_ns)
        with self._receipt.timing("sampler set-up"):
            self._sampler()
            self._ask("shift", self._gear)
        with self._receipt.timing("run"):
            held_until = time.monotonic_ns() + hold_ns
            started = self._decoder.submit(self._ask, "start", held_until)
            if not hold_ns:
                started.result()
            try:
                run = Run(turn.job, *self._worker.call("run", held_until))
            except CallError:
                with suppress(CallError):
                    started.result()
                    self._ask("stop")
                    self._ask("read")
                raise
            started.result()
            self._ask("stop")
        self._decoding = turn, run, self._decoder.submit(self._ask, "read")

    def _finish_decoding(self) -> None:
        if not self._decoding:
            return
        (turn, run, decoded), self._decoding = self._decoding, None
        try:
            with self._receipt.timing("decode"):
                samples = decoded.result()
        except CallError as failure:
            self._receipt.failures[turn.job.name] = str(failure)
            return
        if (gap := uncovered_ns(samples, run.start, run.end)) > TOLERANCE_NS:
            self._again(turn, f"Its samples have a gap of {duration(gap)}.")
            return
        self._keep(samples[(samples["end"] > run.start - COARSEST_NS) & (samples["start"] < run.end + COARSEST_NS)])
        self._made.append(run)

    def _again(self, turn: Turn, reason: str) -> None:
        if turn.attempt + 1 < len(HEADROOM):
            self._waiting.append(Turn(turn.job, turn.attempt + 1, put_off=True))
        else:
            self._receipt.failures[turn.job.name] = f"{reason} It was tried {len(HEADROOM)} times."

    def _ask(self, method: str, *arguments: Any) -> Any:
        assert self._counters
        try:
            return self._counters.call(method, *arguments, patience_s=START_PATIENCE_S)
        except CallError as failure:
            self._free_counters()
            raise CallError(f"The sampler failed. {failure}") from None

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
