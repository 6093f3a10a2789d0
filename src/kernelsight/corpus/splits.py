"""Assigns problems, never single traces, to train, val and test; and picks the views that cut across those."""

import hashlib
from collections import Counter, defaultdict
from collections.abc import Collection, Hashable, Iterable, Sequence
from itertools import accumulate

import numpy as np

from kernelsight.corpus.summary import ARCHITECTURES, NETWORKS, TRAITS, TraceSummary

PARTITION = ("train", "val", "test")
VIEWS = ("iid", "param_ood", "composed", "length_ood")
BLIND = "blind"
APART = (NETWORKS, BLIND)
"""For testing only: in no view, and in no statistic of the classes."""
SEED = 0

FAMILY_SHARES = {BLIND: 0.25, "val": 0.15, "test": 0.1, "train": 0.5}
STUDIED_FAMILIES = {
    *("convnext", "efficientnet", "mobilenet", "pvt", "regnet", "resnet", "swin", "vit"),
    *("bert", "gpt2", "llama", "t5", "whisper"),
}
"""A model's confusions on these were looked at before the split was fixed, so they can only train."""

HELD_OUT_SHARE = 0.15
"""Of each stratum's problems, for val and again for test."""
SLACK = 0.25
"""How far from that share, in proportion, a stratum may drift before a problem is moved."""
IID_SHARE = 0.3
LONG_QUANTILE = 0.95

Splits = dict[str, list[TraceSummary]]


def make_splits(summaries: Iterable[TraceSummary]) -> Splits:
    """The partition, the views, `networks` and `blind`. The order of the traces makes no difference."""
    ordered = sorted(summaries, key=lambda summary: summary.name)
    main = [summary for summary in ordered if not apart_in(summary.motif, summary.problem)]
    homes = _partition([summary for summary in main if summary.motif != ARCHITECTURES])

    def home(summary: TraceSummary) -> str:
        return home_of_family(summary.problem) if summary.motif == ARCHITECTURES else homes[summary.problem]

    return {
        **{split: [summary for summary in main if home(summary) == split] for split in PARTITION},
        "iid": _sample(main),
        "param_ood": _variants(main),
        "composed": [summary for summary in main if max(len(summary.l1_labels), len(summary.l2_labels)) > 1],
        "length_ood": _longest(main),
        **{split: [o for o in ordered if apart_in(o.motif, o.problem) == split] for split in APART},
    }


def apart_in(motif: str, problem: str) -> str | None:
    """Which of `APART` a trace is in, if any."""
    if motif == NETWORKS:
        return NETWORKS
    return BLIND if motif == ARCHITECTURES and home_of_family(problem) == BLIND else None


def home_of_family(family: str) -> str:
    """By its name alone, so nothing that is learnt later can move it."""
    draw = 1.0 if family in STUDIED_FAMILIES else _draw(family)
    limits = zip(FAMILY_SHARES, accumulate(FAMILY_SHARES.values()), strict=True)
    return next((split for split, limit in limits if draw < limit), "train")


def share_seen(held_out: Iterable[Collection[Hashable]], train: Iterable[Collection[Hashable]]) -> float | None:
    """Of the distinct kernels in some traces, the share that the traces of `train` have too."""
    kernels: set[Hashable] = set().union(*held_out)
    return len(kernels & set().union(*train)) / len(kernels) if kernels else None


def _draw(text: str) -> float:
    """A number from 0 to 1 that depends on nothing else in the corpus."""
    return int.from_bytes(hashlib.sha256(f"{SEED}:{text}".encode(errors="replace")).digest()[:6]) / 2**48


def _partition(summaries: Sequence[TraceSummary]) -> dict[str, str]:
    """A problem's own draw places it, so it stays put as the corpus grows, unless its stratum needs it elsewhere."""
    bins = defaultdict(list)
    classes = defaultdict[str, set[str]](set)
    for summary in summaries:
        bins[summary.problem].append(summary.l1_bins)
        classes[summary.problem].update(summary.traits)
    problems = sorted(bins, key=_draw)
    strata = defaultdict(list)
    for problem in problems:
        strata[int(np.sum(bins[problem], axis=0).argmax()) if classes[problem] else -1].append(problem)

    homes = dict.fromkeys(problems, "train")
    for stratum in strata.values():
        draws = [_draw(problem) for problem in stratum]
        val = _held_out(sum(draw < HELD_OUT_SHARE for draw in draws), len(stratum))
        test = _held_out(sum(draw >= 1 - HELD_OUT_SHARE for draw in draws), len(stratum))
        homes |= dict.fromkeys(stratum[:val], "val") | dict.fromkeys(stratum[len(stratum) - test :], "test")
    _cover(homes, classes)
    return homes


def _held_out(drawn: int, problems: int) -> int:
    if problems < len(PARTITION):
        return 0
    fewest, most = (max(1, round(problems * HELD_OUT_SHARE * (1 + side * SLACK))) for side in (-1, 1))
    return min(max(drawn, fewest), most)


def _cover(homes: dict[str, str], classes: dict[str, set[str]]) -> None:
    """Strata go by the dominant class, which may leave a split without a class that seldom dominates, or overlap."""
    for name in TRAITS:
        having = [problem for problem in homes if name in classes[problem]]
        if len(having) < len(PARTITION):
            continue
        for split in PARTITION:
            counts = Counter((home, other) for problem, home in homes.items() for other in classes[problem])
            spare = [p for p in having if all(counts[homes[p], other] > 1 for other in classes[p])]
            if spare and not counts[split, name]:
                homes[spare[-1 if split == "test" else 0]] = split


def _sample(summaries: Sequence[TraceSummary]) -> list[TraceSummary]:
    firsts = {summary.dominant_l1: summary for summary in sorted(summaries, key=lambda o: -_draw(o.name))}
    return [o for o in summaries if _draw(o.name) < IID_SHARE or firsts[o.dominant_l1] is o]


def _variants(summaries: Sequence[TraceSummary]) -> list[TraceSummary]:
    """A problem's baseline is its first trace by name. Another seed or window is not another geometry."""

    def geometry(summary: TraceSummary) -> dict[str, object]:
        return {name: value for name, value in summary.parameters.items() if name not in ("seed", "window")}

    baselines = {summary.problem: geometry(summary) for summary in reversed(summaries)}
    return [summary for summary in summaries if geometry(summary) != baselines[summary.problem]]


def _longest(summaries: Sequence[TraceSummary]) -> list[TraceSummary]:
    median, long = np.quantile([summary.segments for summary in summaries] or [0], [0.5, LONG_QUANTILE])
    return [summary for summary in summaries if summary.segments >= long and summary.segments > median]
