"""One workload to record, and what every family of motifs gives the collector."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Protocol

from kernelsight.corpus.trace import Parameters

ONCE: Parameters = {"launches": 1}
"""Among a job's parameters, this says that it has been recorded, and need launch each of its kernels only once."""


@dataclass(frozen=True)
class Job:
    """Plain data, so that it can be sent to another process. It gives one trace, or several if it runs long."""

    name: str
    """Unique, the same in every run, and safe as a folder's name."""
    family: str
    """The module of `corpus.motifs` that runs it."""
    motif: str
    problem: str
    parameters: Parameters
    deep: bool = True
    """Whether deep passes measure its kernels. If not, it still gets the figures of those that other jobs share."""
    windows: int | None = None
    """The most traces to keep of a long run, evenly spread."""

    @property
    def kernel_group(self) -> object:
        """The same for jobs that launch many of the same kernels: eager ones of one setting, or those of a problem."""
        shares_operators = "setting" in self.parameters and not self.parameters.get("compiled")
        return self.parameters["setting"] if shares_operators else (self.family, self.problem)

    def once(self) -> "Job":
        return replace(self, parameters={**self.parameters, **ONCE})


@dataclass(frozen=True)
class JobContext:
    device: str
    """`cuda`; or `cpu`, to try what is written in PyTorch at small sizes."""
    builds: Path
    """Where compiled motifs are kept between runs."""
    kernelbench: Path | None = None


class Family(Protocol):
    """A module of `corpus.motifs`. Importing one loads no torch."""

    def jobs(self, context: JobContext) -> Iterable[Job]:
        """Its whole sweep, in a fixed order. This needs no GPU."""

    def build(self, context: JobContext) -> None:
        """Compiles what its jobs need, unless that is done. This needs no GPU either."""

    def prepare(self, job: Job, context: JobContext) -> Callable[[], None]:
        """Allocates, and returns what is recorded. That launches the same kernels at each call, and waits for them.

        A kernel's label is its operator, or an NVTX range `phase:CLASS` around its launch.
        """
