"""What a network has to beat. Each baseline labels a bin from the counters around it, with an L1 class only."""

from collections.abc import Callable
from dataclasses import dataclass
from itertools import pairwise
from typing import Any

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view
from sklearn.dummy import DummyClassifier
from sklearn.ensemble import HistGradientBoostingClassifier
from sklearn.linear_model import LogisticRegression
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

from kernelsight.capture.rows import Array
from kernelsight.core.errors import InputError
from kernelsight.core.progress import Progress, silent
from kernelsight.core.taxonomy import L1
from kernelsight.learn.examples import Examples

REACH = 8
"""Bins on each side of the one to label."""
RINGS = (0, 2, 8, 32, 126)
"""The distances between which the trees get means, out to what the shipped network sees."""
BINS_PER_CLASS = 8_000
"""At most. It bounds the time, and keeps the commonest classes from drowning those that macro F1 counts as much."""

Features = Callable[[Array], Array]
"""From one trace's [rows, T] to [T, features]."""


@dataclass(frozen=True)
class Baseline:
    features: Features
    classifier: Any
    columns: Array
    """The features that varied in training."""

    def probabilities(self, data: Array) -> Array:
        """float32[T, 12] for one trace."""
        result = np.zeros((data.shape[1], len(L1)), np.float32)
        result[:, self.classifier.classes_] = self.classifier.predict_proba(self.features(data)[:, self.columns])
        return result


def fit_baselines(train: Examples, seed: int = 0, progress: Progress = silent) -> dict[str, Baseline]:
    labelled = train.l1[train.l1 >= 0]
    if len(np.unique(labelled)) < 2:
        raise InputError("The baselines need two classes or more in the train split. Collect more traces.")
    prior = DummyClassifier(strategy="prior").fit(np.empty((len(labelled), 0)), labelled)
    fitted = {"majority": Baseline(np.transpose, prior, np.empty(0, np.int64))}
    learners = {
        "logistic": (window, make_pipeline(StandardScaler(), LogisticRegression(max_iter=1000, tol=1e-3))),
        # Early stopping would hold out bins whose neighbours it trains on.
        "trees": (
            summary,
            HistGradientBoostingClassifier(early_stopping=False, l2_regularization=1, random_state=seed),
        ),
    }
    chosen = _sample(train.l1, seed)
    for done, (name, (features, classifier)) in enumerate(learners.items()):
        progress("Fitting the baselines", done / len(learners))
        x = np.concatenate([features(data)[bins] for data, bins in zip(train.data, chosen, strict=True)])
        columns = np.flatnonzero(np.ptp(x, axis=0))
        if not len(columns):
            raise InputError("The baselines have nothing to learn from: no channel varies in the train split.")
        fitted[name] = Baseline(features, classifier.fit(x[:, columns], train.l1[chosen]), columns)
    return fitted


def window(data: Array) -> Array:
    """Every channel at every bin within reach, and which channels the bin itself lacks."""
    return np.hstack([_around(data).reshape(data.shape[1], -1), np.isnan(data.T)])


def summary(data: Array) -> Array:
    """For each channel: the bin, the means in each ring on either side, the spread, and whether the bin lacks it."""
    totals = np.pad(np.nan_to_num(data.T), ((RINGS[-1] + 1, RINGS[-1]), (0, 0)), "edge").cumsum(axis=0, dtype=float)
    here, around = np.arange(data.shape[1]) + RINGS[-1] + 1, _around(data)
    spans = [span for near, far in pairwise(RINGS) for span in ((-far - 1, -near - 1), (near, far))]
    means = [((totals[here + end] - totals[here + start]) / (end - start)).astype(np.float32) for start, end in spans]
    return np.hstack([around[..., REACH], *means, around.std(axis=2), np.isnan(data.T)])


def _around(data: Array) -> Array:
    """[T, rows, 2 * REACH + 1]. The ends repeat, since zeros there would give away the position."""
    padded = np.pad(np.nan_to_num(data.T), ((REACH, REACH), (0, 0)), "edge")
    return sliding_window_view(padded, 2 * REACH + 1, axis=0)


def _sample(l1: Array, seed: int) -> Array:
    random, chosen = np.random.default_rng(seed), np.zeros(l1.shape, bool)
    for label in range(len(L1)):
        chosen.flat[random.permutation(np.flatnonzero(l1 == label))[:BINS_PER_CLASS]] = True
    return chosen
