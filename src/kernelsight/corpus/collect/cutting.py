"""Turns recorded runs into a shard's traces."""

import math
import os
from collections.abc import Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from copy import deepcopy
from dataclasses import replace
from pathlib import Path

import numpy as np

from kernelsight.capture.capture import Capture
from kernelsight.capture.privacy import masked
from kernelsight.capture.rows import Rows
from kernelsight.core.chips import Device, Kernel
from kernelsight.core.errors import InputError, KernelSightError, MachineError
from kernelsight.core.process.protocol import WorkerFailure
from kernelsight.core.process.spawned import SpawnedWorker
from kernelsight.core.progress import Progress, silent
from kernelsight.core.rows import CHANNELS
from kernelsight.corpus.collect.deep_passes import JobLaunches, assign_kernels, probe
from kernelsight.corpus.collect.live_pass import RecordedRun
from kernelsight.corpus.collect.plan import CollectSettings
from kernelsight.corpus.collect.receipt import Receipt, log_of
from kernelsight.corpus.collect.run_sampler import COARSEST_NS
from kernelsight.corpus.facts import kernel_facts
from kernelsight.corpus.job import Job
from kernelsight.corpus.store import Corpus, write_shard
from kernelsight.corpus.trace import BINS, KernelFacts, Trace
from kernelsight.corpus.windows import traces_of
from kernelsight.record.finalize import Ending, read_spool
from kernelsight.record.spool import Folder, Spool, is_running

_REPLAYED = frozenset(row.name for row in CHANNELS if row.deep and row.source != "nvbit")
"""Channels that counts cannot give."""


def cut(
    spool: Spool, runs: Sequence[RecordedRun], settings: CollectSettings, receipt: Receipt, progress: Progress = silent
) -> list[Trace]:
    """With the figures of the deep passes, if the settings ask for those."""
    scratch, traces = spool.path.parent, list[Trace]()
    with read_spool(spool, Ending(), scratch).build(receipt.file) as capture:
        # A job that crashed leaves launches with no record, and loses only itself.
        if any(state.dropped or state.unwritten for _, state in spool.states()):
            raise MachineError(f"Records were dropped. {' '.join(capture.manifest.warnings)}")
        launches = _launches_by_job(capture, runs, spool.header()["started"], receipt)
        facts = _facts(capture, launches, scratch, settings, receipt, progress) if launches else []
        for done, (job, rows) in enumerate(launches):
            progress("Cutting traces", done / len(launches))
            traces += _traces(capture, job, rows, facts, receipt)
    return traces


def write(folder: Path, traces: Sequence[Trace], receipt: Receipt) -> None:
    """The shard comes first, so that a receipt never claims more than is there."""
    receipt.failures = {name: masked(why) for name, why in receipt.failures.items()}
    receipt.warnings = list(dict.fromkeys(map(masked, receipt.warnings)))
    write_shard(folder / receipt.file, traces, receipt.failures.items())
    receipt.save(folder)


class Cutter:
    """Lives in a child, where it cannot hold up the thread that starts the sampler."""

    def __init__(self) -> None:
        self._traces, self._own = list[Trace](), Receipt("")

    def add(self, spool: Spool, runs: Sequence[RecordedRun], settings: CollectSettings, so_far: Receipt) -> Receipt:
        """Writes the shard again, with these runs too. Returns `so_far` with all that the cutting has found."""
        if runs:
            self._traces += cut(spool, runs, settings, self._own)
        failures, warnings = so_far.failures | self._own.failures, so_far.warnings + self._own.warnings
        receipt = replace(so_far, traces=self._own.traces, failures=failures, warnings=warnings)
        write(settings.folder, self._traces, receipt)
        return receipt


class Background:
    """Cuts one worker's runs while the next is measured, so that a collection that is killed loses little."""

    def __init__(self, spool: Spool, settings: CollectSettings, receipt: Receipt) -> None:
        self._spool, self._settings, self._receipt = spool, settings, receipt
        self._child = SpawnedWorker(Cutter, os.environ, log=log_of(settings.folder, receipt))
        self._thread, self._added = ThreadPoolExecutor(1), list[Future[Receipt]]()
        self._runs, self._processes = 0, set[Folder]()

    def catch_up(self, runs: Sequence[RecordedRun]) -> None:
        """`runs` are all so far, and their processes have ended."""
        ended = {folder for folder, state in self._spool.states() if not is_running(state.pid)} - self._processes
        given = self._spool.of(ended), list(runs[self._runs :]), self._settings, deepcopy(self._receipt)
        self._added.append(self._thread.submit(self._child.ask, "add", *given))
        self._runs, self._processes = len(runs), self._processes | ended

    def finish(self) -> None:
        """Waits for all that it was given, and completes the receipt."""
        try:
            last = [added.result() for added in self._added][-1]
        except WorkerFailure as failure:
            raise KernelSightError(f"Cutting traces failed. {failure.reason}") from None
        self._receipt.traces, self._receipt.failures, self._receipt.warnings = last.traces, last.failures, last.warnings

    def close(self) -> None:
        self._child.kill()
        self._thread.shutdown(cancel_futures=True)
        self._child.close()


def _launches_by_job(capture: Capture, runs: Sequence[RecordedRun], origin: int, receipt: Receipt) -> list[JobLaunches]:
    launches, found = capture.numbers("launches", "start", "duration", "kernel"), list[JobLaunches]()
    for run in runs:
        first, last = np.searchsorted(launches.start, [run.start - origin, run.end - origin])
        if first < last:
            found.append(JobLaunches(run.job, launches[first:last]))
        else:
            receipt.failures[run.job.name] = "It launched no kernel."
    if runs:
        receipt.warnings += capture.manifest.warnings
    return found


def _facts(
    capture: Capture,
    launches: Sequence[JobLaunches],
    scratch: Path,
    settings: CollectSettings,
    receipt: Receipt,
    progress: Progress,
) -> list[KernelFacts]:
    if settings.deep_s is None:
        return kernel_facts(capture)
    known = _measured_before(settings.folder, capture.manifest.devices[0])
    used = {capture.kernels[number] for _, rows in launches for number in set(rows.kernel.tolist())}
    receipt.kernels["reused"] = len(used & known.keys())
    new = probe(
        capture,
        assign_kernels(capture, launches, known),
        scratch,
        settings,
        receipt,
        log_of(settings.folder, receipt),
        progress,
    )
    known |= {facts.kernel: facts for facts in new}
    return [known.get(facts.kernel, facts) for facts in kernel_facts(capture)]


def _measured_before(folder: Path, device: Device) -> dict[Kernel, KernelFacts]:
    """In any shard that is finished, on the same kind of GPU."""
    traces = (trace for trace in Corpus(folder) if trace.device == device)
    return {
        facts.kernel: facts
        for trace in traces
        for facts in trace.kernels
        if facts.instructions is not None and not _REPLAYED.isdisjoint(facts.channels)
    }


def _traces(capture: Capture, job: Job, launches: Rows, facts: list[KernelFacts], receipt: Receipt) -> list[Trace]:
    start, end = int(launches.start[0]), int((launches.start + launches.duration).max())
    # Windows divide the run evenly, so that the last does not reach past its samples.
    windows = math.ceil((end - start) / (BINS * COARSEST_NS))
    try:
        traces = list(
            traces_of(
                capture,
                name=job.name,
                motif=job.motif,
                problem=job.problem,
                parameters=job.parameters,
                facts=facts,
                span=(start, end),
                bin_ns=math.ceil((end - start) / (windows * BINS)) if windows > 1 else None,
            )
        )
    except InputError as error:
        receipt.failures[job.name] = str(error)
        return []
    if job.windows and len(traces) > job.windows:
        traces = [traces[(2 * at + 1) * len(traces) // (2 * job.windows)] for at in range(job.windows)]
    receipt.traces[job.name] = len(traces)
    return traces
