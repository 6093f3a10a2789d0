"""Writes a corpus in the folder layout of the public KernelSight release."""

import json
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

from kernelsight.core.errors import InputError
from kernelsight.core.folders import new_folder
from kernelsight.core.progress import Progress, silent
from kernelsight.corpus.export.layout import TENSOR
from kernelsight.corpus.export.snapshot import write_snapshot
from kernelsight.corpus.shard import Record
from kernelsight.corpus.splits import APART, PARTITION, SEED, VIEWS, Splits, make_splits, share_seen
from kernelsight.corpus.store import Corpus
from kernelsight.corpus.summary import TraceSummary, each_trace
from kernelsight.corpus.trace import BINS

_SNAPSHOT_NAMES = ("input", "labels", "fingerprint", "sass", "kernel_meta.json")


def export(corpus: Corpus, folder: Path, *, pictures: bool = False, progress: Progress = silent) -> Splits:
    """`folder` must be new or empty, and is filled whole or not at all."""
    places = _places(corpus.records)
    with new_folder(folder) as draft:
        summaries = []
        for trace in each_trace(corpus, "Writing traces", progress):
            (draft / places[trace.name]).mkdir(parents=True, exist_ok=True)
            x, y = write_snapshot(trace, draft / places[trace.name], pictures=pictures)
            summaries.append(TraceSummary.of(trace.name, trace.motif, trace.problem, trace.parameters, x, y))
        splits = make_splits(summaries)
        (draft / "splits").mkdir()
        for split, content in _split_files(splits, places, corpus.records):
            (draft / "splits" / f"{split}.json").write_text(json.dumps(content, indent=1) + "\n")
    return splits


def _places(records: Sequence[Record]) -> dict[str, str]:
    """As in the release, a motif's first trace lies in `_out` itself, and its others in folders below that."""
    places, motifs = {}, set()
    for record in sorted(records, key=lambda record: record.name):
        below = f"/{record.name}" if record.motif in motifs else ""
        if below and record.name in _SNAPSHOT_NAMES:
            raise InputError(f"A trace named {record.name} cannot be exported: the layout uses that name itself.")
        places[record.name] = f"kernels/{record.motif}/_out{below}"
        motifs.add(record.motif)
    return places


def _split_files(splits: Splits, places: dict[str, str], records: Sequence[Record]) -> Iterator[tuple[str, Any]]:
    homes = {summary.name: split for split in (*PARTITION, *APART) for summary in splits[split]}
    gpus = {record.name: record.device.name for record in records}
    for split, members in splits.items():
        traces = [
            {
                "path": f"{places[summary.name]}/{TENSOR}",
                "name": summary.name,
                "motif": summary.motif,
                "problem": summary.problem,
                "parameters": summary.parameters,
                "partition": homes[summary.name],
                "gpu": gpus[summary.name],
                "n_kernels": summary.launches,
                "n_unique_kernels": len(summary.kernel_names),
                "T": BINS,
                "l1_labels": summary.l1_labels,
                "l2_labels": summary.l2_labels,
                "dominant_l1": summary.dominant_l1,
                "dominant_l2": summary.dominant_l2,
            }
            for summary in members
        ]
        seen = share_seen((o.kernel_names for o in members), (o.kernel_names for o in splits["train"]))
        notes = "Shares no problem with the others of train, val, test, networks and blind."
        if split in VIEWS:
            notes = "A view across train, val and test. To score on it, keep the traces whose partition is test."
        heading = {"split": split, "seed": SEED, "n": len(traces), "notes": notes, "kernel_names_in_train": seen}
        yield split, {**heading, "traces": traces}
