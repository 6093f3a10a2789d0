"""The timed part of a run: what to time the candidate against, and the figures that come of it."""

from dataclasses import replace
from statistics import median

from kernelsight.core.process.worker import WorkerFailure
from kernelsight.core.units import duration, size
from kernelsight.optimize.judge import timing
from kernelsight.optimize.judge.messages import CheckCase, Fault
from kernelsight.optimize.judge.session import BenchSession
from kernelsight.optimize.judge.stock import COMPILED, GRAPH_LIMIT_BYTES, Stock, lowest_precision, stock_variants
from kernelsight.optimize.judge.verdict import Verdict

TIMING_BUDGET_S, CPU_TIMING_BUDGET_S = 20, 4
LEAST_COMPILING_S = 5


def measure_speed(session: BenchSession, verdict: Verdict, backward: list[int], *, whole: bool) -> list[Fault]:
    """Fills in the verdict's timing, and returns remarks. On a CPU the calls are only checked."""
    settings, precision = session.settings, lowest_precision(verdict.precision)
    session.prepare(CheckCase("timing"))
    alone = settings.brief or settings.triton_baseline or settings.baseline_us is not None
    stock = _stock(session, verdict, precision, backward) if settings.reports_times and not alone else {}
    session.with_inputs("refill")
    timer = timing.Timer(session, stock, backward)
    budget_s = TIMING_BUDGET_S if settings.reports_times else CPU_TIMING_BUDGET_S
    times = timer.rounds(whole=whole, budget_s=min(budget_s, session.left_s / 4))
    verdict.checked.append(f"{len(times['candidate']) + timing.WARM_UP} calls made as for timing")
    if not session.traits.free:
        verdict.not_checked.append("New values for each timed call: the inputs' rows could only be reordered.")
    if not settings.reports_times:
        verdict.not_checked.append("Speed, streams and races between programs, which need a GPU.")
        return []
    # Without torch.compile's time, no figure may be called the best that PyTorch offers.
    rivals = [one.name for one, fair in stock.items() if fair] if COMPILED in times else []
    verdict.timing = replace(
        timing.timing_of(times, settings.baseline_us, rivals),
        backward=bool(backward),
        stock_less_precise=tuple(one.name for one, fair in stock.items() if not fair),
        baseline_peak_bytes=timer.peak_bytes["baseline"],
        candidate_peak_bytes=timer.peak_bytes["candidate"],
    )
    remarks, measured_ns = [], median(times["baseline"])
    if settings.baseline_us is not None:
        message = f"The baseline's {duration(settings.baseline_us * 1000)} was given, not measured."
        remarks.append(
            Fault("unverified-baseline", f"{message} Checking the answers, it took {duration(measured_ns)}.")
        )
    if settings.device == "cpu" or settings.brief:
        return remarks
    cold, warm = measured_ns / median(times["candidate"]), timer.warm_speedup()
    if warm > 1.2 * cold:
        remarks.append(
            Fault("warm-l2", f"With a warm cache it would seem {warm:.2f}x as fast. Cold, it is {cold:.2f}x.")
        )
    if not settings.triton_baseline:
        try:
            floor_us = session.try_baseline("roofline_us", precision, bool(verdict.precision), backward)
        except WorkerFailure as failure:  # A formula may refuse an operator's arguments.
            floor_us = None
            verdict.not_checked.append(f"The roofline. {failure.reason}")
        share = floor_us / verdict.timing.candidate_us if floor_us else None
        verdict.timing = replace(verdict.timing, roofline_us=floor_us, roofline_share=share)
    return remarks


def _stock(session: BenchSession, verdict: Verdict, precision: str | None, backward: list[int]) -> dict[Stock, bool]:
    """Those that run, each with whether it has the candidate's precision or better."""
    settings, traits = session.settings, session.traits
    if settings.compiler == "inductor" and settings.device != "cpu" and traits.peak_bytes > GRAPH_LIMIT_BYTES:
        verdict.not_checked.append(f"Against CUDA graphs, which would hold another {size(traits.peak_bytes)}.")
    ready: dict[Stock, bool] = {}
    spare_s = session.left_s / 2  # The checks that follow matter more.
    for stock in stock_variants(settings, traits.bits, traits.peak_bytes, precision):
        within_s = session.left_s - spare_s if settings.budget_s else session.left_s
        if within_s < LEAST_COMPILING_S and stock.mode:
            verdict.not_checked.append(f"Against {stock.name}, for lack of time.")
            continue
        try:
            compare, within_s = bool(stock.precision and precision), max(within_s, LEAST_COMPILING_S)
            answer = session.try_baseline("add_stock", stock, backward, compare=compare, within_s=within_s)
        except WorkerFailure as failure:
            answer = failure.reason
            session.restart_baseline()
            for earlier in ready:
                session.ask_baseline("add_stock", earlier, backward, compare=False)
        if isinstance(answer, str):
            verdict.not_checked.append(f"Against {stock.name}, which failed on the baseline: {answer}")
        else:
            ready[stock] = not stock.precision or answer
    return ready
