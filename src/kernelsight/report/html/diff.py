"""Two runs side by side, as one HTML file that needs nothing else."""

import hashlib
from collections import Counter
from pathlib import Path
from typing import Any

import numpy as np

from kernelsight.analysis.diff import Diff
from kernelsight.analysis.evidence import Evidence
from kernelsight.analysis.steps import Steps
from kernelsight.analysis.summary import summary_of
from kernelsight.capture.rows import Array, Catalog, Rows, distinct
from kernelsight.capture.schema import WORK_TABLES
from kernelsight.core.files import replacing
from kernelsight.core.findings import Finding
from kernelsight.core.palette import COLOURS
from kernelsight.phases.display import short_name
from kernelsight.report.headline import hardware, headline
from kernelsight.report.html import check_replaceable, origin_of
from kernelsight.report.html.items import CLASSES
from kernelsight.report.html.page import render_page
from kernelsight.report.html.views.amounts import Amounts
from kernelsight.report.sources import Sources
from kernelsight.report.tracks import GRAPH_TITLE, transfer_title
from kernelsight.report.verdict import prediction, span, verdict_text


def write_diff_report(runs: tuple[Evidence, Evidence], diff: Diff, path: Path, *, overwrite: bool) -> None:
    """Only the page of the same two runs, in the same order, is replaced unasked. Their captures must be open."""
    origins = " ".join(origin_of(run.capture) for run in runs)
    origin = hashlib.sha256(origins.encode()).hexdigest()[:32]
    check_replaceable(path, overwrite=overwrite, origin=origin)
    with replacing(path, overwrite=overwrite or path.exists()) as out:
        out.write(_render(runs, diff, origin).encode(errors="replace"))


def _render(runs: tuple[Evidence, Evidence], diff: Diff, origin: str) -> str:
    before, after = (_Run(run) for run in runs)
    totals = [*([diff.step_time] if diff.step_time else []), diff.kernel_time, *diff.checks]
    findings, phases = diff.findings, _phases(runs)
    names = [short_name(change.name) for change in diff.kernels]
    data = {
        "colours": list(COLOURS.items()),
        "totals": [change.to_json() for change in totals],
        "phases": [change.to_json() for change in diff.phases],
        "kernels": [
            change.to_json() | {"short_name": name, "phase": phases.get(name, "")}
            for change, name in zip(diff.kernels, names, strict=True)
        ],
        "strips": [_strip(run, diff) for run in runs],
    }
    return render_page(
        "diff/diff.html",
        "diff/main.js",
        ["style.css", "lanes.css", "views/views.css", "diff/diff.css"],
        title=f"{before.name} and {after.name}",
        origin=origin,
        data=data,
        diff=diff,
        runs={"Before": before, "After": after},
        conclusion=_conclusion(diff),
        findings={
            "Gone": [before.describe(finding) for finding in findings.gone],
            "New": [after.describe(finding) for finding in findings.new],
            "Remaining": [after.describe(finding) for finding in findings.remaining],
        },
    )


def _phases(runs: tuple[Evidence, Evidence]) -> dict[str, str]:
    """For each kernel's short name, the phase that has most of its time."""
    times = Counter[tuple[str, str]]()
    for run in runs:
        for group, time in zip(run.groups, run.usage.time.tolist(), strict=True):
            times[short_name(group.kernel.name), group.label.l1] += time
    return dict(key for key, _ in reversed(times.most_common()))


def _conclusion(diff: Diff) -> str:
    if diff.obstacles:
        return "The runs cannot be judged."
    # Tools slow the host by different amounts, so between two of them only kernel time is judged.
    judged = [*([diff.step_time] if diff.step_time and diff.same_tool else []), diff.kernel_time]
    if not any(change.verdict == "slower" for change in judged):
        judged += [check for check in diff.checks if check.verdict == "slower"]
    sentences = []
    for change in judged:
        name = (
            f"a mean step's {change.name.removeprefix('step ')}"
            if diff.per_step and change not in diff.checks
            else change.name
        )
        times = f"{name.capitalize()} went from {span(round(change.before.time_ns), round(change.after.time_ns))}"
        is_change = change.verdict != "same" and change.relative is not None
        sentences.append(f"{times} ({change.relative:+.1%})." if is_change else f"{times}, which is within noise.")
    return " ".join(sentences)


class _Run:
    """One side, in words."""

    def __init__(self, run: Evidence) -> None:
        self._code, self._summary = run.code, summary_of(run)
        summary = self._summary
        self._sources = Sources(run.capture.name, summary.checksums)
        # A page is made to be shared, and the folder may name its owner.
        self.name = Path(run.capture.name).name
        self.title, self.hardware, self.headline = summary.manifest.title, hardware(summary), headline(summary)
        self.verdict = summary.verdict and verdict_text(summary.verdict, summary.findings)

    def describe(self, finding: Finding) -> dict[str, Any]:
        frame = next(iter(self._code.frames_of([finding])), None)
        gain, note = prediction(finding, self._summary.verdict)
        return {
            "finding": finding,
            "gain": f"{gain} ({note})".replace("->", "\N{RIGHTWARDS ARROW}") if note else "",
            "place": frame.place if frame else "",
            "text": self._sources.masked_text(frame),
        }


def _strip(run: Evidence, diff: Diff) -> dict[str, Any] | None:
    """A typical step's work, or the whole run's where steps are not compared. Its times begin at 0."""
    devices, steps = run.idle.devices, run.steps if diff.per_step else None
    if not devices:
        return None
    if steps:
        step, device = _typical_step(steps), steps.lane.device
        start, end = int(steps.steps.start[step]), int(steps.steps.end[step])
    else:
        step, device = None, max(devices, key=lambda number: devices[number].busy_ns)
        start, end = devices[device].first_ns, devices[device].last_ns
    items, streams = Catalog[tuple[str, int]](), Catalog[tuple[int, ...]]()
    amounts = Amounts(keys=("stream", "item"), values=("time", "launches"))
    for index in range(len(run.capture.manifest.slices)):
        for table in WORK_TABLES:
            work = run.capture.read(table, index)
            work = work[(work.device == device) & (work.start < end) & ((work.end > start) | (work.start == start))]
            if not len(work):
                continue
            codes, keys = distinct(work.process, work.stream)
            starts = np.maximum(work.start, start)
            time = np.minimum(work.end, end) - starts
            placed = Rows(start=starts - start, duration=time, time=time, launches=np.ones(len(work), np.int64))
            amounts.add(placed.having(stream=streams.ids(keys)[codes], item=_items(run, table, work, items)))
    return {
        **amounts.to_json(),
        "length": end - start,
        "step": step,
        "gpu": run.capture.manifest.gpu_numbers[device],
        "streams": [f"stream {stream}" for _, stream in streams.values],
        "items": [{"title": title, "colour": colour} for title, colour in items.values],
    }


def _typical_step(steps: Steps) -> int:
    """The one of the commonest kind whose time is nearest to their median."""
    members = steps.timed(steps.members[0])
    times = steps.timings(members)
    return int(members[np.argmin(np.abs(times - np.median(times)))])


def _items(run: Evidence, table: str, work: Rows, items: Catalog[tuple[str, int]]) -> Array:
    """For each row, the number of its title and colour."""
    if table == "graphs":
        return np.full(len(work), items.id((GRAPH_TITLE, CLASSES.index("graph"))))
    if table == "transfers":
        codes, kinds = distinct(work.kind)
        named = [(transfer_title(kind), CLASSES.index("transfer")) for (kind,) in kinds]
    else:
        codes, numbers = distinct(run.labeller.labelled(work).group)
        groups = [run.groups[number] for (number,) in numbers]
        named = [(short_name(group.kernel.name), CLASSES.index(group.label.l1)) for group in groups]
    found: Array = items.ids(named)[codes]
    return found
