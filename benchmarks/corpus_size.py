"""What a trace and a kernel cost in a shard, to estimate a corpus's size before collecting it.

python benchmarks/corpus_size.py

The traces are windows of the demo's real capture. It has no deep data, so the kernels' figures are MADE UP: random
metrics, and 1,000 instructions in blocks of 15 on average, with random counts and lines.
"""

import tempfile
import zipfile
from dataclasses import replace
from pathlib import Path

import numpy as np

import kernelsight
from kernelsight.capture.rows import Rows
from kernelsight.core.channels import CHANNEL_NAMES
from kernelsight.core.chips import Kernel
from kernelsight.core.rows import NAMES
from kernelsight.corpus.sass_matrix import RAW_COLUMNS
from kernelsight.corpus.store import write_shard
from kernelsight.corpus.trace import BINS, KernelFacts
from kernelsight.corpus.windows import traces_of

INSTRUCTIONS, BLOCK, BINARIES = 1000, 15, 100


def part_sizes(traces):
    with tempfile.TemporaryDirectory() as folder:
        write_shard(Path(folder, "a.shard"), traces)
        with zipfile.ZipFile(Path(folder, "a.shard")) as archive:
            return {info.filename: info.file_size for info in archive.infolist()}


def made_up_kernel(binary, shape):
    code, run = np.random.default_rng(binary), np.random.default_rng([binary, shape + 1])
    block = np.cumsum(code.random(INSTRUCTIONS) < 1 / BLOCK)
    loads, stores = code.random(INSTRUCTIONS) < 0.03, code.random(INSTRUCTIONS) < 0.01
    executed = (run.integers(1, 1 << 20, block[-1] + 1) * (code.random(block[-1] + 1) < 0.5))[block]
    working = executed * np.where(code.random(INSTRUCTIONS) < 0.1, code.integers(0, 32, INSTRUCTIONS), 32)
    sectors = executed * (loads | stores)
    counts = executed, executed * 32, working, executed * loads, executed * stores, sectors * 8, sectors * 4
    line = code.integers(1, 400, INSTRUCTIONS)[np.cumsum(code.random(INSTRUCTIONS) < 0.3) % INSTRUCTIONS]
    places = {"offset": np.arange(INSTRUCTIONS) * 16, "line": line, "file": np.zeros(INSTRUCTIONS, np.int32)}
    return KernelFacts(
        Kernel(f"kernel_{binary}", (int(run.integers(1, 9999)), 1, 1), (128, 1, 1)),
        dict(zip(NAMES, run.uniform(0, 100, len(NAMES)), strict=True)),
        fingerprint=(run.random(32) * (code.random(32) < 0.5)).astype(np.float32),
        instructions=Rows(**places, **dict(zip(RAW_COLUMNS, counts, strict=True))),
        files=("kernel.cu",),
    )


def main():
    capture = kernelsight.load(Path(kernelsight.__file__).parent / "demo" / "resnet.ksight")
    for bin_ns in (4_000, 10_000, 20_000):
        traces = list(traces_of(capture, name="r", motif="m", problem="p", parameters={}, bin_ns=bin_ns))
        # The demo was sampled in bursts, and often idle. Both compress to nothing, so only busy bins count.
        live = np.concatenate([np.array(list(trace.live.values())) for trace in traces if trace.live], axis=1)
        busy = live[:, live[0] > 0]
        full = [busy[:, at : at + BINS] for at in range(0, busy.shape[1] - BINS + 1, BINS)]
        packed = [replace(traces[n], live=dict(zip(CHANNEL_NAMES, rows, strict=False))) for n, rows in enumerate(full)]
        channel = part_sizes(packed)["live.xz"] / len(full) / len(busy)
        print(f"{bin_ns // 1000} us bins, {busy.shape[1]:,} busy ones: {channel:.0f} B for a channel of a trace")
    launches = sum(size for name, size in part_sizes(traces).items() if name.startswith("launches/"))
    print(f"A launch: {launches / sum(len(trace.launches) for trace in traces):.1f} B")
    bare = replace(traces[0], kernels=(), launches=traces[0].launches[:0])
    kernels = (tuple(made_up_kernel(b, shape) for shape in range(n) for b in range(BINARIES)) for n in (0, 1, 5))
    none, one, five = (sum(part_sizes([replace(bare, kernels=each)]).values()) for each in kernels)
    print(f"A kernel: {(one - none) / BINARIES:.0f} B, and {(five - one) / 4 / BINARIES:.0f} B for each further shape")


if __name__ == "__main__":
    main()
