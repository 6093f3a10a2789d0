"""Puts half-open intervals into bins by exact overlap, so that one shorter than a bin counts for just its length."""

import numpy as np

from kernelsight.capture.intervals import Intervals
from kernelsight.capture.rows import Array, Rows, sum_by


def equal_edges(start: int, width: int, bins: int) -> Array:
    return start + width * np.arange(bins + 1, dtype=np.int64)


def pieces(starts: Array, ends: Array, edges: Array) -> Rows:
    """Cuts intervals, in any order, at the edges. Each piece has its interval's `row`, its `bin` and its `length`."""
    starts, ends = np.maximum(starts, edges[0]), np.minimum(ends, edges[-1])
    first = np.searchsorted(edges, starts, side="right") - 1
    counts = np.where(ends > starts, np.searchsorted(edges, ends) - first, 0)
    row = np.repeat(np.arange(len(starts)), counts)
    at = np.arange(len(row)) + (first - (np.cumsum(counts) - counts))[row]
    return Rows(row=row, bin=at, length=np.minimum(ends[row], edges[at + 1]) - np.maximum(starts[row], edges[at]))


def summed(starts: Array, ends: Array, edges: Array) -> Array:
    """The time in each bin, where intervals that run together each count."""
    return _in_order(starts, ends).time_within(edges[:-1], edges[1:])


def covered(starts: Array, ends: Array, edges: Array) -> Array:
    """The time in each bin during which any interval runs."""
    return _in_order(starts, ends).merged().time_within(edges[:-1], edges[1:])


def means(cut: Rows, values: Array, bins: int) -> Array:
    """Each bin's mean of the intervals' values, weighted by overlap. It skips NaN, and is NaN where nothing is left."""
    cut = cut[~np.isnan(values[cut.row])]
    weights = sum_by(cut.bin, cut.length, bins)
    sums = np.bincount(cut.bin, values[cut.row].astype(np.float64) * cut.length, bins)
    result: Array = np.divide(sums, weights, out=np.full(bins, np.nan), where=weights > 0)
    return result


def _in_order(starts: Array, ends: Array) -> Intervals:
    order = np.argsort(starts, kind="stable")
    return Intervals(starts[order], ends[order])
