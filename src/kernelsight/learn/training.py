"""Trains networks on train, and chooses among them on val. `Lessons` is all that it is given of a corpus."""

import math
import os
import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass

import numpy as np
import torch

from kernelsight.core.errors import InputError, MachineError
from kernelsight.core.progress import Progress, silent
from kernelsight.core.taxonomy import L1, L2
from kernelsight.corpus.store import Corpus
from kernelsight.learn import augment, heads, validation
from kernelsight.learn.examples import Examples, examples
from kernelsight.learn.temporal import Temporal
from kernelsight.learn.vit import ViT
from kernelsight.phases.model import ROWS, Description, Model, problem_key
from kernelsight.phases.networks import SASS_COLUMNS, SASS_TOKENS, Network, features, sass_tokens

NETWORKS = {
    "temporal": Network("temporal", width=64, layers=6, stages=3),
    "vit": Network("vit", width=64, layers=4),
    "vit-sass": Network("vit", width=64, layers=4, sass=True),
}
CHECKS = 5
"""How many times in a run val is scored."""


@dataclass(frozen=True, eq=False)
class Lessons:
    train: Examples
    val: Examples

    @classmethod
    def of(cls, corpus: Corpus, progress: Progress = silent) -> "Lessons":
        splits = {name: examples(corpus, name, progress) for name in ("train", "val")}
        for name, split in splits.items():
            if not ((split.l1 >= 0) & ~np.isnan(split.data).all(axis=1)).any():
                raise InputError(
                    f"{corpus.folder} has no labelled counters in its {name} split. "
                    "`kernelsight corpus collect` adds traces, on a GPU."
                )
        return cls(**splits)


@dataclass(frozen=True)
class Recipe:
    steps: int = 3000
    batch: int = 16
    rate: float = 3e-3
    seed: int = 0
    device: str = "cpu"


@dataclass(frozen=True, eq=False)
class Trained:
    name: str
    model: Model
    """At its best check, and calibrated."""
    step: int
    answers: dict[str, validation.Answers]
    history: dict[int, float]
    """The score on val at each check."""
    seconds: float

    @property
    def score(self) -> float:
        return self.history[self.step]


def find_device(asked: str) -> str:
    if asked == "cuda" and not torch.cuda.is_available():
        raise MachineError("PyTorch finds no GPU. Pass --device cpu.")
    return "cuda" if asked != "cpu" and torch.cuda.is_available() else "cpu"


def build(network: Network) -> torch.nn.Module:
    return (Temporal if network.kind == "temporal" else ViT)(network, len(ROWS))


def exported(module: torch.nn.Module, description: Description) -> Model:
    return Model(description, {name: each.cpu().numpy().copy() for name, each in module.state_dict().items()})


def train(name: str, network: Network, lessons: Lessons, recipe: Recipe, progress: Progress = silent) -> Trained:
    began, description = time.monotonic(), _describe(network, lessons)
    checks = {math.ceil(recipe.steps * (number + 1) / CHECKS) for number in range(CHECKS)}
    history: dict[int, float] = {}
    with _reproducible(recipe.seed):
        module = build(network).to(recipe.device)
        module.standard.fit(lessons.train)
        for step in _steps(module, network, lessons.train, recipe):
            progress(f"Training {name}", step / recipe.steps)
            if step in checks:
                model = exported(module, description)
                found = validation.answers(model, lessons.val)
                history[step] = validation.score(found)
                # A tie goes to the later one, whose other heads have learnt more.
                if history[step] == max(history.values()):
                    best = model, step, found
    model, step, found = best
    return Trained(name, validation.calibrated(model, found), step, found, history, time.monotonic() - began)


def _describe(network: Network, lessons: Lessons) -> Description:
    train = lessons.train
    architectures = {trace.device.capability for trace in train.traces if trace.device.capability}
    l2_classes = tuple(L2[each] for each in np.unique(train.l2[train.l2 >= 0]))
    return Description(
        network,
        tuple(sorted(architectures)),
        l2_classes,
        spatial=bool((train.spatial >= 0).any()),
        trained_on=_problems(train),
        chosen_on=_problems(lessons.val),
    )


def _problems(split: Examples) -> tuple[str, ...]:
    return tuple(sorted({problem_key(trace.problem) for trace in split.traces}))


def _steps(module: torch.nn.Module, network: Network, train: Examples, recipe: Recipe) -> Iterator[int]:
    random = np.random.default_rng(recipe.seed)
    optimizer = torch.optim.AdamW(module.parameters(), recipe.rate, weight_decay=0.05)
    # Macro F1 counts a rare class as much as a common one. The root stops a few bins from ruling the loss.
    counts = np.bincount(train.l1[train.l1 >= 0], minlength=len(L1))
    class_weights = torch.tensor((counts.max() / counts.clip(1)) ** 0.5, dtype=torch.float32, device=recipe.device)
    labelled = np.flatnonzero((train.l1 >= 0).any(axis=1))
    for step in range(1, recipe.steps + 1):
        share = step / (recipe.steps + 1)
        optimizer.param_groups[0]["lr"] = recipe.rate * min(share * 20, (1 + math.cos(math.pi * share)) / 2)
        samples = [augment.drawn(train, at, random, sass=network.sass) for at in random.choice(labelled, recipe.batch)]
        x, sass, labels = _batch(samples, recipe.device)
        optimizer.zero_grad()
        heads.loss(module(x, sass), labels, class_weights).backward()
        torch.nn.utils.clip_grad_norm_(module.parameters(), 1.0, error_if_nonfinite=True)
        optimizer.step()
        yield step


def _batch(
    samples: Sequence[augment.Sample], device: str
) -> tuple[torch.Tensor, torch.Tensor, dict[str, torch.Tensor]]:
    sass = np.zeros((len(samples), SASS_TOKENS, SASS_COLUMNS), np.float32)
    for padded, sample in zip(sass, samples, strict=True):
        tokens = sass_tokens(sample.sass)
        padded[: len(tokens)] = tokens
    x = features(np.stack([sample.data for sample in samples]))
    labels = {head: np.stack([sample.labels[head] for sample in samples]) for head in samples[0].labels}
    return (
        torch.as_tensor(x, device=device),
        torch.as_tensor(sass, device=device),
        {head: torch.as_tensor(track, device=device) for head, track in labels.items()},
    )


@contextmanager
def _reproducible(seed: int) -> Iterator[None]:
    # cuBLAS repeats its results only with a fixed workspace.
    os.environ.setdefault("CUBLAS_WORKSPACE_CONFIG", ":4096:8")
    before = torch.are_deterministic_algorithms_enabled()
    torch.use_deterministic_algorithms(True)
    try:
        with torch.random.fork_rng(devices=[]):
            torch.default_generator.manual_seed(seed)
            yield
    except torch.OutOfMemoryError as error:
        raise MachineError("The GPU ran out of memory. Lower --batch, or pass --device cpu.") from error
    finally:
        torch.use_deterministic_algorithms(before)
