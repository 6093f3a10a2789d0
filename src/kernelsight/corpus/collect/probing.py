"""The deep passes of one shard. Each runs again only the jobs that bring a kernel which has not been measured."""

import math
import time
from collections import defaultdict
from collections.abc import Container, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from pathlib import Path
from typing import NamedTuple

from kernelsight.capture.capture import Capture
from kernelsight.capture.deep import Deep
from kernelsight.capture.rows import Rows
from kernelsight.core.chips import Kernel
from kernelsight.core.errors import MachineError
from kernelsight.core.metrics import COUNTED, REPLAYED
from kernelsight.core.progress import Progress, silent
from kernelsight.core.rows import CHANNELS
from kernelsight.corpus.collect.child import CallError
from kernelsight.corpus.collect.plan import Settings
from kernelsight.corpus.collect.receipt import Receipt
from kernelsight.corpus.collect.worker import Worker
from kernelsight.corpus.job import Job
from kernelsight.deep.run import STEPS, hopeless
from kernelsight.deep.store import gathered
from kernelsight.deep.targets import Choice, first_launches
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
        owned.append((job, []))
        for number, duration in zip(launches.kernel.tolist(), launches.duration.tolist(), strict=True):
            if number not in durations and capture.kernels[number] not in known:
                durations[number] = duration
                owned[-1][1].append(number)
    targets = {target.number: target for target in first_launches(capture, durations)}
    return [(job, [targets[number] for number in numbers]) for job, numbers in owned if numbers]


def probe(
    capture: Capture, work: Work, folder: Path, settings: Settings, receipt: Receipt, log: Path, progress: Progress
) -> Deep:
    assert settings.deep_s is not None
    planned, outcomes = len(_targets(work)), dict[Probe, Outcome]()
    if work:
        with receipt.timing("replay"):
            replay = _JobPass(folder / "replay", "replay", work, settings, log)
            # Counting goes as far as replay got, since a kernel without counts would be replayed by the next shard too.
            work = work[: replay.run_jobs(time.monotonic() + settings.deep_s, receipt, progress)]
        outcomes["replay"] = _hopeful(replay.probe.outcome(_targets(work)))
        with receipt.timing("counts"):
            outcomes["counts"] = _hopeful(_count(work, folder, settings, receipt, log, progress))
    targets = _targets(work)
    measured = sum(all(target.number in outcome.rows for outcome in outcomes.values()) for target in targets)
    missed = len({number for outcome in outcomes.values() for number in outcome.missed})
    receipt.kernels |= {"measured": measured, "missed": missed, "left": planned - measured - missed}
    with receipt.timing("disassembly"):
        titles = {name: STEPS[name].title for name in outcomes}
        deep = gathered(capture, Choice(targets, {}, 0), outcomes, titles, folder, progress)
    receipt.warnings += deep.warnings
    return deep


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
        whole.rows |= outcome.rows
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
    """Its gate is open only while a job that is warm runs."""

    def __init__(self, folder: Path, name: Probe, work: Work, settings: Settings, log: Path) -> None:
        self.probe = Pass(folder, name, METRICS[name], _targets(work), alone=True)
        self._work, self._title, self._workshop = work, STEPS[name].title, settings.workshop
        self._worker = Worker(injection("deep", folder, Window()), settings, log)
        self._stopped = False

    def stop(self) -> None:
        """After the job that is running. Another thread may call this."""
        self._stopped = True

    def run_jobs(self, deadline: float, receipt: Receipt, progress: Progress) -> int:
        """Returns how many it got to, which is at least one."""
        with closing(self._worker):
            for done, (job, targets) in enumerate(self._work):
                if done and (time.monotonic() > deadline or self.probe.failed or self._stopped):
                    return done
                progress(f"Measuring {self._title}", done / len(self._work))
                try:
                    self._run_job(job, len(targets))
                except CallError as failure:
                    receipt.warnings.append(f"{job.name} failed in the pass for {self._title}. {failure}")
                self.probe.set_gate(False)
        return len(self._work)

    def _run_job(self, job: Job, kernels: int) -> None:
        self._worker.start()
        self._worker.call("prepare", job, self._workshop)
        self._worker.call("shrink")
        self.probe.set_gate(True)
        self._worker.call("run", longer_s=PATIENCE_S * kernels)
