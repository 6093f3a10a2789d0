"""A verdict for people."""

import shlex
from collections.abc import Iterator
from pathlib import Path

from rich.console import Console
from rich.padding import Padding
from rich.table import Table
from rich.text import Text

from kernelsight.core.findings.catalogue import entries
from kernelsight.core.findings.printer import finding_text
from kernelsight.core.text import plain
from kernelsight.core.units import duration, size
from kernelsight.optimize.judge.stock import Stock
from kernelsight.optimize.judge.verdict import Timing, Verdict

_WORDS = {True: ("Correct", "bold green"), False: ("Wrong", "bold red"), None: ("Not proven", "bold yellow")}


def print_verdict(console: Console, verdict: Verdict, baseline: Path, candidate: Path) -> None:
    sizes = ", at scaled-down sizes" if verdict.scaled_down else ""
    sizes += ", forward only" if verdict.gradients == "forward only" else ""
    subject = f": {candidate.name} against {baseline.name}, on {verdict.device}{sizes} (seed {verdict.seed})"
    console.print(Text.assemble(_WORDS[verdict.correct], plain(subject)))
    if verdict.timing:
        console.print(Padding(_times(verdict.timing), (1, 0, 0, 0), expand=False))
    errors = {entry.id for entry in entries("bench").values() if entry.kind == "error"}
    for finding in verdict.findings:
        console.print()
        console.print(finding_text(finding, style="bold red" if finding.id in errors else "bold", details=False))
    rows = Table.grid(padding=(0, 2))
    rows.add_column(style="bold", no_wrap=True)
    rows.add_column(overflow="fold")
    if verdict.checked:
        rows.add_row("Passed", plain("; ".join(verdict.checked)))
    if verdict.correct:
        rows.add_row("Largest error", _largest_error(verdict))
    for label, text in _figures(verdict):
        rows.add_row(label, plain(text))
    if verdict.kernels:
        rows.add_row("Kernels", plain(", ".join(verdict.kernels)))
    for number, gap in enumerate(verdict.not_checked):
        rows.add_row("" if number else "Not checked", plain(gap))
    if rows.row_count:
        console.print(Padding(rows, (1, 0, 0, 0), expand=False))
    if verdict.correct is False:
        device = ["--device", "cpu"] if verdict.device == "cpu" else []
        command = shlex.join(["kernelsight", "debug", str(baseline), str(candidate), *device])
        console.print(Text.assemble("\nTo find the cause: ", plain(command, "bold")), soft_wrap=True)


def _largest_error(verdict: Verdict) -> str:
    """The first figure alone can look too large, since a large element is allowed more."""
    text = f"{verdict.max_error:.1e} of the output's scale"
    if verdict.tolerance_used:
        text += f". The element nearest its limit uses {verdict.tolerance_used:.0%} of its tolerance"
    return text


def _figures(verdict: Verdict) -> Iterator[tuple[str, str]]:
    timing = verdict.timing
    if timing and timing.candidate_peak_bytes and timing.baseline_peak_bytes:
        yield "Peak memory", f"{size(timing.candidate_peak_bytes)}, against {size(timing.baseline_peak_bytes)}"
    if timing and timing.roofline_us:
        yield "Roofline", f"{timing.roofline_share:.0%} of it: the floor is {duration(timing.roofline_us * 1000)}"
    if verdict.kernelbench_allclose is not None:
        yield "KernelBench", f"Its allclose {'passes' if verdict.kernelbench_allclose else 'fails'}"


def _times(timing: Timing) -> Table:
    table = Table("", "Time", "Speed-up", "95% interval", box=None, pad_edge=False, header_style="bold")
    passes = " of forward and backward" if timing.backward else ""
    table.caption = f"Medians of {timing.rounds} rounds{passes}, with a cold cache"
    table.caption_justify = "left"
    table.add_row("candidate", duration(timing.candidate_us * 1000))
    baseline = "baseline" if timing.verified else "baseline (unverified)"
    table.add_row(baseline, *_against(timing, timing.baseline_us, timing.interval))
    for name, time_us in timing.stock_us.items():
        if name != Stock().name:
            label = f"{name} (less precise)" if name in timing.stock_less_precise else name
            table.add_row(label, *_against(timing, time_us, timing.stock_intervals[name]))
    if best := timing.best_stock:
        table.add_row(f"best stock: {best}", *_against(timing, timing.stock_us[best], timing.stock_intervals[best]))
    return table


def _against(timing: Timing, time_us: float, interval: tuple[float, float]) -> tuple[str, str, str]:
    low, high = interval
    level = ", no clear difference" if low <= 1 <= high else ""
    return duration(time_us * 1000), f"{time_us / timing.candidate_us:.2f}x", f"{low:.2f} to {high:.2f}{level}"
