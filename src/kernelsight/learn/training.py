"""Trains networks on train, and chooses among them on val. It sees no other split."""

import math
import os
import re
import time
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext
from dataclasses import dataclass
from statistics import mode
from typing import Any

import numpy as np
import torch

from kernelsight.core.errors import InputError, MachineError
from kernelsight.core.progress import Progress, silent
from kernelsight.core.taxonomy import L2
from kernelsight.corpus.store import Corpus
from kernelsight.learn import heads, validation
from kernelsight.learn.batches import TrainingBatches
from kernelsight.learn.examples import Examples, traces_in
from kernelsight.learn.imputation import DeepMetricImputer
from kernelsight.learn.networks import Temporal, ViT
from kernelsight.phases.balance import balance_of
from kernelsight.phases.model import ROWS, Description, Model, problem_key
from kernelsight.phases.networks import Network

NETWORKS = {
    "temporal": Network("temporal", width=80, layers=6, stages=2),
    "vit": Network("vit", width=64, layers=4),
    "vit-sass": Network("vit", width=64, layers=4, sass=True),
}
CHECKS = 5
"""How many times in a run val is scored."""
DECAY = 0.2
_OUTER = re.compile(r"(.*head|stages\.0\.stem|skip|sass)\.weight|groups|no_sass")


@dataclass(frozen=True, eq=False)
class TrainingData:
    train: Examples
    val: Examples
    balance: float | None = None
    """Of the commonest chip in `train`. Both splits are on its scale."""

    @property
    def by_name(self) -> dict[str, Examples]:
        return {"train": self.train, "val": self.val}

    @classmethod
    def of(cls, corpus: Corpus, progress: Progress = silent) -> "TrainingData":
        train, val = (traces_in(corpus, split, progress) for split in ("train", "val"))
        filled = tuple(map(DeepMetricImputer(train).filled, train))
        splits = {"train": Examples.of(filled, progress), "val": Examples.of(val, progress)}
        for name, split in splits.items():
            if not ((split.l1 >= 0) & ~np.isnan(split.data).all(axis=1)).any():
                raise InputError(
                    f"{corpus.folder} has no labelled counters in its {name} split. "
                    "`kernelsight corpus collect` adds traces, on a GPU."
                )
        balance = mode(balance_of(trace.device) for trace in train)
        scaled = {name: split.at_balance(balance, splits["train"].architectures) for name, split in splits.items()}
        return cls(**scaled, balance=balance)


@dataclass(frozen=True)
class Hyperparameters:
    steps: int = 3000
    batch: int = 24
    rate: float = 4e-3
    seed: int = 0
    device: str = "cpu"


@dataclass(frozen=True, eq=False)
class Trained:
    name: str
    model: Model
    """At its best check, and calibrated."""
    step: int
    answers: dict[str, validation.ValidationLogits]
    history: dict[int, float]
    """The score on val at each check."""
    seconds: float

    @property
    def score(self) -> float:
        return self.history[self.step]


def check_torch() -> None:
    if not hasattr(torch.optim, "Muon"):
        raise MachineError(
            f"Training needs torch.optim.Muon, which PyTorch {torch.__version__} lacks. Run `pip install 'torch>=2.9'`."
        )


def find_device(asked: str) -> str:
    if asked == "cuda" and not torch.cuda.is_available():
        raise MachineError("PyTorch finds no GPU. Pass --device cpu.")
    return "cuda" if asked != "cpu" and torch.cuda.is_available() else "cpu"


def build(network: Network) -> torch.nn.Module:
    return (Temporal if network.kind == "temporal" else ViT)(network, len(ROWS))


def exported(module: torch.nn.Module, description: Description) -> Model:
    return Model(description, {name: each.cpu().numpy().copy() for name, each in module.state_dict().items()})


def train(
    name: str, network: Network, splits: TrainingData, settings: Hyperparameters, progress: Progress = silent
) -> Trained:
    began, description = time.monotonic(), _describe(network, splits)
    checks = {math.ceil(settings.steps * (number + 1) / CHECKS) for number in range(CHECKS)}
    history: dict[int, float] = {}
    with _reproducible(settings.seed):
        module = build(network).to(settings.device)
        module.standard.fit(splits.train)
        conditions = validation.conditions(splits.val, sass=network.sass)
        for step in _steps(module, network, splits.train, settings):
            progress(f"Training {name}", step / settings.steps)
            if step in checks:
                found = validation.answers(module, conditions, settings.device)
                history[step] = validation.score(found)
                # A tie goes to the later one, whose other heads have learnt more.
                if history[step] == max(history.values()):
                    best = exported(module, description), step, found
    model, step, found = best
    return Trained(name, validation.calibrated(model, found), step, found, history, time.monotonic() - began)


def _describe(network: Network, splits: TrainingData) -> Description:
    train = splits.train
    l2_classes = tuple(L2[each] for each in np.unique(train.l2[train.l2 >= 0]))
    return Description(
        network,
        train.architectures,
        l2_classes,
        spatial=bool((train.spatial >= 0).any()),
        trained_on=_problems(train),
        chosen_on=_problems(splits.val),
        balance=splits.balance,
    )


def _problems(split: Examples) -> tuple[str, ...]:
    return tuple(sorted({problem_key(trace.problem) for trace in split.traces}))


def _steps(module: torch.nn.Module, network: Network, train: Examples, settings: Hyperparameters) -> Iterator[int]:
    optimizers = _optimizers(module, settings)
    batches = TrainingBatches(train, settings.steps, settings.batch, settings.seed, sass=network.sass)
    # Macro F1 counts a rare class as much as a common one. The root stops a few bins from ruling the loss.
    bins = batches.class_bins()
    rarity = bins.max() / bins.clip(1e-3)
    class_weights = torch.tensor(np.cbrt(rarity), dtype=torch.float32, device=settings.device)
    for step, (x, sass, labels) in enumerate(batches.on(settings.device), 1):
        share = step / (settings.steps + 1)
        module.zero_grad()
        with torch.autocast(settings.device, torch.bfloat16, enabled=_has_bfloat16(settings.device)):
            stages = module(x, sass)
        heads.loss(stages, labels, class_weights).backward()
        torch.nn.utils.clip_grad_norm_(module.parameters(), 1.0, error_if_nonfinite=True)
        for optimizer in optimizers:
            optimizer.param_groups[0]["lr"] = settings.rate * min(share * 20, (1 + math.cos(math.pi * share)) / 2)
            with nullcontext() if _has_bfloat16(settings.device) else KeepFloat32():
                optimizer.step()
        yield step


def _optimizers(module: torch.nn.Module, settings: Hyperparameters) -> list[torch.optim.Optimizer]:
    """Muon for the hidden layers' matrices. It learns this task in far fewer steps than AdamW."""
    hidden, others = list[torch.Tensor](), list[torch.Tensor]()
    for name, weight in module.named_parameters():
        (hidden if weight.ndim == 2 and not _OUTER.fullmatch(name) else others).append(weight)
    return [
        torch.optim.Muon(hidden, settings.rate, weight_decay=DECAY, adjust_lr_fn="match_rms_adamw"),
        torch.optim.AdamW(others, settings.rate, weight_decay=DECAY, fused=True),
    ]


class KeepFloat32(torch.overrides.TorchFunctionMode):  # type: ignore[misc]
    """Muon always casts to bfloat16. On a CPU that has to emulate that, its step takes 10 to 30 times as long."""

    def __torch_function__(self, function: Any, types: Any, arguments: Any = (), keywords: Any = None) -> Any:
        return arguments[0].clone() if function is torch.Tensor.bfloat16 else function(*arguments, **(keywords or {}))


def _has_bfloat16(device: str) -> bool:
    """In hardware. Emulated, it is slower than float32."""
    if device == "cuda":
        return bool(torch.cuda.is_bf16_supported(including_emulation=False))
    return bool(torch.cpu._is_avx512_bf16_supported())


@contextmanager
def _reproducible(seed: int) -> Iterator[None]:
    # cuBLAS repeats its results only with a fixed workspace.
    os.environ.setdefault("CUBLAS_WORKSPACE_CONFIG", ":4096:8")
    before, filled = torch.are_deterministic_algorithms_enabled(), torch.utils.deterministic.fill_uninitialized_memory
    torch.use_deterministic_algorithms(True)
    torch.utils.deterministic.fill_uninitialized_memory = False  # Nothing here reads such memory.
    try:
        with torch.random.fork_rng(devices=[]):
            torch.default_generator.manual_seed(seed)
            yield
    except torch.OutOfMemoryError as error:
        raise MachineError("The GPU ran out of memory. Lower --batch, or pass --device cpu.") from error
    finally:
        torch.use_deterministic_algorithms(before)
        torch.utils.deterministic.fill_uninitialized_memory = filled
