"""Records a shard's jobs into one spool: the timeline with its operators, and unbroken samples over each run."""

import time
from collections import deque
from collections.abc import Callable, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import ExitStack, suppress
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

from numpy.typing import NDArray

from kernelsight.core.errors import MachineError
from kernelsight.core.process.protocol import WorkerFailure
from kernelsight.core.process.spawned import SpawnedWorker
from kernelsight.core.progress import Progress
from kernelsight.core.units import duration
from kernelsight.corpus.collect.job_worker import START_LIMIT_S, JobFailure, JobWorker, ask_for_job
from kernelsight.corpus.collect.plan import CollectSettings
from kernelsight.corpus.collect.receipt import Receipt
from kernelsight.corpus.collect.run_sampler import COARSEST_NS, LONGEST_RUN_NS, RunSampler, SamplerConfig, uncovered_ns
from kernelsight.corpus.collect.warm_up import divide, warming
from kernelsight.corpus.job import Job
from kernelsight.record.launch import collector_environment
from kernelsight.record.options import Options
from kernelsight.record.samplers import sampler_environment
from kernelsight.record.spool import Spool

HEADROOM = (1.1, 4.0, 16.0)
"""For each attempt, how many times longer than expected sampling may go on."""
UNHELD_NS = 2_500_000
"""Python launches small kernels slower than they run, so the GPU is held back until the host has this much left to do.
It then works through the queue without gaps, as in a job that keeps it busy, and the rest at the host's pace."""
TOLERANCE_NS = 500
"""Between one sample's end and the next one's start. It is well under the shortest sample."""
GATE_PATIENCE_S = 2
UNWRITTEN_NS = 300_000_000
"""A process that dies takes the records of this much finished work with it."""


class RecordedRun(NamedTuple):
    """Times are on CLOCK_MONOTONIC."""

    job: Job
    start: int
    end: int


class QueuedJob(NamedTuple):
    job: Job
    attempt: int = 0
    put_off: bool = False


class LivePass:
    """One run's samples are decoded while the next job is prepared."""

    _worker: JobWorker
    """The one that is being measured."""

    def __init__(self, spool: Spool, settings: CollectSettings, receipt: Receipt, log: Path) -> None:
        self._spool, self._settings, self._receipt, self._log = spool, settings, receipt, log
        self._environment = collector_environment(spool, Options(ops=True))
        self._sampler: SpawnedWorker | None = None
        self._config = self._lowest = SamplerConfig.for_run(0, settings.interval_ns, 1)
        self._waiting, self._made = deque[QueuedJob](), list[RecordedRun]()
        self._decoder = ThreadPoolExecutor(1)
        self._decoding: tuple[QueuedJob, RecordedRun, Future[NDArray[Any]]] | None = None

    def run(
        self,
        jobs: Sequence[Job],
        runs: list[RecordedRun],
        progress: Progress,
        ended: Callable[[list[RecordedRun]], None],
    ) -> None:
        """Adds to `runs`, even if it is interrupted, and gives them to `ended` after each worker.

        Jobs that fail are left out, and noted in the receipt.
        """
        # A compile can take a minute, so none should begin last.
        jobs = sorted(jobs, key=lambda job: not job.parameters.get("compiled"))
        parts, left = divide(jobs, self._settings.processes), len(jobs)
        assignments = {JobWorker(self._environment, self._settings, self._log): part for part in parts}
        with self._receipt.timing("start"), ExitStack() as stack:
            stack.callback(self._close_sampler)
            stack.callback(self._decoder.shutdown)
            for worker in assignments:
                stack.callback(worker.close)
            with (
                self._receipt.timing("rehearsal"),
                warming(assignments, self._settings.context, takes_over=True) as warmed,
            ):
                self._start_sampler()
                while (share := warmed()) < 1:
                    progress("Warming up", share)
            # Not before: a compiler runs millions of operators, and none of them is wanted.
            self._spool.set_gate(True)
            for worker, part in assignments.items():
                self._worker = worker
                left -= len(part)
                self._record(part, runs, partial(_tell, progress, left, len(jobs)))
                ended(runs)

    def _record(self, jobs: Sequence[Job], runs: list[RecordedRun], tell: Callable[[int], None]) -> None:
        """Adds to `runs`, and tells before each job how many wait. It ends the worker, so that all is written."""
        waiting, self._config = self._waiting, self._lowest
        waiting += map(QueuedJob, jobs)
        while waiting:
            pid, self._made, trouble = self._start_worker(), [], None
            try:
                while waiting and self._worker.alive:
                    tell(len(waiting))
                    last_began = time.monotonic_ns()
                    self._attempt(waiting.popleft())
                    if not (waiting and self._worker.alive):
                        self._finish_decoding()
                    trouble = None if self._worker.alive else last_began
            finally:
                self._finish_decoding()
                self._worker.close()
                written = self._written_until(pid, trouble)
                runs += (run for run in self._made if run.end < written)
            lost = [run.job for run in self._made if run.end >= written]
            if trouble:
                waiting.extendleft(map(QueuedJob, reversed(lost)))
            else:
                self._receipt.failures |= {job.name: "Its process did not write its records." for job in lost}

    def _start_worker(self) -> int:
        """Returns its id. One that has warmed up takes a moment to see the gate open."""
        try:
            pid = self._worker.start()
        except JobFailure as failure:
            raise MachineError(f"A process did not start. {failure} See {self._log}.") from None
        deadline = time.monotonic() + GATE_PATIENCE_S
        while time.monotonic() < deadline and any(
            one.pid == pid and not one.tracing for _, one in self._spool.states()
        ):
            time.sleep(0.002)
        return pid

    def _attempt(self, queued: QueuedJob) -> None:
        timing, interval_ns = self._receipt.timing, self._settings.interval_ns
        headroom = HEADROOM[queued.attempt]
        try:
            with timing("prepare"):
                length = self._worker.call("prepare", queued.job, self._settings.context)
            hold_ns = min(length - UNHELD_NS, LONGEST_RUN_NS) if length > 2 * UNHELD_NS else 0
            config = SamplerConfig.for_run(length, interval_ns, headroom)
            if config.span_ns > self._config.span_ns or length > LONGEST_RUN_NS:
                with timing("warm-up"):
                    start, end = self._worker.call("run", time.monotonic_ns() + hold_ns)
                length = end - start
                config = SamplerConfig.for_run(length, interval_ns, headroom)
            if length > LONGEST_RUN_NS:
                self._retry(queued, f"It runs for {duration(length)}, and samples cover {duration(LONGEST_RUN_NS)}.")
            elif config.span_ns > self._config.span_ns and not queued.put_off and self._waiting:
                self._waiting.append(queued._replace(put_off=True))
            else:
                self._finish_decoding()
                # The sampler of a run that is not held is sure to start in time.
                self._sample(queued, config, hold_ns if queued.attempt + 1 < len(HEADROOM) else 0)
        except JobFailure as failure:
            self._receipt.failures[queued.job.name] = str(failure)

    def _sample(self, queued: QueuedJob, config: SamplerConfig, hold_ns: int) -> None:
        """Reconfiguring is slow, so long runs are put off to the end, and from then on the span only grows."""
        self._config = max(self._config, config, key=lambda config: config.span_ns)
        with self._receipt.timing("sampler set-up"):
            self._start_sampler()
            self._ask("configure", self._config)
        with self._receipt.timing("run"):
            held_until = time.monotonic_ns() + hold_ns
            started = self._decoder.submit(self._ask, "start", held_until)
            if not hold_ns:
                started.result()
            try:
                run = RecordedRun(queued.job, *self._worker.call("run", held_until))
            except JobFailure:
                with suppress(JobFailure):
                    started.result()
                    self._ask("stop")
                    self._ask("read")
                raise
            started.result()
            self._ask("stop")
        self._decoding = queued, run, self._decoder.submit(self._ask, "read")

    def _finish_decoding(self) -> None:
        if not self._decoding:
            return
        (queued, run, decoded), self._decoding = self._decoding, None
        try:
            with self._receipt.timing("decode"):
                samples = decoded.result()
        except JobFailure as failure:
            self._receipt.failures[queued.job.name] = str(failure)
            return
        if (gap := uncovered_ns(samples, run.start, run.end)) > TOLERANCE_NS:
            self._retry(queued, f"Its samples have a gap of {duration(gap)}.")
            return
        near = (samples["end"] > run.start - COARSEST_NS) & (samples["start"] < run.end + COARSEST_NS)
        self._folder.add_samples(samples[near])
        self._made.append(run)

    def _retry(self, queued: QueuedJob, reason: str) -> None:
        if queued.attempt + 1 < len(HEADROOM):
            self._waiting.append(QueuedJob(queued.job, queued.attempt + 1, put_off=True))
        else:
            self._receipt.failures[queued.job.name] = f"{reason} It was tried {len(HEADROOM)} times."

    def _ask(self, method: str, *arguments: Any) -> Any:
        assert self._sampler
        try:
            return ask_for_job(self._sampler, method, *arguments)
        except JobFailure as failure:
            self._close_sampler()
            raise JobFailure(f"The sampler failed. {failure}") from None

    def _start_sampler(self) -> None:
        if self._sampler and self._sampler.alive:
            return
        self._sampler = SpawnedWorker(RunSampler, sampler_environment(), log=self._log, limit_s=START_LIMIT_S)
        try:
            self._folder = self._sampler.ask("open", self._spool, self._settings.interval_ns)
        except WorkerFailure as failure:
            raise MachineError(f"The sampler did not start. {failure.reason} See {self._log}.") from None

    def _close_sampler(self) -> None:
        """PC sampling cannot start while the counters are held."""
        if self._sampler:
            self._sampler.close()

    def _written_until(self, pid: int, trouble: int | None) -> float:
        """After `trouble` began, even an orderly exit proves nothing: a fault can take CUPTI's buffers with it."""
        for _, state in self._spool.states():
            if state.pid == pid and (trouble or not state.finished):
                return min(state.flushed, trouble or state.flushed) - UNWRITTEN_NS
        return float("inf")


def _tell(progress: Progress, later: int, total: int, waiting: int) -> None:
    progress("Recording", 1 - (later + waiting) / total)
