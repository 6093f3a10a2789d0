"""The deep passes of one shard. Each runs again only the jobs that bring a kernel which has not been measured."""

import math
import time
from collections.abc import Container, Sequence
from contextlib import closing
from pathlib import Path
from typing import NamedTuple

from kernelsight.capture.capture import Capture
from kernelsight.capture.deep import Deep
from kernelsight.capture.rows import Rows
from kernelsight.core.chips import Kernel
from kernelsight.core.errors import MachineError
from kernelsight.core.metrics import COUNTED, REPLAYED
from kernelsight.core.progress import Progress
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
    deadline, planned, outcomes = time.monotonic() + settings.deep_s, len(_targets(work)), dict[Probe, Outcome]()
    for name in METRICS if work else ():
        with receipt.timing(name):
            one = _JobPass(folder / name, name, work, settings, log)
            reached = one.run_jobs(deadline, receipt, progress)
        if not outcomes:
            # Counting goes as far as replay got, since a kernel without counts would be replayed by the next shard too.
            work, deadline = work[:reached], math.inf
        outcomes[name] = one.probe.outcome(_targets(work[:reached]))
        if why := hopeless(outcomes[name]):
            raise MachineError(f"{why} --no-deep collects without the deep passes.")
    targets = _targets(work)
    measured = sum(all(target.number in outcome.rows for outcome in outcomes.values()) for target in targets)
    missed = len({number for outcome in outcomes.values() for number in outcome.missed})
    receipt.kernels |= {"measured": measured, "missed": missed, "left": planned - measured - missed}
    with receipt.timing("disassembly"):
        titles = {name: STEPS[name].title for name in outcomes}
        deep = gathered(capture, Choice(targets, {}, 0), outcomes, titles, folder, progress)
    receipt.warnings += deep.warnings
    return deep


def _targets(work: Work) -> list[Target]:
    return [target for _, targets in work for target in targets]


class _JobPass:
    """Its gate is open only while a job that is warm runs."""

    def __init__(self, folder: Path, name: Probe, work: Work, settings: Settings, log: Path) -> None:
        self.probe = Pass(folder, name, METRICS[name], _targets(work))
        self._work, self._title, self._workshop = work, STEPS[name].title, settings.workshop
        self._worker = Worker(injection("deep", folder, Window()), settings, log)

    def run_jobs(self, deadline: float, receipt: Receipt, progress: Progress) -> int:
        """Returns how many it got to, which is at least one."""
        with closing(self._worker):
            for done, (job, targets) in enumerate(self._work):
                if done and (time.monotonic() > deadline or self.probe.failed):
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
