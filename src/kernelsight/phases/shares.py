"""How far a phase's share of the time may be off, by the model's own confidence."""

import numpy as np

from kernelsight.capture.rows import Array
from kernelsight.core.taxonomy import L1

COVERING = 2
"""Times the expected mistake. It was chosen on val, to cover about as many shares as two standard errors would."""


def expected_mistakes(l1: Array, probabilities: Array, weights: Array) -> Array:
    """[2, L1]: the weight of the bins that are wrongly given to each class, and of those wrongly kept from it."""
    given = l1[:, None] == np.arange(len(L1))
    return np.stack([weights @ (given * (1 - probabilities)), weights @ (~given * probabilities)])


def model_margins(mistakes: Array) -> Array:
    """A job repeats its kernels, and the model its mistakes, so they neither cancel nor shrink with time."""
    margins: Array = COVERING * mistakes.max(axis=0)
    return margins
