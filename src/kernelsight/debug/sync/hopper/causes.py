"""From where a program hangs or races to the line that is to blame."""

from collections import Counter
from collections.abc import Iterator
from dataclasses import replace
from itertools import islice

from kernelsight.debug.result import Diagnosis
from kernelsight.debug.sync.clocks import Step
from kernelsight.debug.sync.hopper.effects import STORES
from kernelsight.debug.sync.hopper.repairs import hopper_repairs
from kernelsight.debug.sync.hopper.trace import Decision, Partition, Trace
from kernelsight.debug.sync.model import Report, check, faults_of
from kernelsight.debug.sync.program import MBarrier, Program, blame, ring_of
from kernelsight.debug.sync.schedule import Run, schedules

_MOST_STEPS = 600_000
"""Of all the repairs that are tried."""
_SIGNALS = ("ttng.arrive_barrier", "ttng.barrier_expect", "ttng.async_copy_mbarrier_arrive")


def explained(program: Program, trace: Trace) -> Report:
    report = check(program)
    # The model's own cause is tried again here, against a stricter idea of health.
    symptoms = [each for each in report.findings if not each.confirmed] or report.findings
    symptoms = symptoms or list(_unwritten(Run(program, next(schedules(program)))))
    unawaited = list(_unawaited(program))
    cause = _mended(program, symptoms) or _left_early(program, trace, symptoms or unawaited)
    findings = [cause] if cause else _with_idle_barriers(program, symptoms) or list(_stores_in_flight(program))
    # Working kernels often prefetch one tile too many, so by itself that is no finding.
    loose = [
        f"What comes of a copy that is still in flight when {program.kernel} ends. {one.message}" for one in unawaited
    ]
    return replace(
        report,
        findings=[replace(each, kernel=program.kernel) for each in findings],
        not_checked=report.not_checked + ([] if findings else loose),
    )


def _mended(program: Program, symptoms: list[Diagnosis]) -> Diagnosis | None:
    if program.findings or not symptoms:
        return None
    size = sum(len(actor.actions) for actor in program.actors)
    suspects = {each.line for each in symptoms}
    tried = list(islice(schedules(program), 2 * len(program.actors) + 3))
    for cause, mended in islice(hopper_repairs(program, suspects), _MOST_STEPS // max(size, 1)):
        runs = (Run(mended, schedule) for schedule in tried)
        if not any(faults_of(run) or any(_unwritten(run)) for run in runs):
            details = (*_told(symptoms), f"With that one change, all {len(tried)} schedules run clean.")
            evidence = cause.evidence | {"symptoms": [each.id for each in symptoms]}
            return replace(cause, confirmed=True, details=details, evidence=evidence)
    return None


def _unwritten(run: Run) -> Iterator[Diagnosis]:
    """A consumer that is a whole lap ahead races with nobody: it reads each slot before the producer's turn."""
    unfilled: dict[str, Step | None] = {}
    for step in run.trace:
        for name in step.action.reads:
            unfilled.setdefault(name, step)
        for name in step.action.writes:
            if (read := unfilled.get(name)) and read.actor != step.actor:
                message = f"{read.actor} reads {name} ({read.action.where}) before {step.actor} first writes it."
                remedy = "Start the consumer's waits with parity 0, and the producer's with 1."
                yield blame("slot-read-before-ready", read.action, message, remedy, slot=name)
                return
            unfilled[name] = None


def _told(symptoms: list[Diagnosis]) -> tuple[str, ...]:
    first = symptoms[0]
    return () if first.confirmed else (first.message, *(each for each in first.details if each not in first.message))


def _unawaited(program: Program) -> Iterator[Diagnosis]:
    """A consumer that stops a few steps short hangs nobody: the ring has room for what it left."""
    if not program.complete:
        return
    actions = [action for actor in program.actors for action in actor.actions]
    waits = Counter(action.target for action in actions if action.op == "wait")
    arrivals, copies = Counter[str](), {action.target: action for action in actions if action.op == "copy"}
    for action in actions:
        arrivals[action.target] += action.count if action.op == "arrive" else 0
    for name, copy in copies.items():
        barrier = program.objects[name]
        if isinstance(barrier, MBarrier) and waits[name] < (phases := arrivals[name] // max(barrier.count, 1)):
            yield blame(
                "copy-never-awaited",
                copy,
                f"{name} is filled {phases} time(s), last at {copy.where}, and waited on {waits[name]} time(s).",
                "Wait for every load that was started, and predicate those past the end.",
                object=name,
            )
            return


def _stores_in_flight(program: Program) -> Iterator[Diagnosis]:
    for actor in program.actors if program.complete else ():
        last = next((one for one in reversed(actor.actions) if one.target == STORES and not one.pending), None)
        if last and last.op == "start":
            yield blame(
                "store-never-awaited",
                last,
                f"{actor.name} ends while its TMA store ({last.where}) may still be reading shared memory.",
                "End with tma.store_wait(0).",
                standing="latent",
            )


def _with_idle_barriers(program: Program, symptoms: list[Diagnosis]) -> list[Diagnosis]:
    """A race beside a barrier that is signalled and never waited on: that wait is what is missing."""
    actions = [action for actor in program.actors for action in actor.actions]
    waited = {ring_of(action.target) for action in actions if action.op in ("wait", "sync")}
    signalled = (
        one.target for one in actions if one.op == "arrive" and isinstance(program.objects[one.target], MBarrier)
    )
    idle = " or ".join(sorted(set(map(ring_of, signalled)) - waited))
    races = [each for each in symptoms if "slot" in each.evidence]
    if not (idle and races and program.complete):
        return symptoms
    fed = any(action.op == "copy" and ring_of(action.target) not in waited for action in actions)
    race = next((each for each in races if (each.id == "slot-overwritten") != fed), races[0])
    message, remedy = f"Nothing ever waits on {idle}. {race.message}", f"Wait on {idle} before this line."
    return [replace(race, id="missing-wait", message=message, remedy=remedy)]


def _left_early(program: Program, trace: Trace, symptoms: list[Diagnosis]) -> Diagnosis | None:
    """The loop or the branch that took a partition to its end while another still counted on it."""
    if not (symptoms and program.complete and program.actors[1:]) or any("slot" in each.evidence for each in symptoms):
        return None
    run = Run(program, next(schedules(program)))
    if run.forbidden:
        return None
    waiting = {index for index, action in run.stuck.items() if action.op == "wait" and action.target in _rings(program)}
    waiting = waiting or {i for i, actor in enumerate(program.actors) if any(one.op == "copy" for one in actor.actions)}
    peers = [trace.partitions[index] for index in sorted(waiting)]
    for partition in (each for each in trace.partitions if each not in peers):
        if peers and (found := _short_cut(partition, peers)):
            decision, said = found
            file, line = decision.operation.sources[0]
            return Diagnosis(
                "peer-left-early",
                said,
                "Make the partitions go round the same number of times, and take an early exit in all or in none.",
                evidence={"peer": partition.name, "symptoms": [each.id for each in symptoms]},
                details=_told(symptoms),
                file=file,
                line=line,
                layer="sync",
            )
    return None


def _rings(program: Program) -> set[str]:
    return {name for name, each in program.objects.items() if isinstance(each, MBarrier)}


def _short_cut(partition: Partition, peers: list[Partition]) -> tuple[Decision, str] | None:
    theirs = [(peer, loop) for peer in peers for loop in _loops(peer)]
    trips = {loop.trips for _, loop in theirs}
    for loop in _loops(partition):
        if theirs and loop.trips not in trips:
            peer, nearest = min(theirs, key=lambda each: abs(each[1].trips - loop.trips))
            other = f"{peer.name}'s at line {nearest.operation.sources[0][1]} goes round {nearest.trips}"
            return loop, f"{partition.name}'s loop goes round {loop.trips} time(s), and {other}."
    names = " and ".join(peer.name for peer in peers)
    for decision in reversed(partition.decisions):
        operation = decision.operation
        if operation.name == "cf.cond_br" and not any(
            use.action.op == "wait" for use in partition.uses[decision.position :]
        ):
            return decision, f"{partition.name} returns early here, and {names} goes on without it."
        passed_over = operation.regions[decision.trips : decision.trips + 1] if operation.name == "scf.if" else []
        if any(each.name in _SIGNALS for each in replace(operation, regions=passed_over).inner()):
            return decision, f"This branch takes {partition.name} past its signal, and {names} goes on without it."
    return None


def _loops(partition: Partition) -> list[Decision]:
    """Those that wait or signal, and so must keep step with a peer."""
    loops = {each.operation for each in partition.decisions if each.operation.name in ("scf.for", "scf.while")}
    paced = {loop for loop in loops if any(each.name in (*_SIGNALS, "ttng.wait_barrier") for each in loop.inner())}
    return [each for each in partition.decisions if each.operation in paced]
