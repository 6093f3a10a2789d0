"""A small corpus that is MADE UP, for tests. No number in it was measured.

Each L1 class has its own levels of the counters, under some noise, so a model can learn it.
"""

from functools import cache

import numpy as np

from kernelsight.capture.rows import Rows
from kernelsight.core.channels import CHANNEL_NAMES
from kernelsight.core.chips import Device, Kernel
from kernelsight.core.rows import CHANNELS
from kernelsight.core.taxonomy import L1, L2, L2_PARENT
from kernelsight.corpus.sass_matrix import RAW_COLUMNS
from kernelsight.corpus.store import write_shard
from kernelsight.corpus.trace import BINS, KernelFacts, Trace

DEVICE = Device("Made-up GPU", 132, (9, 0), 3 * 10**12)
BIN_NS = 10_000
LEVELS = np.random.default_rng(0).uniform(5, 90, (len(L1), len(CHANNEL_NAMES)))
COMMON = tuple(next(l2 for l2 in L2 if L2_PARENT[l2] == l1) for l1 in L1)
"""One L2 class of each L1 class."""


def ids(l2):
    return L1.index(L2_PARENT[l2]), L2.index(l2)


@cache
def made_up_facts(l2, size=1):
    random, at = np.random.default_rng(ids(l2)), np.arange(40)
    shares = random.dirichlet(np.ones(16), 2).astype(np.float32)
    mix = iter(random.dirichlet(np.ones(7)))
    runs = np.repeat(random.integers(1, 1000, 4), 10) * size
    counts = {name: runs * factor for name, factor in zip(RAW_COLUMNS, (1, 32, 30, 1, 0, 8, 4), strict=True)}
    return KernelFacts(
        Kernel(f"made_up_{l2}", (size, 1, 1), (128, 1, 1), 32, 0),
        {row.name: next(mix) if row.classes else random.uniform(0, row.divisor) for row in CHANNELS},
        frozenset({"tma"} if L2_PARENT[l2] == "matmul" else ()),
        shares.ravel(),
        Rows(offset=at * 16, line=at // 4 + 1, file=np.zeros(40, np.int32), **counts),
        ("made_up.cu",),
        L2.index(l2),
    )


def table(names, rows):
    return Rows(**dict(zip(names.split(), np.array(rows, np.int64).reshape(-1, 5).T.copy(), strict=True)))


def made_up_trace(name, classes, *, motif="chains", problem=None, size=1, seed=0, repeats=2, marked=False):
    """Launches these L2 classes in turn, with idle time after each. `marked` puts overlapping regions in the first."""
    random = np.random.default_rng([seed, size, *map(L2.index, classes)])
    order = list(classes) * repeats
    bounds = np.r_[0, np.cumsum(random.uniform(1, 3, len(order)))]
    bounds = (bounds / bounds[-1] * BINS * BIN_NS).astype(np.int64)
    starts, durations = bounds[:-1], np.diff(bounds) * 9 // 10
    distinct = list(dict.fromkeys(classes))
    launches = [(*times, distinct.index(l2), *ids(l2)) for *times, l2 in zip(starts, durations, order, strict=True)]
    edges = np.arange(BINS + 1) * BIN_NS
    levels = np.zeros((BINS, len(CHANNEL_NAMES)))
    for start, duration, _, l1, _ in launches:
        inside = (edges[1:] > start) & (edges[:-1] < start + duration)
        levels[inside] = LEVELS[l1] + random.normal(0, 2, levels[inside].shape)
    marks = [(0, durations[0], 0, *ids("matmul_gemm")), (0, durations[0] // 2, 1, *ids("memory_movement_copy"))]
    return Trace(
        name,
        motif,
        problem or "+".join(classes),
        {"size": size, "seed": seed},
        DEVICE,
        edges,
        dict(zip(CHANNEL_NAMES, levels.clip(0, 100).T.astype(np.float32), strict=True)),
        tuple(made_up_facts(l2, size) for l2 in distinct),
        table("start duration kernel l1 l2", launches),
        table("start duration sm l1 l2", marks if marked else []),
    )


def made_up_traces(chains=16):
    """Each chain at two sizes, a single operator, a kernel with markers, and two networks."""
    random = np.random.default_rng(1)
    traces = []
    for number in range(chains):
        classes = [COMMON[at] for at in random.choice(len(COMMON), random.integers(3, 7), replace=False)]
        traces += [made_up_trace(f"chain{number:03d}-{size}", classes, size=size) for size in (1, 2)]
    return [
        *traces,
        made_up_trace("wgmma", ["matmul_gemm"], motif="wgmma"),
        made_up_trace("marked", ["matmul_gemm"], motif="marked", problem="marked", seed=1, marked=True),
        *(made_up_trace(f"net{n}", COMMON[n::2], motif="networks", problem=f"net{n}", repeats=4) for n in range(2)),
    ]


def write_made_up_corpus(folder, chains=16):
    traces = made_up_traces(chains)
    folder.mkdir(parents=True, exist_ok=True)
    write_shard(folder / "made-up-0.shard", traces[::2])
    write_shard(folder / "made-up-1.shard", traces[1::2], [("made-up-job", "It was made to fail.")])
    return folder
