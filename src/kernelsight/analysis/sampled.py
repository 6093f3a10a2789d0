"""What the counters say of each GPU, for a capture that has no launches to share them out to."""

from collections import defaultdict
from dataclasses import dataclass

import numpy as np

from kernelsight.capture.capture import Capture
from kernelsight.capture.rows import Array
from kernelsight.core.channels import CHANNEL_NAMES

IDLE_BELOW_PERCENT = 0.05
"""Of SM cycles. One block alone on the largest chip reads over 0.5."""


@dataclass(frozen=True, slots=True)
class Sampled:
    device: int
    sampled_ns: int
    busy_ns: int
    while_busy: dict[str, float]
    """Percentages of the chip's peak. A channel that was not measured is absent."""


def sampled_devices(capture: Capture) -> list[Sampled]:
    """Only samples of SM activity count, since no other tells busy from idle."""
    times = defaultdict[int, Array](lambda: np.zeros(2, np.int64))
    sums = defaultdict[int, Array](lambda: np.zeros((2, len(CHANNEL_NAMES))))
    for index in range(len(capture.manifest.slices)):
        samples = capture.read("samples", index, "duration", "device", *CHANNEL_NAMES)
        for own in samples[np.isfinite(samples.sm_active) & (samples.duration > 0)].split("device"):
            device, busy = int(own.device[0]), own[own.sm_active >= IDLE_BELOW_PERCENT]
            values = np.column_stack([busy.columns[name] for name in CHANNEL_NAMES]).astype(float)
            there = np.isfinite(values)
            times[device] += own.duration.sum(), busy.duration.sum()
            sums[device] += busy.duration @ np.where(there, values, 0), busy.duration @ there
    return [Sampled(device, int(ns[0]), int(ns[1]), _means(sums[device])) for device, ns in sorted(times.items())]


def _means(sums: Array) -> dict[str, float]:
    return {name: round(float(total / ns), 1) for name, total, ns in zip(CHANNEL_NAMES, *sums, strict=True) if ns}
