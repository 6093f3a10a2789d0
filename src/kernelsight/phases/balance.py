"""Puts counters from chips of one architecture on one scale.

Each is a share of its own chip's ceiling. A kernel moves the same bytes for each instruction on any of them, so where
memory is slower, its DRAM rows read higher against all the others.
"""

import numpy as np

from kernelsight.capture.rows import Array
from kernelsight.core.chips import Device
from kernelsight.core.rows import TABLE

Architectures = tuple[tuple[int, int], ...]
"""Compute capabilities."""

_IS_DRAM = np.array([row.live in ("dram_read", "dram_write") for row in TABLE])


def balance_of(device: Device) -> float | None:
    """Bytes for each fp32 operation, at its ceilings."""
    return device.chip.memory / device.chip.fp32 if device.chip else None


def rebalanced(data: Array, device: Device, balance: float | None, architectures: Architectures) -> Array:
    """[TABLE, bins] as a chip of that balance would read the same work.

    Nothing changes if either balance is unknown, or if the device has none of these architectures.
    """
    own = balance_of(device)
    if not (own and balance and device.capability in architectures):
        return data
    scaled: Array = data * np.where(_IS_DRAM, np.float32(own / balance), np.float32(1))[:, None]
    return scaled
