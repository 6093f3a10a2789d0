"""Boils a shard's raw deep results down to facts. Thousands of kernels are read, so several processes share them."""

import math
import multiprocessing
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from concurrent.futures import ProcessPoolExecutor
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from kernelsight.analysis.inside.profile import Profile, aligned, function_in
from kernelsight.core.chips import Device, Kernel
from kernelsight.core.errors import KernelSightError
from kernelsight.core.progress import Progress
from kernelsight.corpus.facts import facts_of
from kernelsight.corpus.trace import KernelFacts
from kernelsight.deep.store import instruction_counts
from kernelsight.record.passes import cells
from kernelsight.sass import cubin
from kernelsight.sass.listing import Function
from kernelsight.toolchain.disassembler import disassemble


class Results(NamedTuple):
    """What the passes wrote of one kernel. Either may be empty."""

    replay: str
    counts: str


def digested(
    results: Mapping[Kernel, Results], device: Device, cubins: Path, processes: int, progress: Progress
) -> Iterator[KernelFacts]:
    by_code = defaultdict[tuple[str, str], dict[Kernel, Results]](dict)
    for kernel, result in results.items():
        by_code[result.counts.partition("\t")[0], kernel.symbol or ""][kernel] = result
    with ProcessPoolExecutor(processes, multiprocessing.get_context("spawn")) as pool:
        tasks = [
            pool.submit(_facts, cubins / f"{home}.cubin", symbol, shapes, device)
            for (home, symbol), shapes in by_code.items()
        ]
        try:
            for done, task in enumerate(tasks):
                progress("Disassembling", done / len(tasks))
                yield from task.result()
        finally:
            pool.shutdown(cancel_futures=True)


def _facts(home: Path, symbol: str, shapes: Mapping[Kernel, Results], device: Device) -> Sequence[KernelFacts]:
    function: Function | None = None
    with suppress(OSError, KernelSightError):
        code = cubin.trimmed(home.read_bytes(), [symbol])
        function = function_in(disassemble(code, [symbol]), code, symbol)
    facts = []
    for kernel, result in shapes.items():
        metrics = {name: float(value) for name, value in cells(result.replay) if math.isfinite(float(value))}
        counts = aligned(function, instruction_counts(cells(result.counts))) if function else {}
        facts.append(facts_of(Profile(kernel, device, function, metrics, counts)))
    return facts
