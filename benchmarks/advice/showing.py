"""The scores, as tables and as a plot of predicted against measured steps."""

from pathlib import Path

from matplotlib import rc_context, ticker
from matplotlib.figure import Figure

from advice.programs import OPEN, SEALED
from advice.scoring import PREDICTION_ERROR, ScoredProgram, Tally

COLOURS = {OPEN: "#0072b2", SEALED: "#d55e00"}


def show_program(scored: ScoredProgram) -> None:
    steps = f"bare {_ms(scored.bare_ns)}, predicted {_ms(scored.unfixed_ns)}; "
    steps += f"recorded {_ms(scored.recorded_ns)}, replayed {_ms(scored.replayed_ns)} ms"
    print(f"{scored.program.name}{' (tuned)' * scored.program.tuned}: {steps}")
    print(f"    {'':26}{'gain':>7}{'measured':>10}{'predicted':>11}{'error':>8}{'range':>18}{'rank':>6}  line")
    for fix in sorted(scored.fixes, key=lambda fix: -fix.gain):
        error = "-" if fix.predicted_ns is None else f"{fix.predicted_ns / fix.measured_ns - 1:+.0%}"
        span = " to ".join(map(_ms, fix.range_ns or [None]))
        line = "right" if fix.line_is_right else "wrong" if fix.rank else "-"
        figures = f"{fix.gain:7.1%}{_ms(fix.measured_ns):>10}{_ms(fix.predicted_ns):>11}{error:>8}{span:>18}"
        print(f"    {fix.name:26}{figures}{fix.rank or '-':>6}  {line}")
    for promise in scored.false_promises:
        print(f"    false: {promise}")


def describe(tally: Tally) -> str:
    right, count = sum(tally.outcomes), len(tally.outcomes)
    share = f" ({right / count:.0%})" if count else ""
    target = f", against {tally.target:.0%}" if tally.target else ""
    return f"{tally.title}: {right} of {count}{share}{target}"


def plot(programs: list[ScoredProgram], path: Path) -> None:
    figure = Figure(figsize=(6, 6), layout="constrained")
    axes = figure.subplots()
    steps = []
    for group, colour in COLOURS.items():
        fixes = [fix for one in programs if one.program.group == group for fix in one.fixes if fix.predicted_ns]
        for is_advised, label in ((True, f"{group} programs"), (False, f"{group}, no finding: the unfixed step")):
            chosen = [fix for fix in fixes if bool(fix.rank) == is_advised]
            measured = [fix.measured_ns / 1e6 for fix in chosen]
            predicted = [fix.predicted_ns / 1e6 for fix in chosen]
            if chosen:
                axes.scatter(measured, predicted, 24, colour if is_advised else "none", edgecolors=colour, label=label)
            steps += measured + predicted
        for fix in fixes:
            if fix.range_ns:
                axes.vlines(fix.measured_ns / 1e6, *(end / 1e6 for end in fix.range_ns), colour, lw=0.8, alpha=0.5)
    ends = [min(steps, default=1) / 1.5, max(steps, default=100) * 1.5]
    low, high = ([end * (1 + error) for end in ends] for error in (-PREDICTION_ERROR, PREDICTION_ERROR))
    axes.fill_between(ends, low, high, color="0.88", zorder=0, label=f"within {PREDICTION_ERROR:.0%}")
    axes.set(xscale="log", yscale="log", xlim=ends, ylim=ends, aspect="equal")
    axes.set(xlabel="Measured step with the fix (ms)", ylabel="Predicted step (ms)")
    for axis in (axes.xaxis, axes.yaxis):
        axis.set_major_locator(ticker.LogLocator(subs=(1, 2, 5)))
        axis.set_major_formatter("{x:g}")
        axis.set_minor_formatter(ticker.NullFormatter())
    axes.legend(loc="upper left", frameon=False)
    # The same scores give the same file.
    with rc_context({"svg.hashsalt": "fixes", "svg.fonttype": "none"}):
        figure.savefig(path, metadata={"Date": None})


def _ms(nanoseconds: float | None) -> str:
    return "-" if nanoseconds is None else f"{nanoseconds / 1e6:.4g}"
