"""What makes a corpus fit to train and judge a model on. Each rule yields an id and what is wrong."""

from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence

import numpy as np

from kernelsight.core.taxonomy import L1, L2
from kernelsight.corpus.invariants import ROWS
from kernelsight.corpus.outline import CHAINS, NETWORKS, TRAITS, Outline
from kernelsight.corpus.splits import PARTITION, VIEWS, Splits

FEWEST_TRACES = 2000
FEWEST_NETWORKS = 6
LEAST_MIXED_SHARE = 0.5
LARGEST_CLASS_SHARE = 0.3
WIDEST_BIN_NS = 20_000
LARGEST_CORPUS_BYTES = 20_000_000
LARGEST_SHARD_BYTES = 8_000_000

Faults = Iterator[tuple[str, str]]


def split_faults(splits: Splits, outlines: Sequence[Outline]) -> Faults:
    """Each trace in one split, and no leakage between them."""
    homes, problems, digests = defaultdict(list), defaultdict(set), defaultdict[bytes, dict[str, str]](dict)
    for split in (*PARTITION, NETWORKS):
        for outline in splits.get(split, ()):
            homes[outline.name].append(split)
            problems[outline.problem].add(split)
            digests[outline.digest].setdefault(split, outline.name)
    for outline in outlines:
        if len(homes[outline.name]) != 1:
            yield "partition", f"{outline.name} is in {' and '.join(homes[outline.name]) or 'no split'}"
    for problem, found in problems.items():
        if problem and len(found) > 1:
            yield "leaked-problem", f"{problem} is in {' and '.join(sorted(found))}"
    for names in digests.values():
        if len(names) > 1:
            yield "leaked-trace", " and ".join(f"{name} ({split})" for split, name in names.items()) + " are the same"
    for split in (*PARTITION, *VIEWS):
        for outline in splits.get(split, ()):
            if outline.motif == NETWORKS:
                yield "leaked-network", f"{outline.name} is in {split}, and networks are for testing only"


def thin_splits(splits: Splits) -> Faults:
    """A trait with three problems belongs in every split. A few problems of many classes may not allow that."""
    for name in TRAITS:
        having = {s: {o.problem or o.name for o in splits.get(s, ()) if name in o.traits} for s in PARTITION}
        lacking = [split for split in PARTITION if not having[split]]
        if lacking and sum(map(len, having.values())) >= len(PARTITION):
            yield "strata", f"{name} is not in {' or '.join(lacking)}"


def missed_targets(outlines: Sequence[Outline]) -> Faults:
    main = [outline for outline in outlines if outline.motif != NETWORKS]
    if len(main) < FEWEST_TRACES:
        yield "too-few-traces", f"there are {len(main):,} traces beside the networks, of {FEWEST_TRACES:,}"
    networks = {outline.parameters.get("model", outline.problem) for outline in outlines if outline.motif == NETWORKS}
    if len(networks) < FEWEST_NETWORKS:
        yield "too-few-networks", f"there are {len(networks)} whole models, of {FEWEST_NETWORKS}"
    for outline in outlines:
        if outline.motif in (CHAINS, NETWORKS) and outline.bin_ns > WIDEST_BIN_NS:
            yield (
                "coarse-bins",
                f"{outline.name} has bins of {outline.bin_ns / 1000:g} us, over {WIDEST_BIN_NS // 1000}",
            )
    if not main:
        return
    if (mixed := mixed_share(main)) < LEAST_MIXED_SHARE:
        yield "too-few-mixed", f"{mixed:.1%} of traces hold several classes, under {LEAST_MIXED_SHARE:.0%}"
    present = {name for outline in main for name in (*outline.l1_labels, *outline.l2_labels)}
    yield from (("missing-class", f"{name} never occurs") for name in (*L1, *L2) if name not in present)
    bins = np.sum([outline.l1_bins for outline in main], axis=0)
    for name, share in zip(L1, bins / max(bins.sum(), 1), strict=True):
        if share > LARGEST_CLASS_SHARE:
            yield "imbalance", f"{name} has {share:.1%} of the labelled bins, over {LARGEST_CLASS_SHARE:.0%}"
    for row in np.flatnonzero(~np.any([outline.active_rows for outline in main], axis=0)):
        yield "dead-channel", f"{ROWS[row]} is zero in every trace"
    if not any(outline.overlaps for outline in main):
        yield "no-overlap", "no trace has overlapping labels"


def oversized(shard_bytes: Mapping[str, int]) -> Faults:
    for name, size in shard_bytes.items():
        if size > LARGEST_SHARD_BYTES:
            yield "shard-size", f"{name} has {size:,} bytes, over {LARGEST_SHARD_BYTES:,}"
    if (total := sum(shard_bytes.values())) > LARGEST_CORPUS_BYTES:
        yield "corpus-size", f"the shards have {total:,} bytes, over {LARGEST_CORPUS_BYTES:,}"


def mixed_share(outlines: Sequence[Outline]) -> float:
    """Of the traces, those that hold several L1 classes."""
    return sum(len(outline.l1_labels) > 1 for outline in outlines) / max(len(outlines), 1)
