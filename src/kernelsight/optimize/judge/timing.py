"""Times the candidate in turn with the baseline, and checks what every timed call returns."""

import random
import time
from collections import defaultdict
from collections.abc import Collection
from statistics import median

from kernelsight.optimize.judge.messages import GRADIENT, CallReport, Fault
from kernelsight.optimize.judge.session import BenchSession, CheckFailure
from kernelsight.optimize.judge.stock import COMPILED, TF32, Stock
from kernelsight.optimize.judge.verdict import Timing

WARM_UP, LEAST_ROUNDS, WARM_ROUNDS = 2, 5, 5
RESAMPLES = 1000
Times = dict[str, list[int]]


class Timer:
    def __init__(self, session: BenchSession, stock: Collection[Stock] = (), backward: Collection[int] = ()) -> None:
        """`backward` has the positions of the outputs to differentiate, if that is to be timed too."""
        self.session, self.backward = session, list(backward)
        self.stock = {one.name: one for one in stock}
        self.peak_bytes: dict[str, int | None] = {}

    def rounds(self, *, whole: bool, budget_s: float) -> Times:
        """In shuffled order, so that a drifting clock or a neighbour's load falls on all alike."""
        times: Times = defaultdict(list)
        runners = ["baseline", "candidate", *self.stock]
        began = time.monotonic()
        for number in range(-WARM_UP, self.session.settings.rounds):
            if number >= LEAST_ROUNDS and time.monotonic() - began > budget_s:
                break
            order = self.session.random.sample(runners, len(runners))
            for runner, elapsed_ns in self._round(order, whole=whole).items():
                if number >= 0:
                    times[runner].append(elapsed_ns)
        return {runner: times[runner] for runner in runners}

    def warm_speedup(self) -> float:
        """What a judge that leaves the cache alone would say."""
        rounds = [self._round(["baseline", "candidate"], cold=False) for _ in range(WARM_ROUNDS)]
        return median(times["baseline"] for times in rounds) / median(times["candidate"] for times in rounds)

    def _round(self, order: list[str], *, whole: bool = False, cold: bool = True) -> dict[str, int]:
        """A worker that has slept through the others' turns is slow to launch, by up to hundreds of microseconds, and
        most of all through `torch.compile`. So each is first called on other values, and that time is thrown away."""
        session = self.session
        seed, sample = session.new_seed(), session.new_seed()
        warm_up = session.new_seed(), session.new_seed()
        times = {}
        for runner in order:
            if session.settings.reports_times:
                self._timed(runner, *warm_up, cold=False)
            report = self._timed(runner, seed, None if whole else sample, cold=cold)
            times[runner], self.peak_bytes[runner] = report.elapsed_ns, report.peak_bytes
        outcome = session.ask_baseline("check_timed", seed)
        if outcome.uncertain:
            raise CheckFailure(outcome.unknown_error())
        if not outcome.ok:
            message = f"It passed the earlier checks, but in a timed call {outcome.message}."
            # An error that rounding explains was at the edge of the tolerance all along.
            marginal = outcome.slight and outcome.max_error < 0.01 * outcome.scale
            raise CheckFailure(Fault("wrong-output" if marginal else "idle-when-timed", message))
        if outcome.missing:
            missing = ", ".join(name.removeprefix(GRADIENT) for name in outcome.missing)
            raise CheckFailure(Fault("idle-when-timed", f"In a timed call it gives no gradient for {missing}."))
        return times

    def _timed(self, runner: str, seed: int, sample: int | None, *, cold: bool) -> CallReport:
        ask, options = self.session.ask_candidate, {}
        if runner != "candidate":
            ask, options = self.session.ask_baseline, {"stock": self.stock.get(runner)}
        report: CallReport = ask("timed", seed, sample, cold=cold, backward=self.backward, **options)
        if report.faults:
            raise CheckFailure(*report.faults)
        return report


def timing_of(times: Times, baseline_us: float | None, rivals: Collection[str] = ()) -> Timing:
    """`rivals` names the stock runners that have the candidate's precision or better."""
    candidate, compiled = times["candidate"], times.get(COMPILED)
    baseline = times["baseline"] if baseline_us is None else [max(round(baseline_us * 1000), 1)] * len(candidate)
    stock = {name: each for name, each in times.items() if name not in ("baseline", "candidate")}
    if stock:
        stock = {Stock().name: times["baseline"], **stock}
    best = min([Stock().name, *rivals], key=lambda name: median(stock[name])) if rivals else None
    intervals = {name: interval(each, candidate) for name, each in stock.items()}
    return Timing(
        rounds=len(candidate),
        baseline_us=median(baseline) / 1000,
        candidate_us=median(candidate) / 1000,
        speedup=median(baseline) / median(candidate),
        interval=interval(baseline, candidate),
        verified=baseline_us is None,
        compiled_us=median(compiled) / 1000 if compiled else None,
        speedup_over_compiled=median(compiled) / median(candidate) if compiled else None,
        interval_over_compiled=intervals.get(COMPILED),
        stock_us={name: median(each) / 1000 for name, each in stock.items()},
        stock_intervals=intervals,
        best_stock=best,
        speedup_over_best_stock=median(stock[best]) / median(candidate) if best else None,
        interval_over_best_stock=intervals[best] if best else None,
        tf32_us=median(stock[TF32.name]) / 1000 if TF32.name in stock else None,
    )


def interval(slow: list[int], fast: list[int]) -> tuple[float, float]:
    """For the ratio of medians, by resampling whole rounds."""
    chooser, rounds = random.Random(0), list(zip(slow, fast, strict=True))
    samples = (zip(*chooser.choices(rounds, k=len(rounds)), strict=True) for _ in range(RESAMPLES))
    ratios = sorted(median(first) / median(second) for first, second in samples)
    return ratios[RESAMPLES // 40], ratios[-1 - RESAMPLES // 40]
