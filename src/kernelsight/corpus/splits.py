"""Deals problems, never single traces, to train, val and test; and picks the views that cut across those."""

import hashlib
from collections import Counter, defaultdict
from collections.abc import Collection, Hashable, Iterable, Sequence

import numpy as np

from kernelsight.corpus.outline import NETWORKS, TRAITS, Outline

PARTITION = ("train", "val", "test")
VIEWS = ("iid", "param_ood", "composed", "length_ood")
SEED = 0

HELD_OUT_SHARE = 0.15
"""Of each stratum's problems, for val and again for test."""
SLACK = 0.25
"""How far from that share, in proportion, a stratum may drift before a problem is moved."""
IID_SHARE = 0.3
LONG_QUANTILE = 0.95

Splits = dict[str, list[Outline]]


def make_splits(outlines: Iterable[Outline]) -> Splits:
    """The partition, the views and `networks`. The order of the traces makes no difference."""
    ordered = sorted(outlines, key=lambda outline: outline.name)
    main = [outline for outline in ordered if outline.motif != NETWORKS]
    homes = _deal(main)
    return {
        **{split: [outline for outline in main if homes[outline.problem] == split] for split in PARTITION},
        "iid": _sample(main),
        "param_ood": _variants(main),
        "composed": [outline for outline in main if max(len(outline.l1_labels), len(outline.l2_labels)) > 1],
        "length_ood": _longest(main),
        NETWORKS: [outline for outline in ordered if outline.motif == NETWORKS],
    }


def share_seen(held_out: Iterable[Collection[Hashable]], train: Iterable[Collection[Hashable]]) -> float | None:
    """Of the distinct kernels in some traces, the share that the traces of `train` have too."""
    kernels: set[Hashable] = set().union(*held_out)
    return len(kernels & set().union(*train)) / len(kernels) if kernels else None


def _draw(text: str) -> float:
    """A number from 0 to 1 that depends on nothing else in the corpus."""
    return int.from_bytes(hashlib.sha256(f"{SEED}:{text}".encode(errors="replace")).digest()[:6]) / 2**48


def _deal(outlines: Sequence[Outline]) -> dict[str, str]:
    """A problem's own draw places it, so it stays put as the corpus grows, unless its stratum needs it elsewhere."""
    bins = defaultdict(list)
    classes = defaultdict[str, set[str]](set)
    for outline in outlines:
        bins[outline.problem].append(outline.l1_bins)
        classes[outline.problem].update(outline.traits)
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
        for split in PARTITION if len(having) >= len(PARTITION) else ():
            counts = Counter((home, other) for problem, home in homes.items() for other in classes[problem])
            spare = [p for p in having if all(counts[homes[p], other] > 1 for other in classes[p])]
            if spare and not counts[split, name]:
                homes[spare[-1 if split == "test" else 0]] = split


def _sample(outlines: Sequence[Outline]) -> list[Outline]:
    firsts = {outline.dominant_l1: outline for outline in sorted(outlines, key=lambda o: -_draw(o.name))}
    return [o for o in outlines if _draw(o.name) < IID_SHARE or firsts[o.dominant_l1] is o]


def _variants(outlines: Sequence[Outline]) -> list[Outline]:
    """A problem's baseline is its first trace by name. Another seed or window is not another geometry."""

    def geometry(outline: Outline) -> dict[str, object]:
        return {name: value for name, value in outline.parameters.items() if name not in ("seed", "window")}

    baselines = {outline.problem: geometry(outline) for outline in reversed(outlines)}
    return [outline for outline in outlines if geometry(outline) != baselines[outline.problem]]


def _longest(outlines: Sequence[Outline]) -> list[Outline]:
    median, long = np.quantile([outline.segments for outline in outlines] or [0], [0.5, LONG_QUANTILE])
    return [outline for outline in outlines if outline.segments >= long and outline.segments > median]
