"""A trace as other runs would have measured it: with fewer channels, at another interval, from another moment."""

from dataclasses import dataclass, replace

import numpy as np

from kernelsight.capture.rows import Array
from kernelsight.core.rows import TABLE
from kernelsight.core.taxonomy import L1
from kernelsight.corpus.sass_matrix import matrix
from kernelsight.corpus.trace import Trace
from kernelsight.learn.examples import Examples
from kernelsight.phases.networks import SASS_COLUMNS

VIEWS = {"all": 0.35, "live": 0.4, "nsys": 0.15, "deep": 0.1}
"""The sets of channels, and how often training draws each."""
NSYS = ("sm_active", "tensor", "dram_read", "dram_write", "occupancy", "issue")
"""The live channels in Nsight Systems' general set of metrics."""
ROW_DROP = 0.1
SCALES = (0.5, 8.0)
"""The narrowest and widest bins, against the trace's own."""
LABELLED = 0.25
"""How much of a new bin must have a label for it to have one."""

_IN_NSYS = np.array([row.live in NSYS for row in TABLE])
_RATIOS = np.array([row.rule == "ratio" for row in TABLE])


@dataclass(frozen=True, eq=False)
class Sample:
    data: Array
    """float32[rows, T], NaN where missing."""
    labels: dict[str, Array]
    """By head, with T first."""
    sass: Array | None
    """The rows of all its kernels' SASS matrices."""


def sass_of(trace: Trace) -> Array:
    counted = (facts.instructions for facts in trace.kernels if facts.instructions is not None)
    return np.vstack([np.zeros((0, SASS_COLUMNS)), *map(matrix, counted)])


def seen_as(examples: Examples, at: int, view: str, *, sass: bool = False) -> Sample:
    """One trace with one of `VIEWS`' sets of channels."""
    live = examples.live[at]
    kept = {"all": True, "live": live, "nsys": live & _IN_NSYS[:, None], "deep": ~live}[view]
    labels = {head: getattr(examples, head)[at] for head in ("l1", "l2", "overlap", "flags", "spatial")}
    code = sass_of(examples.traces[at]) if sass and view in ("all", "deep") else None
    return Sample(np.where(kept, examples.data[at], np.float32(np.nan)), labels, code)


def rescaled(sample: Sample, scale: float, start: float, bins: int) -> Sample:
    """Bins `scale` times as wide, from `start`. The trace repeats, so any part of it may land anywhere."""
    own = sample.data.shape[1]
    edges = start + scale * np.arange(bins + 1)
    reached = np.floor(edges[:-1, None]) + np.arange(int(np.ceil(scale)) + 1)
    shares = (np.minimum(reached + 1, edges[1:, None]) - np.maximum(reached, edges[:-1, None])).clip(0) / scale
    sources = reached.astype(np.int64) % own

    measured, values = ~np.isnan(sample.data), np.nan_to_num(sample.data)
    busy = (values[_RATIOS] > 0).any(axis=0)
    counted = np.where(_RATIOS[:, None], measured & busy, measured)
    sums, times, known = (np.einsum("rbk,bk->rb", each[:, sources], shares) for each in (values, counted, measured))
    data = np.where(known > 0, sums / np.maximum(times, 1e-9), np.nan).astype(np.float32)

    classes, each = sample.labels["l1"][sources], np.arange(bins)
    time = np.einsum("bkc,bk->bc", classes[..., None] == np.arange(len(L1)), shares)
    winner = np.where(time.sum(axis=1) >= LABELLED, time.argmax(axis=1), -1)
    example = sources[each, np.where(classes == winner[:, None], shares, -1).argmax(axis=1)]
    return Sample(data, {head: track[example] for head, track in sample.labels.items()}, sample.sass)


def drawn(examples: Examples, at: int, random: np.random.Generator, *, sass: bool = False) -> Sample:
    """Half of the draws keep the trace's interval, and half keep all of their view's rows."""
    sample = seen_as(examples, at, str(random.choice(list(VIEWS), p=list(VIEWS.values()))), sass=sass)
    if np.isnan(sample.data).all():
        sample = seen_as(examples, at, "all", sass=sass)
    if random.random() < 0.5:
        dropped = random.random((len(TABLE), 1)) < ROW_DROP
        sample = replace(sample, data=np.where(dropped, np.float32(np.nan), sample.data))
    if random.random() < 0.5:
        sample = replace(sample, sass=None)
    bins = sample.data.shape[1]
    if random.random() < 0.5:
        return rescaled(sample, 1.0, float(random.integers(bins)), bins)
    return rescaled(sample, float(np.exp(random.uniform(*np.log(SCALES)))), random.uniform(0, bins), bins)
