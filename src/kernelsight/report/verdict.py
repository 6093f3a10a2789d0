"""The verdict and the predictions in words, which the terminal and the HTML report share."""

from rich.table import Table

from kernelsight.analysis.rules.ranking import gain_of
from kernelsight.analysis.verdict import Verdict
from kernelsight.core.findings import Finding, Numerics
from kernelsight.core.text import listing
from kernelsight.core.units import duration, percent

_BOUNDS = {
    "host": "the host",
    "input": "its input",
    "memory": "memory",
    "compute": "compute",
    "communication": "communication",
}
NUMERICS: dict[Numerics | None, str] = {
    "same": "same results",
    "rounding": "rounding changes",
    "precision": "lower precision",
    None: "",
}
MIN_RECORDING = 0.01
MIN_MFU = 0.0005
"""Under this, the figure would read as 0."""


def verdict_text(verdict: Verdict, findings: list[Finding]) -> str:
    text = f"A step takes {duration(verdict.step_ns)}{' on average' * verdict.is_mean}"
    if verdict.bare_step_ns < (1 - MIN_RECORDING) * verdict.step_ns:
        text += f" (about {duration(verdict.bare_step_ns)} unrecorded)"
    path = verdict.critical_path
    if verdict.bound and path[verdict.bound] < max(path.get(part, 0) for part in _BOUNDS):
        share = percent(path.get("memory", 0) + path.get("compute", 0), verdict.step_ns)
        text += f", bound by its kernels ({share} of its critical path), and most by {verdict.bound}"
    elif verdict.bound:
        share = percent(path[verdict.bound], verdict.step_ns)
        text += f", bound by {_BOUNDS[verdict.bound]} ({share} of its critical path)"
    text += "."
    if verdict.mfu and verdict.peak_flops:
        mfu = percent(verdict.mfu, 1) if verdict.mfu >= MIN_MFU else "under 0.1%"
        text += f" MFU is {mfu} of {verdict.peak_flops / 1e12:,.0f} TFLOP/s."
    fixes = sum(finding.predicted_step_ns is not None for finding in findings)
    if fixes > 1 and verdict.all_fixes_step_ns:
        text += f" With all fixes: about {duration(verdict.all_fixes_step_ns)}."
    return text


def prediction(finding: Finding, verdict: Verdict | None) -> tuple[str, str]:
    """What a finding's fix gains, and a note on that. Where nothing is predicted, the time at stake."""
    if not verdict or finding.predicted_step_ns is None or not finding.predicted_range_ns:
        return ("-", "") if finding.time_ns is None else (duration(finding.time_ns), "at stake")
    if not gain_of(finding, verdict.bare_step_ns):
        return "no gain", "by itself"
    return span(verdict.bare_step_ns, finding.predicted_step_ns, "->"), span(*finding.predicted_range_ns)


def critical_path_table(verdict: Verdict) -> Table:
    table = listing("Critical path of a step", "Time", "Share")
    for part, time in verdict.critical_path.items():
        table.add_row(part, duration(time), percent(time, verdict.step_ns))
    return table


def span(first_ns: int, second_ns: int, between: str = "to") -> str:
    """`125 to 145 ms`, or `900 us to 1.20 ms`."""
    first, second = duration(first_ns), duration(second_ns)
    return f"{first.removesuffix(' ' + second.partition(' ')[2])} {between} {second}"
