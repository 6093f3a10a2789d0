"""The little that splits, checks and statistics need to know of each trace."""

import hashlib
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from kernelsight.capture.rows import Array
from kernelsight.core.errors import InputError
from kernelsight.core.progress import Progress, silent
from kernelsight.core.taxonomy import L1, L2
from kernelsight.corpus.export.layout import is_export
from kernelsight.corpus.labels import labels
from kernelsight.corpus.store import SUFFIX, Corpus
from kernelsight.corpus.tensor import tensor_input
from kernelsight.corpus.trace import Arrays, Parameters, Trace

NETWORKS = "networks"
ARCHITECTURES = "architectures"
CHAINS = "chains"
BLOCKS = "blocks"
OVERLAP = "overlap"
TRAITS = (*L1, OVERLAP)
"""What every split needs some of, for a model to learn it or be scored on it."""


@dataclass(frozen=True, eq=False)
class TraceSummary:
    name: str
    motif: str
    problem: str
    parameters: Parameters
    l1_bins: Array
    """For each class, the bins whose single label it is."""
    l2_bins: Array
    l1_labels: tuple[str, ...]
    """With the classes that only overlap another."""
    l2_labels: tuple[str, ...]
    segments: int
    overlaps: bool
    bin_ns: float
    launches: int
    kernel_names: frozenset[str]
    active_rows: Array
    tensor_hash: bytes
    """Equal for traces with equal inputs."""

    @classmethod
    def of(cls, name: str, motif: str, problem: str, parameters: Parameters, x: Arrays, y: Arrays) -> "TraceSummary":
        """`x` and `y` hold what `tensor_input.npz` and `labels.npz` do."""
        edges = x["time_edges_ns"]
        return cls(
            name,
            motif,
            problem,
            parameters,
            l1_bins=np.bincount(y["workload_l1"] + 1, minlength=len(L1) + 1)[1:],
            l2_bins=np.bincount(y["workload_l2"] + 1, minlength=len(L2) + 1)[1:],
            l1_labels=tuple(L1[at] for at in np.flatnonzero(y["workload_l1_multihot"].any(axis=0))),
            l2_labels=tuple(L2[at] for at in np.flatnonzero(y["workload_l2_multihot"].any(axis=0))),
            segments=len(y["segment_starts"]),
            overlaps=bool(y["multihot_has_overlap"]),
            bin_ns=float(edges[-1] - edges[0]) / (len(edges) - 1),
            launches=len(x["kernels"]),
            kernel_names=frozenset(x["kernel_names"].tolist()),
            active_rows=np.asarray(x["data"].any(axis=1)),
            tensor_hash=hashlib.sha256(x["data"].tobytes()).digest(),
        )

    @classmethod
    def of_trace(cls, trace: Trace) -> "TraceSummary":
        return cls.of(trace.name, trace.motif, trace.problem, trace.parameters, tensor_input(trace), labels(trace))

    @property
    def traits(self) -> frozenset[str]:
        """Which of `TRAITS` it has."""
        return frozenset([*self.l1_labels, OVERLAP] if self.overlaps else self.l1_labels)

    @property
    def dominant_l1(self) -> str | None:
        return L1[self.l1_bins.argmax()] if self.l1_bins.any() else None

    @property
    def dominant_l2(self) -> str | None:
        return L2[self.l2_bins.argmax()] if self.l2_bins.any() else None


def open_corpus(folder: Path) -> Corpus:
    """For work that makes no sense without traces."""
    corpus = Corpus(folder)
    if not corpus.records and is_export(folder):
        raise InputError(f"{folder} is an export. Give the folder of shards that it was made from.")
    if not corpus.records:
        raise InputError(f"{folder} holds no traces in {SUFFIX} files. `kernelsight corpus collect` makes them.")
    return corpus


def each_trace(corpus: Corpus, task: str, progress: Progress = silent) -> Iterator[Trace]:
    for done, trace in enumerate(corpus):
        progress(task, done / len(corpus))
        yield trace
