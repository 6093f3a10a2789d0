"""The figures for a data card. Those about classes leave the networks out, as training does."""

from collections import Counter
from collections.abc import Sequence
from typing import Any

import numpy as np

from kernelsight.capture.rows import Array
from kernelsight.core.progress import Progress, silent
from kernelsight.core.taxonomy import L1, L2
from kernelsight.corpus.checks.invariants import ROWS
from kernelsight.corpus.checks.targets import mixed_share
from kernelsight.corpus.splits import apart_in, make_splits, share_seen
from kernelsight.corpus.store import Corpus
from kernelsight.corpus.summary import NETWORKS, TraceSummary, each_trace
from kernelsight.corpus.trace import BINS


def statistics(corpus: Corpus, progress: Progress = silent) -> dict[str, Any]:
    summaries, shapes = [], {}
    sampled: Counter[str] = Counter()
    deep = 0
    for trace in each_trace(corpus, "Reading traces", progress):
        summaries.append(TraceSummary.of_trace(trace))
        shapes[trace.name] = {(facts.kernel.name, facts.kernel.grid, facts.kernel.block) for facts in trace.kernels}
        sampled.update({name: int(np.isfinite(values).sum()) for name, values in trace.live.items()})
        deep += int(np.array([bool(facts.channels) for facts in trace.kernels])[trace.launches.kernel].sum())
    splits, whole = make_splits(summaries), _totals(summaries)
    main = [summary for summary in summaries if not apart_in(summary.motif, summary.problem)]
    sizes = [path.stat().st_size for path in corpus.shards]
    return {
        **whole,
        "shards": len(sizes),
        "bytes": sum(sizes),
        "largest_shard_bytes": max(sizes),
        "gpus": dict(Counter(record.device.name or "unknown" for record in corpus.records)),
        "failures": [{"job": job, "reason": reason} for job, reason in corpus.failures],
        "deep_launch_share": deep / max(whole["launches"], 1),
        "live_bin_shares": {name: bins / (BINS * len(summaries)) for name, bins in sampled.items()},
        "active_row_traces": {name: sum(bool(o.active_rows[row]) for o in summaries) for row, name in enumerate(ROWS)},
        "motifs": {
            motif: _totals([summary for summary in summaries if summary.motif == motif])
            for motif in sorted({summary.motif for summary in summaries})
        },
        "splits": {split: _totals(members) for split, members in splits.items()},
        "l1": _classes(L1, [o.l1_bins for o in main], [o.l1_labels for o in main]),
        "l2": _classes(L2, [o.l2_bins for o in main], [o.l2_labels for o in main]),
        "kernels_in_train": {
            split: {
                "by_name": share_seen(*([o.kernel_names for o in splits[s]] for s in (split, "train"))),
                "by_name_and_shape": share_seen(*([shapes[o.name] for o in splits[s]] for s in (split, "train"))),
            }
            for split in ("val", "test", NETWORKS)
        },
    }


def _totals(summaries: Sequence[TraceSummary]) -> dict[str, Any]:
    widths = [summary.bin_ns for summary in summaries]
    return {
        "traces": len(summaries),
        "problems": len({summary.problem for summary in summaries}),
        "launches": sum(summary.launches for summary in summaries),
        "segments": sum(summary.segments for summary in summaries),
        "labelled_share": sum(int(summary.l1_bins.sum()) for summary in summaries) / max(BINS * len(summaries), 1),
        "mixed_share": mixed_share(summaries),
        "overlapping_traces": sum(summary.overlaps for summary in summaries),
        "l1_classes": len({name for summary in summaries for name in summary.l1_labels}),
        "l2_classes": len({name for summary in summaries for name in summary.l2_labels}),
        "bin_ns": {"min": min(widths), "median": float(np.median(widths)), "max": max(widths)} if widths else None,
    }


def _classes(names: Sequence[str], bins: Sequence[Array], held: Sequence[Sequence[str]]) -> dict[str, Any]:
    totals = sum(bins, np.zeros(len(names), np.int64)).tolist()
    traces = Counter(name for classes in held for name in classes)
    return {
        name: {"traces": traces[name], "bins": count, "share": count / max(sum(totals), 1)}
        for name, count in zip(names, totals, strict=True)
    }
