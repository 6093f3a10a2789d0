"""The deep passes of one shard. Each runs again only the jobs that bring a kernel which has not been measured."""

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
from kernelsight.core.progress import Progress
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

DEADLINES: dict[Probe, float] = {"replay": 0.5, "counts": 0.75, "stalls": 1.0}
"""The share of the budget by which each pass ends. Replay costs most, and the others go only as far as it got."""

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
    began, planned, outcomes = time.monotonic(), len(_targets(work)), dict[Probe, Outcome]()
    for name, share in DEADLINES.items():
        if not work:
            break
        with receipt.timing(name):
            one = _GatedPass(folder / name, name, work, settings, log)
            reached = one.run_jobs(began + share * settings.deep_s, receipt, progress)
        if not outcomes:
            work = work[:reached]
        outcomes[name] = one.outcome(_targets(work[:reached]))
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


class _GatedPass(Pass):
    """Its window is open only while a job that is warm runs."""

    def __init__(self, folder: Path, name: Probe, work: Work, settings: Settings, log: Path) -> None:
        super().__init__(folder, name, STEPS[name].metrics, _targets(work))
        self._jobs, self._title, self._workshop = [job for job, _ in work], STEPS[name].title, settings.workshop
        self._worker = Worker(injection("deep", folder, Window()), settings, log)

    def run_jobs(self, deadline: float, receipt: Receipt, progress: Progress) -> int:
        """Returns how many it got to, which is at least one."""
        with closing(self._worker):
            for done, job in enumerate(self._jobs):
                if done and (time.monotonic() > deadline or (self._folder / "pass.error").exists()):
                    return done
                progress(f"Measuring {self._title}", done / len(self._jobs))
                try:
                    self._run_job(job)
                except CallError as failure:
                    receipt.warnings.append(f"{job.name} failed in the pass for {self._title}. {failure}")
                self._set_gate(False)
        return len(self._jobs)

    def _run_job(self, job: Job) -> None:
        self._worker.start()
        self._worker.call("prepare", job, self._workshop)
        self._worker.call("shrink")
        self._set_gate(True)
        self._worker.call("run")

    def outcome(self, targets: Sequence[Target]) -> Outcome:
        outcome = Outcome()
        for target in targets:
            self._read(target.number, outcome)
        return outcome
