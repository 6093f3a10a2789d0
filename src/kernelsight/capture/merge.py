"""Joins the captures of a job's ranks into one."""

from collections import Counter
from collections.abc import Sequence
from itertools import pairwise

import numpy as np

from kernelsight.capture.assembler import Assembler
from kernelsight.capture.capture import Capture
from kernelsight.capture.manifest import Manifest
from kernelsight.capture.measurements import Measurements, renumbered
from kernelsight.capture.rows import look_up
from kernelsight.capture.schema import TIMELINE

MAX_SKEW_NS = 365 * 24 * 3600 * 10**9


def merge_ranks(ranks: Sequence[tuple[Capture, int | None]], title: str) -> Assembler:
    """Each capture comes with the rank that its file's name gives. A rank recorded inside it comes first."""
    manifests = [capture.manifest for capture, _ in ranks]
    sources = sorted({manifest.source for manifest in manifests})
    epochs = [manifest.epoch_ns for manifest in manifests if manifest.epoch_ns is not None]
    one_clock = len(epochs) == len(ranks) and max(epochs) - min(epochs) < MAX_SKEW_NS
    merged = Manifest(
        source="+".join(sources),
        title=title,
        complete=all(manifest.complete for manifest in manifests),
        dropped=sum(manifest.dropped for manifest in manifests),
        epoch_ns=min(epochs) if one_clock else None,
        counter_metrics={name: metric for manifest in manifests for name, metric in manifest.counter_metrics.items()},
    )
    if not merged.counter_metrics:
        merged.counters_missing = manifests[0].counters_missing
    assembler, measurements = Assembler(merged), Measurements()
    unnamed = all(rank is None for _, rank in ranks) and all(p.rank is None for m in manifests for p in m.processes)
    for index, (capture, rank) in enumerate(ranks):
        shift = epochs[index] - min(epochs) if one_clock else 0
        with capture:
            _add(assembler, capture, index, index if unnamed else rank, shift)
            measurements.add(capture, assembler.kernels.ids(capture.kernels))
    measurements.give_to(assembler)

    if not one_clock and len(ranks) > 1:
        assembler.warn("The files do not share a clock, so each starts at time 0 and they are not lined up.")
    if unnamed and len(ranks) > 1:
        assembler.warn("The files do not say their ranks, so they are numbered in the order of their names.")
    claims = Counter(rank for (_, hint), m in zip(ranks, manifests, strict=True) for rank in _ranks_of(m, hint))
    if repeated := [rank for rank, files in claims.items() if files > 1]:
        assembler.warn(f"Rank {repeated[0]} is in more than one file. Each file is taken for a process of its own.")
    return assembler


def _ranks_of(manifest: Manifest, hint: int | None) -> set[int]:
    return {rank for p in manifest.processes if (rank := hint if p.rank is None else p.rank) is not None}


def _add(assembler: Assembler, capture: Capture, index: int, rank: int | None, shift: int) -> None:
    manifest = capture.manifest
    for warning in manifest.warnings:
        assembler.warn(warning)
    processes = [
        assembler.process((index, number), process.pid, rank if process.rank is None else process.rank)
        for number, process in enumerate(manifest.processes)
    ]
    owners, threads = capture.numbers("threads", "process").process, capture.table("threads").to_pylist()
    names, (offsets, members) = assembler.names.ids(capture.names), capture.scopes
    paths = names[members].tolist()
    numbers = {
        "name": names,
        "kernel": assembler.kernels.ids(capture.kernels),
        "operator": assembler.operators.ids(capture.operators),
        "scope": assembler.scopes.ids(tuple(paths[a:b]) for a, b in pairwise(offsets)),
        "process": np.array(processes, np.int32),
        "device": np.array(
            [assembler.device((index, n), device) for n, device in enumerate(manifest.devices)], np.int32
        ),
        "thread": np.array(
            [
                assembler.thread(processes[owner], row["tid"], row["name"])
                for owner, row in zip(owners, threads, strict=True)
            ],
            np.int32,
        ),
    }
    for piece in capture.slices():
        for table in TIMELINE:
            columns = dict(getattr(piece, table).columns)
            for name in columns.keys() & numbers.keys():
                columns[name] = look_up(numbers[name], columns[name])
            for name in columns.keys() & {"start", "call_start"}:
                columns[name] = columns[name] + shift
            assembler.add(table, **columns)

    windows = capture.numbers("windows", "start", "duration")
    assembler.windows += zip((windows.start + shift).tolist(), (windows.end + shift).tolist(), strict=True)
    assembler.totals += renumbered(capture, "totals", numbers["kernel"])
