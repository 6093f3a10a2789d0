"""What a run of training found, as JSON and as the model's card. Every figure in them comes from that run."""

import hashlib
from dataclasses import asdict
from importlib.metadata import version
from importlib.resources import files
from typing import Any

import jinja2
import numpy as np
import torch

from kernelsight.core.taxonomy import L1, L2
from kernelsight.learn.examples import Examples
from kernelsight.learn.metrics import class_f1, macro_f1
from kernelsight.learn.training import Hyperparameters, Trained, TrainingData
from kernelsight.phases.model import architecture_name


def summary(chosen: Trained, runs: list[Trained], splits: TrainingData, settings: Hyperparameters) -> dict[str, Any]:
    about, content = chosen.model.description, chosen.model.to_bytes()
    given = {name: each.predicted(about.temperature, about.threshold) for name, each in chosen.answers.items()}
    bins = {name: np.bincount(each.l1[each.l1 >= 0], minlength=len(L1)) for name, each in splits.by_name.items()}
    f1 = class_f1(chosen.answers["all"].true, given["all"], len(L1))
    return {
        "network": chosen.name,
        "bytes": len(content),
        "sha256": hashlib.sha256(content).hexdigest(),
        "architectures": list(map(architecture_name, about.architectures)),
        "temperature": about.temperature,
        "threshold": about.threshold,
        "recipe": {**asdict(settings), "threads": torch.get_num_threads()},
        "versions": {name: version(name) for name in ("kernelsight", "torch", "numpy")},
        "data": {name: _contents(each) for name, each in splits.by_name.items()},
        "candidates": [_candidate(run) for run in runs],
        "val": {
            name: {"l1_macro_f1": macro_f1(each.true, given[name]), "unknown": float(np.mean(given[name] < 0))}
            for name, each in chosen.answers.items()
        },
        "classes": {
            name: {
                "train_bins": int(bins["train"][at]),
                "val_bins": int(bins["val"][at]),
                "val_f1": None if np.isnan(f1[at]) else float(f1[at]),
            }
            for at, name in enumerate(L1)
        },
        "l2_classes": {"trained": len(about.l2_classes), "all": len(L2)},
        "warnings": _warnings(splits, float(np.mean(given["all"] < 0))),
    }


def card(name: str, found: dict[str, Any]) -> str:
    """Markdown, from a `summary`."""
    environment = jinja2.Environment(trim_blocks=True, keep_trailing_newline=True, undefined=jinja2.StrictUndefined)
    environment.filters["code"] = _code
    template = files("kernelsight.learn").joinpath("card.md.jinja").read_text("utf-8")
    return environment.from_string(template).render(file=name, **found)


def _code(text: str) -> str:
    """Names come from a corpus that anyone may have made, and must not become markup."""
    return "`" + "".join(each if each.isprintable() and each not in "`|" else "?" for each in text) + "`"


def _contents(split: Examples) -> dict[str, Any]:
    return {
        "traces": len(split),
        "problems": len({trace.problem for trace in split.traces}),
        "gpus": sorted({trace.device.name or "unknown" for trace in split.traces}),
    }


def _candidate(run: Trained) -> dict[str, Any]:
    return {
        "network": run.name,
        "weights": sum(each.size for each in run.model.weights.values()),
        "step": run.step,
        "score": run.score,
        "history": [{"step": step, "score": score} for step, score in run.history.items()],
        "seconds": run.seconds,
    }


def _warnings(splits: TrainingData, unknown: float) -> list[str]:
    train, warnings = splits.train, []
    if unknown > 0.5:
        warnings.append(f"The model answers unknown in {unknown:.0%} of val's bins. It needs more --steps or traces.")
    for split, result in (("train", "the model never learnt"), ("val", "nothing checked")):
        if absent := [name for at, name in enumerate(L1) if not (getattr(splits, split).l1 == at).any()]:
            warnings.append(f"The {split} split lacks these classes, so {result} them: {', '.join(absent)}.")
    if not (train.overlap.sum(axis=-1) > 1).any():
        warnings.append("No training bin holds two classes at once, so the overlap head has never seen an overlap.")
    if not (train.spatial >= 0).any():
        warnings.append("No training trace has device markers, so the model gives no spatial state.")
    if not train.live.any():
        warnings.append("No training trace has live counters, so the model is of no use to `watch`.")
    return warnings
