"""A split of a corpus as stacked arrays: counters to read, and labels to learn."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from weakref import WeakKeyDictionary

import numpy as np

from kernelsight.capture.rows import Array
from kernelsight.core.errors import InputError
from kernelsight.core.progress import Progress, silent
from kernelsight.core.rows import TABLE
from kernelsight.core.taxonomy import L1
from kernelsight.corpus.flags import FLAGS
from kernelsight.corpus.labels import labels
from kernelsight.corpus.spatial import spatial_states
from kernelsight.corpus.splits import APART, PARTITION, VIEWS, apart_in, make_splits
from kernelsight.corpus.store import Corpus
from kernelsight.corpus.summary import TraceSummary, each_trace
from kernelsight.corpus.tensor import all_rows
from kernelsight.corpus.trace import BINS, Trace
from kernelsight.phases.balance import Architectures, rebalanced
from kernelsight.phases.inputs import LIVE

SPLITS = (*PARTITION, *VIEWS, *APART)

Members = Mapping[str, tuple[str, ...]]
_members: WeakKeyDictionary[Corpus, Members] = WeakKeyDictionary()


@dataclass(frozen=True, eq=False)
class Examples:
    """N traces. A model may read `data` and nothing else."""

    traces: tuple[Trace, ...]
    data: Array
    """float32[N, len(TABLE), BINS], after the divisors, and NaN where nothing was measured."""
    live: Array
    """bool, as `data`: whether a cell was sampled. The others hold a figure for a whole kernel, or NaN."""
    l1: Array
    """int64[N, BINS], and -1 where a bin is idle or has no label."""
    l2: Array
    """The same, and -1 too where only the L1 class is known."""
    overlap: Array
    """uint8[N, BINS, 12]: every L1 class of a bin. All zero where `l1` is -1."""
    flags: Array
    """uint8[N, BINS, 8]. All zero where `l1` is -1."""
    spatial: Array
    """int64[N, BINS], and -1 where no device marker reaches the bin."""

    @classmethod
    def of(cls, traces: tuple[Trace, ...], progress: Progress = silent) -> "Examples":
        cells, bins = (len(traces), len(TABLE), BINS), (len(traces), BINS)
        data, live = np.empty(cells, np.float32), np.empty(cells, bool)
        l1, l2, spatial = (np.empty(bins, np.int64) for _ in range(3))
        overlap, flags = (np.zeros((*bins, len(names)), np.uint8) for names in (L1, FLAGS))
        for at, trace in enumerate(traces):
            progress("Binning traces", at / len(traces))
            rows, y = all_rows(trace), labels(trace)
            data[at], live[at] = rows.data, rows.bin_origin == LIVE
            l1[at], l2[at], overlap[at] = y["workload_l1"], y["workload_l2"], y["workload_l1_multihot"]
            labelled = y["segment_id"] >= 0
            flags[at, labelled] = y["attribute_flags"][y["segment_id"][labelled]]
            overlap[at, ~labelled] = 0
            spatial[at] = spatial_states(trace)
        return cls(traces, data, live, l1, l2, overlap, flags, spatial)

    @property
    def names(self) -> tuple[str, ...]:
        return tuple(trace.name for trace in self.traces)

    @property
    def architectures(self) -> Architectures:
        return tuple(sorted({trace.device.capability for trace in self.traces if trace.device.capability}))

    def live_only(self) -> "Examples":
        """What a run without deep passes would have measured."""
        return replace(self, data=np.where(self.live, self.data, np.float32(np.nan)))

    def at_balance(self, balance: float | None, architectures: Architectures) -> "Examples":
        """What a chip of that balance would have measured."""
        data = self.data.copy()
        for at, trace in enumerate(self.traces):
            data[at] = rebalanced(data[at], trace.device, balance, architectures)
        return replace(self, data=data)

    def __len__(self) -> int:
        return len(self.traces)


def traces_in(corpus: Corpus, split: str, progress: Progress = silent) -> tuple[Trace, ...]:
    """A split's traces, by name. It may have none."""
    if split not in SPLITS:
        raise InputError(f"There is no split named {split}. Choose from {', '.join(SPLITS)}.")
    if split in APART:  # The others are known only once every trace has been labelled, which is slow.
        names = (record.name for record in corpus.records if apart_in(record.motif, record.problem) == split)
        return tuple(map(corpus.trace, sorted(names)))
    return tuple(map(corpus.trace, members(corpus, progress)[split]))


def members(corpus: Corpus, progress: Progress = silent) -> Members:
    """The names in each split. A view cuts across the partition, so only its part in `test` is kept."""
    if corpus not in _members:
        splits = make_splits(map(TraceSummary.of_trace, each_trace(corpus, "Splitting the corpus", progress)))
        held_out = set(splits["test"])
        _members[corpus] = {
            split: tuple(summary.name for summary in summaries if split not in VIEWS or summary in held_out)
            for split, summaries in splits.items()
        }
    return _members[corpus]
