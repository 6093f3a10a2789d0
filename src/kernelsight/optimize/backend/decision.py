"""What was tried for a graph and what was kept, and the cache of that."""

import hashlib
from contextlib import suppress
from pathlib import Path
from typing import Literal

import msgspec
import torch
from torch._inductor import config
from torch._inductor.runtime.cache_dir_utils import cache_dir

from kernelsight.core.errors import KernelSightError
from kernelsight.core.files import replacing
from kernelsight.core.units import duration

Choices = dict[str, str]
"""For each kind of place that a change applies to, which of its forms to use."""
Plan = dict[str, Choices]
"""The changes to make, by name."""
Outcome = Literal["kept", "no faster", "more memory", "wrong", "failed", "out of memory", "out of time"]


class Trial(msgspec.Struct, frozen=True):
    """Some changes, made on top of those that were kept before them."""

    changes: tuple[str, ...]
    outcome: Outcome
    speedup: float | None = None
    notes: tuple[str, ...] = ()
    """What was changed, and for one that is wrong or failed, why."""


class Decision(msgspec.Struct):
    """What the backend did with one graph. `print` explains it."""

    place: str = ""
    """The file and line where the graph begins."""
    plan: Plan = {}
    trials: list[Trial] = []
    inductor_ns: int | None = None
    """One call under Inductor alone, with its backward pass if it has one."""
    speedup: float = 1.0
    untuned: str | None = None
    """Why the graph went to Inductor with no search."""
    is_cached: bool = False
    written: list[bool] = []
    """Which inputs a call may change. To find that out again, the graph would have to be traced."""

    def __str__(self) -> str:
        if self.untuned or not self.inductor_ns:
            return f"{self.place}: left to Inductor, since {self.untuned}."
        before, after = duration(self.inductor_ns), duration(self.inductor_ns / self.speedup)
        result = f"{before} -> {after}, {self.speedup:.2f}x Inductor" if self.plan else f"{before}, as Inductor has it"
        lines = [f"{self.place}: {result}{' (cached)' * self.is_cached}"]
        for trial in self.trials:
            speedup = f" ({trial.speedup:.2f}x)" if trial.speedup else ""
            lines += [f"  {trial.outcome}: {', '.join(trial.changes)}{speedup}", *(f"    {one}" for one in trial.notes)]
        return "\n".join(lines)


def cache_folder() -> Path:
    """Inside Inductor's, so that whatever moves or clears that cache does the same to ours."""
    folder = Path(cache_dir(), "kernelsight")
    folder.mkdir(exist_ok=True)
    return folder


def digest(*parts: object) -> str:
    return hashlib.sha256(repr(parts).encode()).hexdigest()


def cached(key: str) -> Decision | None:
    if config.force_disable_caches or torch.compiler.config.force_disable_caches:
        return None
    with suppress(OSError, msgspec.DecodeError):
        return msgspec.json.decode((cache_folder() / f"{key}.json").read_bytes(), type=Decision)
    return None


def store(key: str, decision: Decision) -> None:
    """A cache that cannot be written costs only the next search."""
    with suppress(OSError, KernelSightError), replacing(cache_folder() / f"{key}.json", overwrite=True) as file:
        file.write(msgspec.json.encode(decision))
