"""Turns the model's answers for a kernel's bins into one label."""

from dataclasses import dataclass
from typing import Literal

import numpy as np

from kernelsight.capture.rows import Array
from kernelsight.core.taxonomy import L1, L2, L2_PARENT, Label
from kernelsight.phases.model import Prediction

MAJORITY = 2 / 3
"""Of a kernel's bins must have one class. Those below the model's threshold count against it."""

Basis = Literal["samples", "deep"]


@dataclass(frozen=True, slots=True)
class Guess:
    kernel: int
    """A position in the capture's kernels."""
    label: Label
    confidence: float
    """The mean calibrated probability of the phase, over all the kernel's bins."""
    basis: Basis


class Votes:
    def __init__(self) -> None:
        self.bins = 0
        self._l1, self._l2, self._probabilities = np.zeros(len(L1)), np.zeros(len(L2)), np.zeros(len(L1))

    def add(self, prediction: Prediction, at: Array) -> None:
        self.bins += len(at)
        self._probabilities += prediction.probabilities[at].sum(axis=0)
        for votes, ids in ((self._l1, prediction.l1[at]), (self._l2, prediction.l2[at])):
            votes += np.bincount(ids[ids >= 0], minlength=len(votes))

    def guess(self, kernel: int, basis: Basis) -> Guess | None:
        best, finest = int(self._l1.argmax()), int(self._l2.argmax())
        if self._l1[best] < MAJORITY * self.bins:
            return None
        is_fine = self._l2[finest] >= MAJORITY * self.bins and L2_PARENT[L2[finest]] == L1[best]
        label = Label(L1[best], L2[finest] if is_fine else None, "model")
        return Guess(kernel, label, round(float(self._probabilities[best]) / self.bins, 3), basis)
