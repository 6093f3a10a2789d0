"""What makes a corpus fit to train and judge a model on. Each rule yields an id and what is wrong."""

from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence

import numpy as np

from kernelsight.core.taxonomy import L1, L2
from kernelsight.corpus.checks.invariants import ROWS
from kernelsight.corpus.splits import APART, PARTITION, VIEWS, Splits, apart_in
from kernelsight.corpus.summary import CHAINS, NETWORKS, TRAITS, TraceSummary

FEWEST_TRACES = 2000
FEWEST_NETWORKS = 6
LEAST_MIXED_SHARE = 0.5
LARGEST_CLASS_SHARE = 0.3
WIDEST_BIN_NS = 20_000
LARGEST_CORPUS_BYTES = 22_000_000
LARGEST_SHARD_BYTES = 8_000_000

Faults = Iterator[tuple[str, str]]


def split_faults(splits: Splits, summaries: Sequence[TraceSummary]) -> Faults:
    """Each trace in one split, and no leakage between them."""
    homes, problems, tensors = defaultdict(list), defaultdict(set), defaultdict[bytes, dict[str, str]](dict)
    for split in (*PARTITION, *APART):
        for summary in splits.get(split, ()):
            homes[summary.name].append(split)
            problems[summary.problem].add(split)
            tensors[summary.tensor_hash].setdefault(split, summary.name)
    for summary in summaries:
        if len(homes[summary.name]) != 1:
            yield "partition", f"{summary.name} is in {' and '.join(homes[summary.name]) or 'no split'}"
    for problem, found in problems.items():
        if problem and len(found) > 1:
            yield "leaked-problem", f"{problem} is in {' and '.join(sorted(found))}"
    for names in tensors.values():
        if len(names) > 1:
            yield "leaked-trace", " and ".join(f"{name} ({split})" for split, name in names.items()) + " are the same"
    for split in (*PARTITION, *VIEWS):
        for summary in splits.get(split, ()):
            if home := apart_in(summary.motif, summary.problem):
                yield "leaked-network", f"{summary.name} is in {split}, and {home} is for testing only"


def thin_splits(splits: Splits) -> Faults:
    """A trait with three problems belongs in every split. A few problems of many classes may not allow that."""
    for name in TRAITS:
        having = {s: {o.problem or o.name for o in splits.get(s, ()) if name in o.traits} for s in PARTITION}
        lacking = [split for split in PARTITION if not having[split]]
        if lacking and sum(map(len, having.values())) >= len(PARTITION):
            yield "strata", f"{name} is not in {' or '.join(lacking)}"


def missed_targets(summaries: Sequence[TraceSummary]) -> Faults:
    main = [summary for summary in summaries if not apart_in(summary.motif, summary.problem)]
    if len(main) < FEWEST_TRACES:
        yield "too-few-traces", f"there are {len(main):,} traces beside the networks, of {FEWEST_TRACES:,}"
    networks = {summary.parameters.get("model", summary.problem) for summary in summaries if summary.motif == NETWORKS}
    if len(networks) < FEWEST_NETWORKS:
        yield "too-few-networks", f"there are {len(networks)} whole models, of {FEWEST_NETWORKS}"
    for summary in summaries:
        if summary.motif in (CHAINS, NETWORKS) and summary.bin_ns > WIDEST_BIN_NS:
            yield (
                "coarse-bins",
                f"{summary.name} has bins of {summary.bin_ns / 1000:g} us, over {WIDEST_BIN_NS // 1000}",
            )
    if not main:
        return
    if (mixed := mixed_share(main)) < LEAST_MIXED_SHARE:
        yield "too-few-mixed", f"{mixed:.1%} of traces hold several classes, under {LEAST_MIXED_SHARE:.0%}"
    present = {name for summary in main for name in (*summary.l1_labels, *summary.l2_labels)}
    yield from (("missing-class", f"{name} never occurs") for name in (*L1, *L2) if name not in present)
    bins = np.sum([summary.l1_bins for summary in main], axis=0)
    for name, share in zip(L1, bins / max(bins.sum(), 1), strict=True):
        if share > LARGEST_CLASS_SHARE:
            yield "imbalance", f"{name} has {share:.1%} of the labelled bins, over {LARGEST_CLASS_SHARE:.0%}"
    for row in np.flatnonzero(~np.any([summary.active_rows for summary in main], axis=0)):
        yield "dead-channel", f"{ROWS[row]} is zero in every trace"
    if not any(summary.overlaps for summary in main):
        yield "no-overlap", "no trace has overlapping labels"


def oversized(shard_bytes: Mapping[str, int]) -> Faults:
    for name, size in shard_bytes.items():
        if size > LARGEST_SHARD_BYTES:
            yield "shard-size", f"{name} has {size:,} bytes, over {LARGEST_SHARD_BYTES:,}"
    if (total := sum(shard_bytes.values())) > LARGEST_CORPUS_BYTES:
        yield "corpus-size", f"the shards have {total:,} bytes, over {LARGEST_CORPUS_BYTES:,}"


def mixed_share(summaries: Sequence[TraceSummary]) -> float:
    """Of the traces, those that hold several L1 classes."""
    return sum(len(summary.l1_labels) > 1 for summary in summaries) / max(len(summaries), 1)
