"""The deep passes of one shard. Each runs again only the jobs that bring a kernel which has not been measured."""

import math
import time
from collections import defaultdict, deque
from collections.abc import Container, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

from kernelsight.capture.capture import Capture
from kernelsight.capture.rows import Rows
from kernelsight.core.chips import Kernel
from kernelsight.core.errors import MachineError
from kernelsight.core.metrics import COUNTED, REPLAYED
from kernelsight.core.progress import Progress, silent
from kernelsight.core.rows import CHANNELS
from kernelsight.corpus.collect.child import CallError
from kernelsight.corpus.collect.digest import Results, digested
from kernelsight.corpus.collect.plan import Settings
from kernelsight.corpus.collect.receipt import Receipt
from kernelsight.corpus.collect.worker import Worker
from kernelsight.corpus.job import ONCE, Job
from kernelsight.corpus.trace import KernelFacts
from kernelsight.deep.run import STEPS, hopeless
from kernelsight.deep.store import missing_from, warnings_about
from kernelsight.deep.targets import first_launches
from kernelsight.record.launch import injection
from kernelsight.record.options import Window
from kernelsight.record.passes import Outcome, Pass, Probe, Target

METRICS: dict[Probe, list[str]] = {
    "replay": [name for name in REPLAYED if any(name in row.deep for row in CHANNELS)],
    "counts": [COUNTED[name] for name in ("executed", "threads", "working_threads", "sectors", "ideal_sectors")],
}
"""Only what the dataset reads. Its stall rows come from replay, so it needs no stall samples."""
PATIENCE_S = 5
"""For each kernel that a run measures, on top of --timeout. A network brings hundreds at once."""
BATCH_JOBS, BATCH_KERNELS = 16, 64
"""Setting the counters up takes as long as replaying twenty launches, so jobs are replayed together."""

Work = list[tuple[Job, list[Target]]]


class Launched(NamedTuple):
    """What a job launched in its recorded run."""

    job: Job
    launches: Rows


def share_out(capture: Capture, runs: Sequence[Launched], known: Container[Kernel]) -> Work:
    """Gives each kernel to the first job that launches it. Jobs with new code go before those with new shapes only."""
    symbols, early, late = set[str | None](), list[Launched](), list[Launched]()
    for run in runs:
        kernels = [capture.kernels[number] for number in set(run.launches.kernel.tolist())]
        own = {kernel.symbol for kernel in kernels if kernel not in known}
        (late if own <= symbols else early).append(run)
        symbols |= own
    durations, owned = dict[int, int](), list[tuple[Job, list[int]]]()
    for job, launches in early + late:
        owned.append((replace(job, parameters={**job.parameters, **ONCE}), []))
        for number, duration in zip(launches.kernel.tolist(), launches.duration.tolist(), strict=True):
            if number not in durations and capture.kernels[number] not in known:
                durations[number] = duration
                owned[-1][1].append(number)
    targets = {target.number: target for target in first_launches(capture, durations)}
    return [(job, [targets[number] for number in numbers]) for job, numbers in owned if numbers]


def probe(
    capture: Capture, work: Work, folder: Path, settings: Settings, receipt: Receipt, log: Path, progress: Progress
) -> list[KernelFacts]:
    """Of the kernels that it got to."""
    assert settings.deep_s is not None
    planned, outcomes = len(_targets(work)), {name: Outcome() for name in METRICS}
    if work:
        with receipt.timing("replay"):
            replay = _JobPass(folder / "replay", "replay", work, settings, log)
            # Counting goes as far as replay got, since a kernel without counts would be replayed by the next shard too.
            work = work[: replay.run_jobs(time.monotonic() + settings.deep_s, receipt, progress)]
        outcomes["replay"] = _hopeful(replay.probe.outcome(_targets(work)))
        with receipt.timing("counts"):
            outcomes["counts"] = _hopeful(_count(work, folder, settings, receipt, log, progress))
    results = {
        target.kernel: Results(*(outcome.results.get(target.number, "") for outcome in outcomes.values()))
        for target in _targets(work)
    }
    measured, missing = sum(map(all, results.values())), missing_from(outcomes, {n: STEPS[n].title for n in outcomes})
    receipt.kernels |= {"measured": measured, "missed": len(missing), "left": planned - measured - len(missing)}
    receipt.warnings += warnings_about(capture, missing)
    with receipt.timing("disassembly"):
        return list(digested(results, capture.manifest.devices[0], folder, settings.processes, progress))


def _count(work: Work, folder: Path, settings: Settings, receipt: Receipt, log: Path, progress: Progress) -> Outcome:
    """Patching takes the time, and counts do not depend on what else the GPU does. So processes share the work."""
    parts, each, before = defaultdict[int, Work](list), len(_targets(work)) / settings.processes, 0
    for job, targets in work:
        parts[int(before / each)].append((job, targets))
        before += len(targets)
    passes = [_JobPass(folder / f"counts-{at}", "counts", part, settings, log) for at, part in parts.items()]
    with ThreadPoolExecutor(len(passes)) as pool:
        others = [pool.submit(one.run_jobs, math.inf, receipt, silent) for one in passes[1:]]
        try:
            passes[0].run_jobs(math.inf, receipt, progress)
            for other in others:
                other.result()
        finally:
            for one in passes:
                one.stop()
    whole = Outcome()
    for one, part in zip(passes, parts.values(), strict=True):
        outcome = one.probe.outcome(_targets(part))
        whole.results |= outcome.results
        whole.missed |= outcome.missed
        whole.statuses |= outcome.statuses
    return whole


def _hopeful(outcome: Outcome) -> Outcome:
    if why := hopeless(outcome):
        raise MachineError(f"{why} --no-deep collects without the deep passes.")
    return outcome


def _targets(work: Work) -> list[Target]:
    return [target for _, targets in work for target in targets]


class _JobPass:
    """Its gate is open only while jobs that are warm run."""

    def __init__(self, folder: Path, name: Probe, work: Work, settings: Settings, log: Path) -> None:
        self.probe = Pass(folder, name, METRICS[name], _targets(work), alone=True)
        self._work, self._name, self._workshop = work, name, settings.workshop
        self._worker = Worker(injection("deep", folder, Window()), settings, log)
        self._stopped = False

    def stop(self) -> None:
        """After the job that is running. Another thread may call this."""
        self._stopped = True

    def run_jobs(self, deadline: float, receipt: Receipt, progress: Progress) -> int:
        """Returns how many it got to, which is at least one."""
        waiting, batch, title = deque(self._work), Work(), STEPS[self._name].title
        with closing(self._worker):
            while waiting:
                progress(f"Measuring {title}", 1 - len(waiting) / len(self._work))
                job, targets = waiting.popleft()
                try:
                    self._worker.start()
                    self._worker.call("prepare", job, self._workshop, bool(batch))
                    batch.append((job, targets))
                except CallError as failure:
                    receipt.warnings.append(f"{job.name} failed in the pass for {title}. {failure}")
                    if batch and not self._worker.alive:
                        waiting.extendleft(reversed(batch))
                        batch = []
                        continue
                over = time.monotonic() > deadline or self.probe.failed or self._stopped
                if batch and (over or not waiting or self._is_full(batch)):
                    self._measure(batch, receipt)
                    batch = []
                if over:
                    break
        return len(self._work) - len(waiting)

    def _is_full(self, batch: Work) -> bool:
        return self._name != "replay" or len(batch) >= BATCH_JOBS or len(_targets(batch)) >= BATCH_KERNELS

    def _measure(self, batch: Work, receipt: Receipt) -> None:
        self.probe.set_gate(True)
        try:
            method = "replay" if self._name == "replay" else "run"
            self._worker.call(method, longer_s=PATIENCE_S * len(_targets(batch)))
        except CallError as failure:
            names = ", ".join(job.name for job, _ in batch)
            receipt.warnings.append(f"{names} failed in the pass for {STEPS[self._name].title}. {failure}")
        self.probe.set_gate(False)
