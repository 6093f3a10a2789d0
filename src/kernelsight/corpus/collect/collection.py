"""One `corpus collect`: what is left to do, building it, and what came of it."""

import errno
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import replace
from pathlib import Path
from typing import Any

from filelock import FileLock, Timeout

from kernelsight.core.errors import InputError, KernelSightError, MachineError
from kernelsight.corpus.collect.plan import ShardPlan, load_family
from kernelsight.corpus.collect.receipt import FOLDER, LOGS, Receipt, read_receipts
from kernelsight.corpus.job import JobContext
from kernelsight.corpus.store import Corpus
from kernelsight.corpus.trace import run_name

_NO_LOCKS = (errno.ENOLCK, errno.ENOSYS, errno.EOPNOTSUPP)
"""Some clusters' file systems have none, and collecting goes on without."""


class Collection:
    def __init__(self, folder: Path, shards: Sequence[ShardPlan], *, retry: bool) -> None:
        if folder.exists() and not folder.is_dir():
            raise InputError(f"{folder} is not a folder. A corpus is a folder of shards.")
        self.folder, self.shards, self._retry = folder, shards, retry
        self.receipts: list[Receipt] = []
        self.errors: dict[str, KernelSightError] = {}
        """Of each family that was not built, and each shard that did not finish."""
        self.states = self._states()
        """For each job: `collected`, `failed` or `waiting`."""

    def pending(self) -> list[ShardPlan]:
        wanted = ("waiting", "failed") if self._retry else ("waiting",)
        shards = (
            replace(
                shard,
                jobs=tuple(j for j in shard.jobs if self.states[j.name] in wanted and j.family not in self.errors),
            )
            for shard in self.shards
        )
        return [shard for shard in shards if shard.jobs]

    def build(self, context: JobContext, say: Callable[[str], None]) -> list[str]:
        """Returns the families that were built. The jobs of any other go on waiting."""
        families = dict.fromkeys(job.family for shard in self.pending() for job in shard.jobs)
        for name in families:
            say(f"Building {name}.")
            try:
                load_family(name).build(context)
            except KernelSightError as error:
                self.errors[name] = error
                say(f"{name} was not built, and is left out. {error}")
            except OSError as error:
                raise MachineError(f"Cannot build in {context.builds}: {error.strerror}.") from error
        return [name for name in families if name not in self.errors]

    @contextmanager
    def claimed(self) -> Iterator[None]:
        """Keeps another collection from doing the same shards at the same time."""
        with ExitStack() as locks:
            try:
                for name in (LOGS, FOLDER):
                    (self.folder / name).mkdir(parents=True, exist_ok=True)
                for shard in self.pending():
                    self._lock(shard, locks)
            except OSError as error:
                raise InputError(f"Cannot write in {self.folder}: {error.strerror}.") from error
            self.states = self._states()
            yield

    def add(self, shard: ShardPlan, result: Receipt | KernelSightError) -> None:
        if isinstance(result, KernelSightError):
            self.errors[f"shard {shard}"] = result
        else:
            self.receipts.append(result)
            self.states |= dict.fromkeys(result.failures, "failed") | dict.fromkeys(result.traces, "collected")

    @property
    def exit_code(self) -> int:
        codes = [error.exit_code for error in self.errors.values()]
        return max(codes, default=int(any(receipt.failures for receipt in self.receipts)))

    def plan(self) -> list[dict[str, Any]]:
        return [
            {"shard": str(shard), "state": self.states[job.name], **vars(job), "parameters": dict(job.parameters)}
            for shard in self.shards
            for job in shard.jobs
        ]

    def summary(self) -> dict[str, Any]:
        """`jobs` counts all that were chosen, and the rest is of this run."""
        seconds, kernels, states = dict[str, float](), Counter[str](), Counter(self.states.values())
        for receipt in self.receipts:
            kernels.update(receipt.kernels)
            seconds |= {stage: seconds.get(stage, 0) + spent for stage, spent in receipt.seconds.items()}
        traces = sum(sum(receipt.traces.values()) for receipt in self.receipts)
        return {
            "jobs": {state: states[state] for state in ("collected", "failed", "waiting")},
            "traces": traces,
            "shards": [receipt.file for receipt in self.receipts],
            "kernels": dict(kernels),
            "seconds": seconds,
            "seconds_per_trace": {stage: spent / traces for stage, spent in seconds.items() if traces},
            "failures": {job: why for receipt in self.receipts for job, why in receipt.failures.items()},
            "errors": {what: str(error) for what, error in self.errors.items()},
            "warnings": list(dict.fromkeys(warning for receipt in self.receipts for warning in receipt.warnings)),
        }

    def _states(self) -> dict[str, str]:
        receipts = read_receipts(self.folder)
        failed = {job for receipt in receipts for job in receipt.failures}
        collected = {job for receipt in receipts for job in receipt.traces}
        if self.folder.is_dir():
            # Shards may have been copied here without their receipts.
            names = [record.name for record in Corpus(self.folder).records]
            collected |= {*names, *map(run_name, names)}
        jobs = (job.name for shard in self.shards for job in shard.jobs)
        return {job: "collected" if job in collected else "failed" if job in failed else "waiting" for job in jobs}

    def _lock(self, shard: ShardPlan, locks: ExitStack) -> None:
        try:
            locks.enter_context(FileLock(self.folder / LOGS / f"{shard.number}-of-{shard.of}.lock", timeout=0))
        except Timeout:
            raise InputError(f"Shard {shard} is being collected into {self.folder} already.") from None
        except (NotImplementedError, OSError) as error:
            if isinstance(error, OSError) and error.errno not in _NO_LOCKS:
                raise
