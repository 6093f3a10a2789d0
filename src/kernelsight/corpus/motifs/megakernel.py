"""Four phases in one launch, in every order. Device markers label them."""

import random
from collections.abc import Iterator
from itertools import permutations

from kernelsight.corpus.job import Job, JobContext
from kernelsight.corpus.motifs.launching import (
    BYTES_PER_S,
    HALVES,
    Launches,
    Tensors,
    dtype_number,
    integers,
    repeats,
)
from kernelsight.corpus.motifs.libraries import SOURCES, Library
from kernelsight.corpus.motifs.micro import WGMMA_FLOPS

LIBRARY = Library(SOURCES / "megakernel.cu")
PHASES = ("add", "gather", "sum", "gemm")

_SIZES_FOR_EACH_ORDER = 3
_MILLION = 1 << 20
_LOPSIDED_ROWS, _LOPSIDED_WIDTH = (1, 1, 4, 32), 8 * _MILLION
"""One more job of each order sums a few long rows. A block takes a row, so the other SMs wait."""


def jobs(context: JobContext) -> Iterator[Job]:
    for order in map("_".join, permutations(PHASES)):
        for variant in range(_SIZES_FOR_EACH_ORDER + 1):
            yield _job(order, variant)


def build(context: JobContext) -> None:
    LIBRARY.build(context.builds)


def prepare(job: Job, context: JobContext) -> Launches:
    make = Tensors(job, context)
    rounds, count, m, n, k = integers(job, "rounds", "count", "m", "n", "k")
    gather, terms = integers(job, "gather_rows", "gather_width"), integers(job, "sum_rows", "sum_width")
    phases = (
        ({"left": make.random(count), "right": make.random(count), "added": make.zeros(count)}, [count]),
        (
            {"table": make.random(*gather), "index": make.index(gather[0], gather[0]), "gathered": make.zeros(*gather)},
            gather,
        ),
        ({"terms": make.random(*terms), "sums": make.zeros(terms[0], dtype="float32")}, terms),
        ({"a": make.random(m, k), "b": make.random(n, k), "product": make.zeros(m, n, dtype="float32")}, [m, n, k]),
    )
    order = sum(PHASES.index(phase) << 2 * turn for turn, phase in enumerate(str(job.parameters["order"]).split("_")))
    operands = [operand for tensors, sizes in phases for operand in (*tensors.values(), *sizes)]
    arrivals = make.zeros(1, dtype="int64")
    launch = LIBRARY.entry(context.builds, "megakernel", dtype_number(job), order, rounds, arrivals, *operands)
    return Launches(launch, {name: tensor for tensors, _ in phases for name, tensor in tensors.items()}, label=None)


def _job(order: str, variant: int) -> Job:
    """Sizes are drawn for each job, so that a phase's place in time does not give it away."""
    draws = random.Random(f"{order} {variant}")

    def pick(*choices: int) -> int:
        # Only `random()` is promised to give the same numbers in every Python.
        return choices[int(draws.random() * len(choices))]

    count, gathered, summed = (pick(32, 64, 96, 128, 192, 256) * _MILLION for _ in range(3))
    gather_width, sum_width, side, k = pick(32, 128, 512), pick(8192, 32768), pick(2048, 4096), pick(2048, 4096, 8192)
    if is_lopsided := variant == _SIZES_FOR_EACH_ORDER:
        summed, sum_width = pick(*_LOPSIDED_ROWS) * _LOPSIDED_WIDTH, _LOPSIDED_WIDTH
    seconds = 2 * (3 * count + 2 * gathered + summed) / BYTES_PER_S + 2 * 4096 * side * k / WGMMA_FLOPS
    parameters: dict[str, str | int] = {
        "order": order,
        "dtype": HALVES[pick(0, 1)],
        "rounds": 1 if is_lopsided else repeats(seconds),
        "count": count,
        "gather_rows": gathered // gather_width,
        "gather_width": gather_width,
        "sum_rows": summed // sum_width,
        "sum_width": sum_width,
        "m": 4096,
        "n": side,
        "k": k,
    }
    return Job(f"megakernel-{order}-{variant}", "megakernel", "megakernel", f"megakernel_{order}", parameters)
