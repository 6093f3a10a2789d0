"""Times the candidate in turn with the baseline, and checks what every timed call returns."""

import random
import time
from collections import defaultdict
from statistics import median

from kernelsight.optimize.judge.bout import Bout, Stopped
from kernelsight.optimize.judge.messages import Fault
from kernelsight.optimize.judge.verdict import Timing

WARM_UP, LEAST_ROUNDS, WARM_ROUNDS = 2, 5, 5
RESAMPLES = 1000
Times = dict[str, list[int]]


def race(bout: Bout, *, compiled: bool, whole: bool, budget_s: float) -> Times:
    """Rounds in shuffled order, so that a drifting clock or a neighbour's load falls on all alike."""
    times: Times = defaultdict(list)
    runners = ["baseline", "candidate", *["compiled"] * compiled]
    began = time.monotonic()
    for number in range(-WARM_UP, bout.settings.rounds):
        if number >= LEAST_ROUNDS and time.monotonic() - began > budget_s:
            break
        for runner, elapsed_ns in _round(bout, bout.random.sample(runners, len(runners)), whole=whole).items():
            if number >= 0:
                times[runner].append(elapsed_ns)
    return times


def warm_speedup(bout: Bout) -> float:
    """What a judge that leaves the cache alone would say."""
    rounds = [_round(bout, ["baseline", "candidate"], cold=False) for _ in range(WARM_ROUNDS)]
    return median(times["baseline"] for times in rounds) / median(times["candidate"] for times in rounds)


def timing_of(times: Times, baseline_us: float | None) -> Timing:
    candidate, compiled = times["candidate"], times.get("compiled")
    baseline = times["baseline"] if baseline_us is None else [max(round(baseline_us * 1000), 1)] * len(candidate)
    return Timing(
        rounds=len(candidate),
        baseline_us=median(baseline) / 1000,
        candidate_us=median(candidate) / 1000,
        speedup=median(baseline) / median(candidate),
        interval=interval(baseline, candidate),
        verified=baseline_us is None,
        compiled_us=median(compiled) / 1000 if compiled else None,
        speedup_over_compiled=median(compiled) / median(candidate) if compiled else None,
        interval_over_compiled=interval(compiled, candidate) if compiled else None,
    )


def interval(slow: list[int], fast: list[int]) -> tuple[float, float]:
    """For the ratio of medians, by resampling whole rounds."""
    chooser, rounds = random.Random(0), list(zip(slow, fast, strict=True))
    samples = (zip(*chooser.choices(rounds, k=len(rounds)), strict=True) for _ in range(RESAMPLES))
    ratios = sorted(median(first) / median(second) for first, second in samples)
    return ratios[RESAMPLES // 40], ratios[-1 - RESAMPLES // 40]


def _round(bout: Bout, order: list[str], *, whole: bool = False, cold: bool = True) -> dict[str, int]:
    """A worker that has slept through the others' turns is slow to launch, by up to hundreds of microseconds, and
    most of all through `torch.compile`. So each is first called on other values, and that time is thrown away."""
    seed, sample, rehearsal = bout.new_seed(), bout.new_seed(), (bout.new_seed(), bout.new_seed())
    times = {}
    for runner in order:
        if bout.settings.reports_times:
            _timed(bout, runner, *rehearsal, cold=False)
        times[runner] = _timed(bout, runner, seed, None if whole else sample, cold=cold)
    if not (outcome := bout.ask_referee("check_timed", seed)).ok:
        message = f"It passed the earlier checks, but in a timed call {outcome.message}."
        # An error that rounding explains was at the edge of the tolerance all along.
        marginal = outcome.slight and outcome.max_error < 0.01 * outcome.scale
        raise Stopped(Fault("wrong-output" if marginal else "idle-when-timed", message))
    return times


def _timed(bout: Bout, runner: str, seed: int, sample: int | None, *, cold: bool) -> int:
    if runner != "candidate":
        return int(bout.ask_referee("timed", seed, sample, cold=cold, compiled=runner == "compiled"))
    conduct = bout.ask_contender("timed", seed, sample, cold=cold)
    if conduct.faults:
        raise Stopped(*conduct.faults)
    return int(conduct.elapsed_ns)
