"""Scores a model and the baselines on a split. Scoring a model needs neither torch nor scikit-learn."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from kernelsight.capture.rows import Array
from kernelsight.core.files import replacing
from kernelsight.core.progress import Progress, silent
from kernelsight.core.taxonomy import L1, UNKNOWN
from kernelsight.core.units import counted
from kernelsight.corpus.flags import FLAGS
from kernelsight.corpus.store import Corpus
from kernelsight.corpus.trace import Trace
from kernelsight.learn import metrics, subsets
from kernelsight.learn.augment import sass_of
from kernelsight.learn.examples import Examples, traces_in
from kernelsight.phases.model import Model, Prediction, problem_key
from kernelsight.phases.shares import expected_mistakes, model_margins

if TYPE_CHECKING:
    from kernelsight.learn.baselines import Baseline

OVERLAPS = (10, 25, 50)
"""The k of each F1@k."""
MULTI_HOT_THRESHOLD = 0.5
PREDICTIONS_VERSION = 1
LEAST_SHARE = 0.01
"""A class that is absent, and said to be, would flatter the figures for shares."""

Figures = dict[str, Any]
Masks = Mapping[str, Array]


@dataclass(frozen=True)
class Scored:
    figures: Figures
    """Ready for JSON, with None where there was nothing to score."""
    names: tuple[str, ...]
    true: Array
    predicted: Array
    """The model's L1 classes, [N, BINS] like `true`. All are -1 if no bin has a label."""

    def save(self, path: Path, *, overwrite: bool) -> None:
        """The scored bins, trace by trace and in time order."""
        trace, at = np.nonzero(self.true >= 0)
        with replacing(path, overwrite=overwrite) as file:
            np.savez_compressed(
                file,
                version=PREDICTIONS_VERSION,
                true_l1=self.true[trace, at],
                predicted_l1=self.predicted[trace, at].astype(np.int64),
                trace=trace,
                bin=at,
                trace_names=np.array(self.names),
                vocab_l1=np.array(L1),
            )


class Evaluation:
    """What the splits share: the model, and what is known of `train`."""

    def __init__(
        self,
        corpus: Corpus,
        model: Model,
        *,
        live: bool = False,
        baselines: bool = False,
        seed: int = 0,
        progress: Progress = silent,
    ) -> None:
        self.corpus, self.model, self.live, self.progress = corpus, model, live, progress
        trained_problems = set(model.description.trained_on)
        trained_on = [record.name for record in corpus.records if problem_key(record.problem) in trained_problems]
        self.seen = subsets.KernelSet.of(
            map(corpus.trace, trained_on) if trained_on else traces_in(corpus, "train", progress)
        )
        self.baselines: dict[str, Baseline] = {}
        if baselines:
            from kernelsight.learn.baselines import fit_baselines

            self.baselines = fit_baselines(self._examples(traces_in(corpus, "train", progress)), seed, progress)

    def score(self, split: str) -> Scored:
        traces, known = traces_in(self.corpus, split, self.progress), self._known(split)
        data = self._examples(tuple(each for each in traces if problem_key(each.problem) not in known))
        left_out = len(traces) - len(data)
        figures: Figures = {
            "split": split,
            "channels": "live" if self.live else "all",
            "traces": len(data),
            "left_out": left_out,
            "bins": int((data.l1 >= 0).sum()),
            "l1_macro_f1": None,
            "f1_at_50": None,
            "baselines": {},
            "warnings": [],
        }
        if left_out:
            figures["warnings"].append(
                f"Left {counted(left_out, 'trace')} out of {split}: training saw their problems, "
                "when the corpus was split otherwise. Train again to score them."
            )
        if not figures["bins"]:
            return Scored(figures, data.names, data.l1, np.full_like(data.l1, -1))
        masks, prediction = hard_bins(data, self.seen), self._predict(data, split)
        figures |= score_model(data, prediction, masks)
        warnings = (self.model.warning_for(trace.device.capability) for trace in data.traces)
        figures["warnings"] += sorted(set(filter(None, warnings)))
        for name, baseline in self.baselines.items():
            probabilities = np.stack([baseline.probabilities(each) for each in data.data])
            figures["baselines"][name] = score_l1(data.l1, probabilities.argmax(axis=2), probabilities, masks)
        return Scored(figures, data.names, data.l1, prediction.l1)

    def _examples(self, traces: tuple[Trace, ...]) -> Examples:
        about = self.model.description
        found = Examples.of(traces, self.progress).at_balance(about.balance, about.architectures)
        return found.live_only() if self.live else found

    def _known(self, split: str) -> set[str]:
        """The problems that would flatter the model in this split. They can move there as a corpus grows."""
        if split == "train":
            return set()
        about = self.model.description
        return {*about.trained_on, *(() if split == "val" else about.chosen_on)}

    def _predict(self, data: Examples, split: str) -> Prediction:
        parts, reads_code = [], self.model.description.network.sass and not self.live
        for done, counters in enumerate(data.data):
            self.progress(f"Scoring {split}", done / len(data))
            parts.append(vars(self.model.predict(counters, sass_of(data.traces[done]) if reads_code else None)))
        return Prediction(**{head: np.stack([part[head] for part in parts]) for head in parts[0]})


def hard_bins(data: Examples, seen: subsets.KernelSet) -> Masks:
    pairs = zip(data.traces, data.l1, strict=True)
    return {
        "several_classes": np.stack([subsets.of_several_classes(l1) for l1 in data.l1]),
        "boundary_bins": np.stack([subsets.at_boundaries(l1) for l1 in data.l1]),
        "unseen_kernels": np.stack([subsets.of_unseen_kernels(trace, l1, seen) for trace, l1 in pairs]),
    }


def score_l1(true: Array, predicted: Array, probabilities: Array, masks: Masks) -> Figures:
    """The arrays have a row for each trace."""
    apart = {name: _by_bin(np.where(mask, true, -1), predicted) for name, mask in masks.items()}
    # The other subsets cut traces apart, which leaves no true segments.
    apart["several_classes"] |= _by_segment(np.where(masks["several_classes"], true, -1), predicted)
    calibration = metrics.calibration(true, probabilities)
    return {
        **_by_bin(true, predicted),
        **_by_segment(true, predicted),
        "l1_f1": _named(L1, metrics.class_f1(true, predicted, len(L1))),
        "calibration_error": _number(calibration.error),
        "reliability": {key: getattr(calibration, key).tolist() for key in ("bins", "confidence", "accuracy")},
        "confusion": {"classes": [*L1, UNKNOWN], "bins": metrics.confusion(true, predicted, len(L1)).tolist()},
        "apart": apart,
    }


def score_model(data: Examples, prediction: Prediction, masks: Masks) -> Figures:
    """`prediction` is stacked, with a row for each trace."""
    labelled, overlapping = data.l1 >= 0, data.overlap.sum(axis=2) > 1
    overlap, flags = prediction.overlap >= MULTI_HOT_THRESHOLD, prediction.flags >= MULTI_HOT_THRESHOLD
    # Most flags are read from a kernel's code, which only the deep passes see.
    coded = np.array([all(facts.code_checksum is not None for facts in trace.kernels) for trace in data.traces])
    flagged = labelled & coded[:, None]
    figures = score_l1(data.l1, prediction.l1, prediction.probabilities, masks)
    for name, true, predicted in (("l2", data.l2, prediction.l2), ("spatial", data.spatial, prediction.spatial)):
        figures[f"{name}_accuracy"] = _number(metrics.accuracy(true, predicted))
        figures[f"{name}_macro_f1"] = _number(metrics.macro_f1(true, predicted))
    figures["apart"]["overlapping_bins"] = {
        **_by_bin(np.where(overlapping, data.l1, -1), prediction.l1),
        **_multi_hot("overlap", L1, data.overlap[overlapping], overlap[overlapping]),
    }
    return {
        **figures,
        **_multi_hot("overlap", L1, data.overlap[labelled], overlap[labelled]),
        **_multi_hot("flags", FLAGS, data.flags[flagged], flags[flagged]),
        "shares": score_shares(np.where(masks["several_classes"], data.l1, -1), prediction),
    }


def score_shares(true: Array, prediction: Prediction) -> Figures | None:
    """Each class's share of each trace: its mean error, the model's mean margin, and how often that covers it."""
    errors, margins = list[float](), list[float]()
    for labels, l1, probabilities in zip(true, prediction.l1, prediction.probabilities, strict=True):
        weights = (labels >= 0) / max((labels >= 0).sum(), 1)
        real, said = (weights @ (each[:, None] == np.arange(len(L1))) for each in (labels, l1))
        counts = np.maximum(real, said) >= LEAST_SHARE
        errors.extend(np.abs(said - real)[counts])
        margins.extend(model_margins(expected_mistakes(l1, probabilities, weights))[counts])
    if not errors:
        return None
    figures = {"error": errors, "margin": margins, "covered": np.less_equal(errors, margins)}
    return {"count": len(errors)} | {name: float(np.mean(each)) for name, each in figures.items()}


def _by_bin(true: Array, predicted: Array) -> Figures:
    answers = predicted[true >= 0]
    return {
        "bins": len(answers),
        "l1_accuracy": _number(metrics.accuracy(true, predicted)),
        "l1_macro_f1": _number(metrics.macro_f1(true, predicted)),
        "unknown_share": float((answers < 0).mean()) if len(answers) else None,
    }


def _by_segment(true: Array, predicted: Array) -> Figures:
    scores = zip(OVERLAPS, metrics.segmental_f1(true, predicted, OVERLAPS), strict=True)
    return {f"f1_at_{k}": _number(f1) for k, f1 in scores} | {"edit": _number(metrics.edit_score(true, predicted))}


def _multi_hot(head: str, classes: Sequence[str], true: Array, predicted: Array) -> Figures:
    scores = metrics.multi_hot_f1(true, predicted)
    return {f"{head}_macro_f1": _number(metrics.macro(scores)), f"{head}_f1": _named(classes, scores)}


def _named(classes: Sequence[str], scores: Array) -> dict[str, float]:
    return {name: score for name, score in zip(classes, scores.tolist(), strict=True) if not math.isnan(score)}


def _number(value: float) -> float | None:
    return None if math.isnan(value) else value
