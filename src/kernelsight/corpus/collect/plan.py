"""Which jobs there are, and which shard each belongs to. This needs no GPU."""

import importlib
import math
import re
from collections import Counter, defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from fnmatch import fnmatchcase
from itertools import groupby
from pathlib import Path
from typing import cast

from kernelsight.core.errors import InputError, MachineError
from kernelsight.core.extras import require
from kernelsight.corpus.job import Family, Job, JobContext

FAMILIES = (
    *("micro", "megakernel", "specialised", "cutlass"),
    *("operators", "chains", "blocks", "kernelbench", "networks", "architectures"),
)
JOBS_PER_SHARD = 1200
JOBS_SHARING_A_SHARD = 800
"""Families go into one shard while they have no more than this between them."""


@dataclass(frozen=True)
class CollectSettings:
    """What every shard of one collection shares."""

    folder: Path
    context: JobContext
    interval_ns: int
    limit_s: float
    """For each step of one job."""
    deep_s: float | None
    """What one shard may spend on replay. None leaves the deep passes out."""
    processes: int = 1
    """How many workers warm up, or count instructions, at once."""


@dataclass(frozen=True)
class ShardPlan:
    number: int
    """From 1."""
    of: int
    jobs: tuple[Job, ...] = field(hash=False)

    def __str__(self) -> str:
        return f"{self.number}/{self.of}"


def load_family(name: str) -> Family:
    """One of FAMILIES, or any module that has a family's three functions."""
    choices = f"Choose from {', '.join(FAMILIES)}, or name a module that has jobs, build and prepare."
    if not all(part.isidentifier() for part in name.split(".")):
        raise InputError(f"There is no family {name!r}. {choices}")
    try:
        module = importlib.import_module(f"kernelsight.corpus.motifs.{name}" if name in FAMILIES else name)
    except ImportError as error:
        raise InputError(f"Cannot load the family {name}: {error}. {choices}") from error
    if not all(callable(getattr(module, function, None)) for function in ("jobs", "build", "prepare")):
        raise InputError(f"The module {name} is not a family. {choices}")
    return cast(Family, module)


def choose_jobs(families: Sequence[str], patterns: Sequence[str], context: JobContext, suffix: str = "") -> list[Job]:
    """No families means all of ours, and no patterns all their jobs."""
    if not re.fullmatch(r"[a-z0-9]{0,20}", suffix) or re.fullmatch(r"w[0-9]+", suffix):
        raise InputError(f"--suffix {suffix} must be up to 20 small letters and digits, such as h100.")
    if context.kernelbench and not context.kernelbench.is_dir():
        raise InputError(f"--kernelbench {context.kernelbench} is not a folder.")
    if "kernelbench" in families and not context.kernelbench:
        raise InputError("The family kernelbench needs --kernelbench DIR.")
    names = dict.fromkeys(families or [name for name in FAMILIES if context.kernelbench or name != "kernelbench"])
    if not names.keys().isdisjoint(FAMILIES):
        require("Collecting", "torch", extra="corpus")
    jobs = [replace(job, family=name) for name in names for job in load_family(name).jobs(context)]
    for name, count in Counter(job.name for job in jobs).items():
        if count > 1:
            raise InputError(f"{count} jobs are named {name}. Each needs a name of its own.")
    for pattern in patterns:
        if not any(fnmatchcase(job.name, pattern) for job in jobs):
            raise InputError(f"No job matches --job {pattern}. --dry-run lists them.")
    if not jobs:
        raise InputError(f"There are no jobs in {', '.join(names)}.")
    chosen = [job for job in jobs if not patterns or any(fnmatchcase(job.name, pattern) for pattern in patterns)]
    return [replace(job, name=f"{job.name}-{suffix}") for job in chosen] if suffix else chosen


def check_torch(shards: Sequence[ShardPlan]) -> None:
    """Without this, every job would be stored as a failure of its own."""
    if any(job.family in FAMILIES for shard in shards for job in shard.jobs):
        import torch

        if not torch.version.cuda:
            raise MachineError(f"The motifs need a PyTorch built for CUDA, and {torch.__version__} is not.")


def plan_shards(jobs: Sequence[Job], count: int | None = None) -> list[ShardPlan]:
    """By family and in order, since chains then reuse what operators measured; or into `count` that are all alike."""
    if count:
        parts = _balanced(jobs, count)
    else:
        groups: list[list[Job]] = []
        for family in (list(own) for _, own in groupby(jobs, lambda job: job.family)):
            if groups and len(groups[-1]) + len(family) <= JOBS_SHARING_A_SHARD:
                groups[-1] += family
            else:
                groups.append(family)
        parts = [part for group in groups for part in _balanced(group, math.ceil(len(group) / JOBS_PER_SHARD))]
    return [ShardPlan(number, len(parts), tuple(part)) for number, part in enumerate(parts, 1)]


def _balanced(jobs: Sequence[Job], count: int) -> list[list[Job]]:
    """Each gets a like part of every family. A problem's jobs stay together, since they share kernels."""
    problems = defaultdict[tuple[str, str], list[Job]](list)
    for job in jobs:
        problems[job.family, job.problem].append(job)
    parts: list[list[Job]] = [[] for _ in range(count)]
    for problem in problems.values():
        for first in range(0, len(problem), JOBS_PER_SHARD // 8):
            min(parts, key=len).extend(problem[first : first + JOBS_PER_SHARD // 8])
    return parts


def parse_shard(text: str) -> tuple[int, int]:
    match = re.fullmatch(r"([0-9]{1,4})/([0-9]{1,4})", text)
    if not match or not 1 <= int(match[1]) <= int(match[2]):
        raise InputError(f"--shard {text} must be I/N, with I from 1 to N, such as 2/6.")
    return int(match[1]), int(match[2])
