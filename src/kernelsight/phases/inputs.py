"""Counters as rows of bins. The dataset and the report both come through here, so the model sees one thing."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from kernelsight.capture.rows import Array, Rows
from kernelsight.core.channels import CHANNEL_NAMES
from kernelsight.core.rows import TABLE, Row
from kernelsight.phases import binning

ABSENT, LIVE, DEEP = range(3)
"""Where a cell's value comes from."""


@dataclass(frozen=True, eq=False)
class Window:
    edges: Array
    live: Mapping[str, Array]
    """What `live_rows` gives."""
    launches: Rows
    """`start`, `duration`, and `kernel`, a position in `measured`."""
    measured: Sequence[Mapping[str, float]]
    """For each kernel in the window, what the deep passes know, by row and before the divisors."""

    def cells(self, rows: Sequence[Row]) -> tuple[Array, Array]:
        """float32[rows, bins] after the divisors, 0 where absent; and each cell's origin."""
        nothing = np.full(len(self.edges) - 1, np.nan)
        live = np.array([self.live.get(row.live or "", nothing) for row in rows])
        deep = self._from_kernels(rows)
        origin = np.select([~np.isnan(live), ~np.isnan(deep)], [LIVE, DEEP], ABSENT).astype(np.uint8)
        divisors = np.array([row.divisor for row in rows], np.float32)
        values = np.select([origin == LIVE, origin == DEEP], [live, deep], 0.0)
        return (values / divisors[:, None]).astype(np.float32), origin

    def model_input(self) -> Array:
        data, origin = self.cells(TABLE)
        return np.where((origin == ABSENT) | ~np.isfinite(data), np.float32("nan"), data)

    def _from_kernels(self, rows: Sequence[Row]) -> Array:
        """Each kernel's figure over its launches: 0 while none runs, and NaN where only unmeasured ones do."""
        launches, bins = self.launches, len(self.edges) - 1
        result = np.full((len(rows), bins), np.nan)
        cut = binning.pieces(launches.start, launches.end, self.edges)
        busy = binning.covered(launches.start, launches.end, self.edges) / np.diff(self.edges)
        for number, row in enumerate(rows):
            values = np.array([known.get(row.name, np.nan) for known in self.measured], np.float64)
            if not np.isnan(values).all():
                mean = binning.means(cut, values[launches.kernel], bins)
                result[number] = np.where(busy > 0, mean * busy if row.rule == "rate" else mean, 0)
        return result


def live_rows(samples: Rows, edges: Array) -> dict[str, Array]:
    """For each channel that was sampled: float32[bins], NaN where no sample reached the bin."""
    cut, bins = binning.pieces(samples.start, samples.end, edges), len(edges) - 1
    rows = {name: binning.means(cut, samples.columns[name], bins).astype(np.float32) for name in CHANNEL_NAMES}
    return {name: row for name, row in rows.items() if not np.isnan(row).all()}
