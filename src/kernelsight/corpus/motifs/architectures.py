"""Real networks from `torchvision`, `timm` and `transformers`, with random weights, labelled by their operators."""

import random
import tomllib
from collections.abc import Callable, Iterator
from importlib.resources import files

from kernelsight.core.extras import require
from kernelsight.corpus.job import Job, JobContext
from kernelsight.corpus.summary import ARCHITECTURES

WINDOWS = 3
"""Of a long run. The others repeat its layers, and the corpus has no room for them."""
_TEXT = ("causal:", "masked:", "seq2seq:")
_COMPILED_SHARES = {("text", "training"): 0.2, ("text", "inference"): 0.3, ("other", "inference"): 0.06}
"""Compiling the backward pass of a whole vision network takes minutes."""
_PRECISIONS = {
    "training": [("bfloat16", True)] * 3 + [("float32", False), ("bfloat16", False)],
    "inference": [("bfloat16", False), ("bfloat16", True), ("float16", True), ("float32", False)],
    "decode": [("bfloat16", False), ("float16", False)],
}
_BATCH_DIVISORS = (1, 1, 4, 4, 1 << 10)
"""Of the batch that fills the card. The last leaves it bound by launches."""


def catalogue() -> dict[str, dict[str, int]]:
    """For each family, its architectures and their batches."""
    return tomllib.loads(files(__package__).joinpath("architectures.toml").read_text(encoding="utf-8"))


def jobs(context: JobContext) -> Iterator[Job]:
    """Each job's settings are drawn from its name, so they stay as the catalogue grows."""
    for family, members in catalogue().items():
        for architecture, batch in members.items():
            kind = "text" if architecture.startswith(_TEXT) else "other"
            for mode in ("training", "inference", *["decode"] * architecture.startswith("causal:")):
                name = f"arch-{architecture.replace(':', '-')}-{mode}"
                draw = random.Random(name)
                dtype, autocast = draw.choice(_PRECISIONS[mode])
                parameters: dict[str, str | int | bool] = {
                    "model": architecture,
                    "mode": mode,
                    "dtype": dtype,
                    "autocast": autocast,
                    "tf32": draw.random() < 0.8,
                    "batch": max(batch * (1 if mode == "training" else 2) // draw.choice(_BATCH_DIVISORS), 2),
                    "channels_last": draw.random() < 0.6,
                    "optimizer": draw.choice(["fused_adamw", "adamw", "sgd"]),
                    "compiled": draw.random() < _COMPILED_SHARES.get((kind, mode), 0),
                }
                yield Job(name, ARCHITECTURES, ARCHITECTURES, family, parameters, deep=False, windows=WINDOWS)


def build(context: JobContext) -> None:
    require("The family architectures", "transformers", "torchvision", "timm", extra="architectures")


def prepare(job: Job, context: JobContext) -> Callable[[], None]:
    from kernelsight.corpus.motifs.pytorch.libraries import architecture_step
    from kernelsight.corpus.motifs.pytorch.running import recordable

    # A network's step is long enough, so nothing is estimated and nothing is repeated.
    return recordable(job, context.device, architecture_step(job, context.device), eager=lambda: None)
