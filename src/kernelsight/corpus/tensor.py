"""A trace's counters as the dataset's input tensor."""

from collections.abc import Sequence

import numpy as np

from kernelsight.capture.rows import Array
from kernelsight.core.rows import CHANNELS, EXTRAS, Row
from kernelsight.corpus.sass_matrix import function_index
from kernelsight.corpus.trace import BINS, Trace
from kernelsight.phases import binning

ABSENT, LIVE, DEEP = range(3)
"""Where a cell's value comes from. An absent one holds 0."""
_ORIGINS = np.array(["absent", "live", "deep", "live+deep"])
# Every launch's name is as wide as the longest, so those of a very long trace are cut to share this many characters.
_NAME_CHARACTERS = 16_000_000


def tensor_input(trace: Trace) -> dict[str, Array]:
    """`tensor_input.npz`: the schema's keys, what is known of each row, and the same for the rows beside the 24."""
    launches = trace.launches
    room = max(_NAME_CHARACTERS // max(len(launches), 1), 32)
    return {
        **_block(trace, CHANNELS),
        **{f"extra_{key}": value for key, value in _block(trace, EXTRAS).items()},
        "time_edges_ns": trace.edges,
        "kernels": np.column_stack([launches.start, launches.end]).astype(np.int64),
        "kernel_names": np.array([facts.kernel.name[:room] for facts in trace.kernels], str)[launches.kernel],
        "kernel_ids": launches.kernel.astype(np.int64),
        "kernel_function_index": function_index(trace),
    }


def side_tensor(tensor: dict[str, Array], source: str) -> dict[str, Array]:
    """The rows of `tensor_input` that the schema credits to one tool."""
    rows = [number for number, row in enumerate(CHANNELS) if row.source == source]
    keys = ("data", "counter_names", "divisors", "origin", "present", "bin_origin")
    return {key: tensor[key][rows] for key in keys} | {"time_edges_ns": tensor["time_edges_ns"]}


def _block(trace: Trace, rows: Sequence[Row]) -> dict[str, Array]:
    nothing = np.full(BINS, np.nan)
    live = np.array([trace.live.get(row.live or "", nothing) for row in rows])
    deep = _from_kernels(trace, rows)
    origin = np.select([~np.isnan(live), ~np.isnan(deep)], [LIVE, DEEP], ABSENT).astype(np.uint8)
    divisors = np.array([row.divisor for row in rows], np.float32)
    values = np.select([origin == LIVE, origin == DEEP], [live, deep], 0.0)
    return {
        "data": (values / divisors[:, None]).astype(np.float32),
        "counter_names": np.array([row.name for row in rows]),
        "divisors": divisors,
        "origin": _ORIGINS[np.bitwise_or.reduce(origin, axis=1)],
        "present": origin.any(axis=1),
        "bin_origin": origin,
    }


def _from_kernels(trace: Trace, rows: Sequence[Row]) -> Array:
    """Each kernel's figure over its launches: 0 while none runs, and NaN where only unmeasured ones do."""
    launches, result = trace.launches, np.full((len(rows), BINS), np.nan)
    cut = binning.pieces(launches.start, launches.end, trace.edges)
    busy = binning.covered(launches.start, launches.end, trace.edges) / np.diff(trace.edges)
    for number, row in enumerate(rows):
        values = np.array([facts.channels.get(row.name, np.nan) for facts in trace.kernels], np.float64)
        if not np.isnan(values).all():
            mean = binning.means(cut, values[launches.kernel], BINS)
            result[number] = np.where(busy > 0, mean * busy if row.rule == "rate" else mean, 0)
    return result
