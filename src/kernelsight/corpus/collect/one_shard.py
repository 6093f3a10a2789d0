"""Collects one shard, on the only GPU that this process sees."""

import hashlib
import math
import tempfile
from collections.abc import Sequence
from contextlib import ExitStack
from dataclasses import replace
from pathlib import Path

import numpy as np

from kernelsight.capture.capture import Capture
from kernelsight.capture.privacy import masked
from kernelsight.capture.rows import Rows
from kernelsight.core import units
from kernelsight.core.chips import Device, Kernel
from kernelsight.core.errors import InputError, MachineError
from kernelsight.core.progress import Progress
from kernelsight.core.rows import CHANNELS
from kernelsight.corpus.collect.deep_passes import JobLaunches, assign_kernels, probe
from kernelsight.corpus.collect.live_pass import LivePass, RecordedRun
from kernelsight.corpus.collect.plan import CollectSettings, ShardPlan
from kernelsight.corpus.collect.receipt import LOGS, Receipt
from kernelsight.corpus.collect.run_sampler import COARSEST_NS
from kernelsight.corpus.facts import kernel_facts
from kernelsight.corpus.job import Job
from kernelsight.corpus.store import SUFFIX, Corpus, write_shard
from kernelsight.corpus.trace import BINS, KernelFacts, Trace
from kernelsight.corpus.windows import traces_of
from kernelsight.record.finalize import Ending, read_spool
from kernelsight.record.spool import Spool

MOST_BYTES = 8_000_000
MOST_SECONDS = 8 * 60
_REPLAYED = frozenset(row.name for row in CHANNELS if row.deep and row.source != "nvbit")
"""Channels that counts cannot give."""


def collect_shard(shard: ShardPlan, settings: CollectSettings, progress: Progress) -> Receipt:
    """Writes the shard and its receipt. If it is interrupted, they hold the jobs that lack nothing."""
    jobs_hash = hashlib.sha256("\n".join(job.name for job in shard.jobs).encode()).hexdigest()[:8]
    path = settings.folder / f"{shard.number:02}-of-{shard.of:02}-{jobs_hash}{SUFFIX}"
    receipt, log = Receipt(path.name), settings.folder / LOGS / f"{path.stem}.log"
    with ExitStack() as stack:
        scratch = Path(stack.enter_context(tempfile.TemporaryDirectory(prefix="kernelsight-")))
        spool = Spool.create(scratch / "spool", title=f"shard {shard}", counters=True, ops=True)
        runs, stop = list[RecordedRun](), None
        try:
            LivePass(spool, settings, receipt, log).run(shard.jobs, runs, progress)
        except SystemExit as interruption:
            runs = [run for run in runs if settings.deep_s is None or not run.job.deep]
            if not runs:
                raise
            stop, settings = interruption, replace(settings, deep_s=None)
        with receipt.timing("traces"):
            capture = stack.enter_context(read_spool(spool, Ending(), scratch).build(path.name))
            # A job that crashed leaves launches with no record, and loses only itself.
            if any(state.dropped or state.unwritten for _, state in spool.states()):
                raise MachineError(f"Records were dropped. {' '.join(capture.manifest.warnings)}")
            launches = _launches_by_job(capture, runs, spool.header()["started"], receipt)
            facts = _facts(capture, launches, scratch, settings, receipt, log, progress) if launches else []
            traces: list[Trace] = []
            for done, (job, rows) in enumerate(launches):
                progress("Cutting traces", done / len(launches))
                traces += _traces(capture, job, rows, facts, receipt)
            receipt.failures = {name: masked(why) for name, why in receipt.failures.items()}
            receipt.save(settings.folder)  # a shard must never be without one
            write_shard(path, traces, receipt.failures.items())
    size, seconds = path.stat().st_size, sum(receipt.seconds.values())
    if size > MOST_BYTES or seconds > MOST_SECONDS:
        receipt.warnings.append(
            f"Shard {shard} took {units.size(size)} and {seconds:.0f} s. --shards makes smaller ones."
        )
    receipt.warnings = [masked(warning) for warning in receipt.warnings]
    receipt.save(settings.folder)
    if stop:
        raise stop
    return receipt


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
    log: Path,
    progress: Progress,
) -> list[KernelFacts]:
    if settings.deep_s is None:
        return kernel_facts(capture)
    known = _measured_before(settings.folder, capture.manifest.devices[0])
    used = {capture.kernels[number] for _, rows in launches for number in set(rows.kernel.tolist())}
    receipt.kernels["reused"] = len(used & known.keys())
    new = probe(capture, assign_kernels(capture, launches, known), scratch, settings, receipt, log, progress)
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
