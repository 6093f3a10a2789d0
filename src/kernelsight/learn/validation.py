"""Scores and calibrates a model on val, through the same NumPy code that users run."""

from dataclasses import dataclass

import numpy as np
from msgspec.structs import replace

from kernelsight.capture.rows import Array
from kernelsight.learn import calibration
from kernelsight.learn.augment import rescaled, seen_as
from kernelsight.learn.examples import Examples
from kernelsight.learn.metrics import macro_f1
from kernelsight.phases.model import Model
from kernelsight.phases.networks import COLUMNS, softmax

CONDITIONS = {"all": ("all", 1), "live": ("live", 1), "nsys": ("nsys", 1), "coarse": ("live", 4)}
"""A set of channels, and how many bins merge into one. One model must serve them all."""


@dataclass(frozen=True, eq=False)
class Answers:
    """For the labelled bins in which something was measured."""

    logits: Array
    true: Array

    def predicted(self, temperature: float = 1.0, threshold: float = 0.0) -> Array:
        sure = softmax(self.logits / temperature).max(axis=1) >= threshold
        return np.where(sure, self.logits.argmax(axis=1), -1)


def answers(model: Model, val: Examples) -> dict[str, Answers]:
    """For each condition that val has the channels for."""
    found = {}
    for name, (view, scale) in CONDITIONS.items():
        logits, true = [], []
        for at in range(len(val)):
            sample = seen_as(val, at, view, sass=model.description.network.sass)
            if scale > 1:
                sample = rescaled(sample, scale, 0, sample.data.shape[1] // scale)
            scored = (sample.labels["l1"] >= 0) & ~np.isnan(sample.data).all(axis=0)
            for part, output in model.logits(sample.data, sample.sass) if scored.any() else ():
                logits.append(output[scored[part], COLUMNS["l1"]])
                true.append(sample.labels["l1"][part][scored[part]])
        if true:
            found[name] = Answers(np.concatenate(logits), np.concatenate(true))
    return found


def score(found: dict[str, Answers]) -> float:
    """What a network and its checkpoint are chosen by: L1 macro F1, averaged over the conditions."""
    return float(np.mean([macro_f1(each.true, each.predicted()) for each in found.values()]))


def calibrated(model: Model, found: dict[str, Answers]) -> Model:
    logits = np.concatenate([each.logits for each in found.values()])
    true = np.concatenate([each.true for each in found.values()])
    temperature = calibration.temperature(logits, true)
    threshold = calibration.threshold(logits / temperature, true)
    return Model(replace(model.description, temperature=temperature, threshold=threshold), model.weights)
