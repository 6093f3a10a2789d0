"""Checks a folder of shards, or an exported one: the schema's invariants, leakage, and the corpus's targets."""

from collections.abc import Iterable
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

import numpy as np

from kernelsight.core.errors import InputError
from kernelsight.core.findings.catalogue import remedy_for
from kernelsight.core.progress import Progress, silent
from kernelsight.corpus.checks.invariants import FUNDAMENTAL, broken_invariants
from kernelsight.corpus.checks.targets import missed_targets, oversized, split_faults, thin_splits
from kernelsight.corpus.export import layout
from kernelsight.corpus.labels import labels
from kernelsight.corpus.npz import read_npz
from kernelsight.corpus.splits import APART, PARTITION, VIEWS, Splits, make_splits
from kernelsight.corpus.summary import TraceSummary, each_trace, open_corpus
from kernelsight.corpus.tensor import tensor_input
from kernelsight.corpus.trace import Arrays, Trace


@dataclass
class Verdict:
    traces: int = 0
    faults: dict[str, list[str]] = field(default_factory=dict)
    """By the id of the check, each case that fails it."""
    not_checked: list[str] = field(default_factory=list)

    def add(self, faults: Iterable[tuple[str, str]]) -> None:
        for name, case in faults:
            self.faults.setdefault(name, []).append(case)

    def to_json(self) -> dict[str, Any]:
        findings = [
            {"id": name, "message": cases[0], "remedy": remedy_for("corpus", name), "cases": cases}
            for name, cases in self.faults.items()
        ]
        return {"ok": not findings, "traces": self.traces, "findings": findings, "not_checked": self.not_checked}


def check(folder: Path, *, targets: bool = True, progress: Progress = silent) -> Verdict:
    verdict = Verdict()
    if layout.is_export(folder):
        summaries, splits = _read_export(folder, verdict, progress)
        verdict.not_checked.append("the shards' sizes, and that labels ignore the counters: both need the shards")
    else:
        corpus = open_corpus(folder)
        summaries = _read_traces(each_trace(corpus, "Checking traces", progress), verdict)
        splits = make_splits(summaries)
        if targets:
            verdict.add(oversized({path.name: path.stat().st_size for path in corpus.shards}))
    verdict.add(split_faults(splits, summaries))
    if targets:
        verdict.add(missed_targets(summaries))
        verdict.add(thin_splits(splits))
    else:
        verdict.not_checked.append("the targets for size, balance and coverage")
    return verdict


def _examine(name: str, x: Arrays, y: Arrays, verdict: Verdict) -> bool:
    """Whether the arrays are sound enough to summarise."""
    broken = broken_invariants(x, y)
    verdict.add((invariant, f"{name}: {fault}") for invariant, fault in broken.items())
    return FUNDAMENTAL.isdisjoint(broken)


def _read_traces(traces: Iterable[Trace], verdict: Verdict) -> list[TraceSummary]:
    summaries = []
    for trace in traces:
        verdict.traces += 1
        x, y = tensor_input(trace), labels(trace)
        if _examine(trace.name, x, y, verdict):
            summaries.append(TraceSummary.of(trace.name, trace.motif, trace.problem, trace.parameters, x, y))
        unmeasured = (replace(facts, channels={}, fingerprint=None, instructions=None) for facts in trace.kernels)
        blind = labels(replace(trace, live={}, kernels=tuple(unmeasured)))
        if changed := [key for key in y if not np.array_equal(y[key], blind[key])]:
            verdict.add([("leaked-counters", f"{trace.name}: {changed[0]} changes when the counters are taken away")])
    return summaries


def _read_export(folder: Path, verdict: Verdict, progress: Progress) -> tuple[list[TraceSummary], Splits]:
    listed = _read_split_files(folder, verdict)
    entries = {entry.path: entry for split in listed.values() for entry in split}
    paths = sorted({*entries, *(path.relative_to(folder).as_posix() for path in layout.find_tensors(folder))})
    if not paths:
        raise InputError(f"{folder} holds no {layout.TENSOR}.")
    if any(entry.problem is None for entry in entries.values()):
        verdict.not_checked.append("leakage by problem: the splits do not name each trace's problem")
    summaries = {}
    for path in paths:
        progress("Checking traces", verdict.traces / len(paths))
        verdict.traces += 1
        try:
            layout.check_snapshot_version((folder / path).parent.parent)
            x, y = read_npz(folder / path), read_npz(layout.labels_beside(folder / path))
        except InputError as error:
            verdict.add([("unreadable", str(error))])
            continue
        name, entry = path.removesuffix(f"/{layout.TENSOR}"), entries.get(path, layout.Entry(path))
        if _examine(name, x, y, verdict):
            summaries[path] = TraceSummary.of(name, entry.motif, entry.problem or "", entry.parameters, x, y)
    for split, members in listed.items():
        for entry in members:
            if entry.path in summaries and not _describes(entry, summaries[entry.path]):
                verdict.add([("split-file", f"{split}.json misstates the launches or classes of {entry.path}")])
    splits = {split: [summaries[e.path] for e in members if e.path in summaries] for split, members in listed.items()}
    return list(summaries.values()), splits


def _read_split_files(folder: Path, verdict: Verdict) -> dict[str, list[layout.Entry]]:
    listed = {}
    for split in (*PARTITION, *VIEWS, *APART):
        path = folder / "splits" / f"{split}.json"
        if split in APART and not path.exists():
            continue
        try:
            file = layout.read_split(path)
        except InputError as error:
            verdict.add([("split-file", str(error))])
            continue
        listed[split] = file.traces
        if file.n != len(file.traces):
            verdict.add([("split-file", f"{split}.json has n = {file.n}, and lists {len(file.traces)} traces")])
    return listed


def _describes(entry: layout.Entry, summary: TraceSummary) -> bool:
    classes = set(summary.l1_labels)
    return entry.n_kernels in (None, summary.launches) and set(entry.l1_labels or ()) <= classes
