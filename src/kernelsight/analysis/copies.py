"""Copies between host and GPU during which no kernel runs. The GPU is not idle then, but its SMs are."""

import numpy as np

from kernelsight.capture.intervals import Intervals
from kernelsight.capture.rows import Rows
from kernelsight.capture.schema import TransferKind
from kernelsight.core.findings import Place


class ExposedCopies:
    def __init__(self, steady_from: int) -> None:
        """Copies before the first steady step, such as a model's weights, are left out."""
        self.time_ns = self.bytes = self.pageable_bytes = 0
        self.place: Place | None = None
        self._steady_from = steady_from
        self._carried: list[Rows] = []

    def add(self, transfers: Rows, running: Rows, start: int, end: int) -> None:
        """`running` has every launch that overlaps the time from `start` to `end`."""
        copies = transfers[np.isin(transfers.kind, [TransferKind.HOST_TO_DEVICE, TransferKind.DEVICE_TO_HOST])]
        copies = copies[copies.start >= self._steady_from]
        sizes = np.maximum(copies.bytes, 0)
        self.bytes += int(sizes.sum())
        self.pageable_bytes += int(sizes[copies.pageable].sum())
        copies = Rows.concat([*self._carried, copies])
        self._carried = [copies[copies.end > end]]
        for own in copies.split("device"):
            kernels = running.only("start", "duration")[running.device == own.device[0]]
            _, exposed, (first, last) = Intervals(own.start, own.end).outside(
                Intervals(kernels.start, kernels.end), start, end
            )
            self.time_ns += exposed
            if not self.place or last - first > self.place.length_ns:
                self.place = Place(first, last, int(own.device[0]))
