from dataclasses import replace

import numpy as np
import pytest

from kernelsight.core.taxonomy import L1, L2, L2_PARENT
from kernelsight.corpus.checks.targets import missed_targets, oversized, split_faults, thin_splits
from kernelsight.corpus.motifs.architectures import catalogue
from kernelsight.corpus.splits import PARTITION, STUDIED_FAMILIES, VIEWS, make_splits, share_seen
from kernelsight.corpus.summary import TraceSummary


def summary(name, problem, classes, size=0, motif="chains", segments=2):
    l1 = [L1.index(L2_PARENT[l2]) for l2 in classes]
    weights = [3] + [1] * (len(classes) - 1)
    bins = np.bincount(l1, weights, len(L1)), np.bincount([L2.index(l2) for l2 in classes], weights, len(L2))
    labels = tuple(L1[at] for at in set(l1)), tuple(classes)
    rest = segments, True, 20_000, 1, frozenset(classes), np.ones(24, bool), name.encode()
    return TraceSummary(name, motif, problem, {"size": size}, *bins, *labels, *rest)


def made_up_outlines(problems):
    random = np.random.default_rng(0)
    main = []
    for number in range(problems):
        classes = [L2[at] for at in random.choice(len(L2), 1 + number % 3, replace=False)]
        main += [summary(f"p{number}-{n}", f"p{number}", classes, n, segments=1 + number % 50) for n in range(4)]
    return main + [summary(f"net{n}", f"net{n}", L2[:9], motif="networks") for n in range(6)]


FULL = made_up_outlines(500)
SPLITS = make_splits(FULL)


def homes(summaries):
    return {
        o.problem: split for split, members in make_splits(summaries).items() if split in PARTITION for o in members
    }


def test_a_full_corpus_meets_every_rule():
    assert [
        *split_faults(SPLITS, FULL),
        *thin_splits(SPLITS),
        *missed_targets(FULL),
        *oversized({"a": 8_000_000}),
    ] == []
    assert [len(SPLITS[split]) / 2000 for split in PARTITION] == pytest.approx([0.7, 0.15, 0.15], abs=0.04)
    assert all({o.dominant_l1 for o in SPLITS[split]} == set(L1) for split in PARTITION)


def test_order_does_not_matter_and_growth_moves_few_problems():
    before, after = homes(FULL), homes(made_up_outlines(600))
    assert homes(FULL[::-1]) == before
    assert sum(after[problem] != home for problem, home in before.items()) < 0.05 * len(before)


def test_a_class_that_never_dominates_still_reaches_every_split():
    summaries = [summary(f"p{n}", f"p{n}", ["matmul_gemm", "other_misc"][: 1 + (n < 3)]) for n in range(40)]
    assert {homes(summaries)[f"p{n}"] for n in range(3)} == set(PARTITION)


def test_overlap_reaches_every_split_and_its_lack_is_found():
    summaries = [replace(summary(f"p{n}", f"p{n}", ["matmul_gemm"]), overlaps=n < 3) for n in range(40)]
    assert {homes(summaries)[f"p{n}"] for n in range(3)} == set(PARTITION)
    splits = {"train": summaries[:10], "val": summaries[10:20], "test": summaries[20:]}
    assert list(thin_splits(splits)) == [("strata", "overlap is not in val or test")]


def test_the_views():
    main = FULL[:2000]
    assert set(SPLITS["param_ood"]) == {o for o in main if o.parameters["size"] > 0}
    assert set(SPLITS["composed"]) == {o for o in main if len(o.l2_labels) > 1}
    assert set(SPLITS["length_ood"]) == {o for o in main if o.segments >= 48}
    assert 500 < len(SPLITS["iid"]) < 700 and {o.dominant_l1 for o in SPLITS["iid"]} == set(L1)
    assert SPLITS["networks"] == FULL[2000:]
    assert not any(make_splits([]).values())


def test_a_family_of_architectures_is_placed_by_its_name_alone():
    found = [summary(f"{name}-{n}", name, L2[:9], n, "architectures") for name in catalogue() for n in range(2)]
    splits = make_splits(FULL + found)
    blind = "alibi cait experts hrnet mobilevit shufflenet video_resnet vovnet wav2vec2 xcit"
    assert {o.problem for o in splits["blind"]} == set(blind.split())
    assert {o.problem for o in splits["train"]} >= STUDIED_FAMILIES
    assert not any(set(splits["blind"]) & set(splits[other]) for other in (*PARTITION, *VIEWS))
    assert all([o for o in splits[split] if o.motif != "architectures"] == SPLITS[split] for split in PARTITION)
    assert not list(split_faults(splits, FULL + found))


def test_the_share_of_kernels_seen_counts_each_once():
    assert share_seen([{"a", "b"}, {"a", "c", "d"}], [{"a"}, {"z"}]) == 0.25
    assert share_seen([], [{"a"}]) is None


@pytest.mark.parametrize(
    ("fault", "change"),
    [
        ("partition", lambda s: {"val": s["val"][1:]}),
        ("leaked-problem", lambda s: {"train": s["train"][1:], "test": [*s["test"], s["train"][0]]}),
        (
            "leaked-trace",
            lambda s: {"test": [replace(s["test"][0], tensor_hash=s["train"][0].tensor_hash), *s["test"][1:]]},
        ),
        ("leaked-network", lambda s: {VIEWS[0]: s["networks"]}),
    ],
)
def test_each_fault_of_a_split_is_found(fault, change):
    assert {name for name, _ in split_faults(SPLITS | change(SPLITS), FULL)} == {fault}


@pytest.mark.parametrize(
    ("fault", "change"),
    [
        ("too-few-traces", lambda o: None if o is FULL[0] else o),
        ("too-few-networks", lambda o: None if o is FULL[-1] else o),
        ("coarse-bins", lambda o: replace(o, bin_ns=20_001) if o is FULL[0] else o),
        ("coarse-bins", lambda o: replace(o, bin_ns=20_001) if o is FULL[-1] else o),
        ("too-few-mixed", lambda o: replace(o, l1_labels=o.l1_labels[:1])),
        ("missing-class", lambda o: replace(o, l2_labels=tuple(set(o.l2_labels) - {"loss_mse"}))),
        ("imbalance", lambda o: replace(o, l1_bins=o.l1_bins + 2 * (np.arange(12) == 0))),
        ("dead-channel", lambda o: replace(o, active_rows=np.arange(24) != 6)),
        ("no-overlap", lambda o: replace(o, overlaps=False)),
    ],
)
def test_each_missed_target_is_found(fault, change):
    assert {name for name, _ in missed_targets(list(filter(None, map(change, FULL))))} == {fault}


def test_a_split_that_lacks_a_class_is_found():
    val = [summary for summary in SPLITS["val"] if "loss" not in summary.l1_labels]
    assert list(thin_splits(SPLITS | {"val": val})) == [("strata", "loss is not in val")]


def test_the_size_targets():
    assert [name for name, _ in oversized({"a": 8_000_001})] == ["shard-size"]
    assert [name for name, _ in oversized(dict.fromkeys("abc", 7_500_000))] == ["corpus-size"]
