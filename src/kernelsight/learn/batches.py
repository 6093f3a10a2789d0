"""Samples as tensors, and the stream of them that training draws."""

import os
from collections import Counter
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor
from torch.utils.data import DataLoader

from kernelsight.capture.rows import Array
from kernelsight.core.taxonomy import L1
from kernelsight.corpus.summary import ARCHITECTURES, BLOCKS
from kernelsight.corpus.trace import run_name
from kernelsight.learn import augment
from kernelsight.learn.examples import Examples
from kernelsight.phases.networks import SASS_COLUMNS, SASS_TOKENS, features, sass_tokens

MIXED_WEIGHT = 2
"""How much likelier a trace of several classes is drawn. Only those teach boundaries."""
LAYERED_SHARE = 0.6
"""Of the draws. Only architectures and blocks have the order, the sizes and the labels of real models' kernels."""
MOST_WORKERS = 14


class Batch(NamedTuple):
    x: Tensor
    sass: Tensor
    labels: dict[str, Tensor]

    @classmethod
    def of(cls, samples: Sequence[augment.Sample]) -> "Batch":
        sass = np.zeros((len(samples), SASS_TOKENS, SASS_COLUMNS), np.float32)
        for padded, sample in zip(sass, samples, strict=True):
            tokens = sass_tokens(sample.sass)
            padded[: len(tokens)] = tokens
        x = np.ascontiguousarray(features(np.stack([sample.data for sample in samples])))
        labels = {head: np.stack([sample.labels[head] for sample in samples]) for head in samples[0].labels}
        return cls(torch.from_numpy(x), torch.from_numpy(sass), {h: torch.from_numpy(y) for h, y in labels.items()})

    def to(self, device: str) -> "Batch":
        def moved(tensor: Tensor) -> Tensor:
            return tensor.to(device, non_blocking=True)

        return Batch(moved(self.x), moved(self.sass), {head: moved(track) for head, track in self.labels.items()})


class TrainingBatches:
    """Each batch has a seed of its own, so it is the same whichever process draws it."""

    def __init__(self, train: Examples, count: int, size: int, seed: int, *, sass: bool) -> None:
        self._train, self._count, self._size, self._seed, self._sass = train, count, size, seed, sass
        # The windows of one long run count as one trace.
        runs = [run_name(name) for name in train.names]
        windows, classes = Counter(runs), np.array([len(np.unique(l1[l1 >= 0])) for l1 in train.l1])
        weights = np.choose(classes.clip(max=2), [0, 1, MIXED_WEIGHT]) / [windows[run] for run in runs]
        layered = np.array([trace.motif in (ARCHITECTURES, BLOCKS) for trace in train.traces])
        if weights[layered].any() and weights[~layered].any():
            weights[layered] *= LAYERED_SHARE / (1 - LAYERED_SHARE) * weights[~layered].sum() / weights[layered].sum()
        self._chances = weights / weights.sum()

    def class_bins(self) -> Array:
        """For each L1 class, its bins in a drawn trace, on average."""
        bins: Array = self._chances @ [np.bincount(l1[l1 >= 0], minlength=len(L1)) for l1 in self._train.l1]
        return bins

    def __len__(self) -> int:
        return self._count

    def __getitem__(self, step: int) -> Batch:
        random = np.random.default_rng([self._seed, step])
        chosen = random.choice(len(self._train), self._size, p=self._chances)
        return Batch.of([augment.drawn(self._train, at, random, sass=self._sass) for at in chosen])

    def on(self, device: str) -> Iterator[Batch]:
        """One core cannot keep a GPU busy."""
        workers = min((os.cpu_count() or 1) - 1, MOST_WORKERS, self._count) if device == "cuda" else 0
        for batch in DataLoader(self, batch_size=None, num_workers=workers, pin_memory=device == "cuda"):
            yield batch.to(device)
