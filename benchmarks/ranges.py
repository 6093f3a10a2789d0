"""Attribution stays near linear in the number of ranges, however they lie.

python benchmarks/ranges.py
"""

import time

import numpy as np

import kernelsight
from kernelsight.capture.builder import CaptureBuilder
from kernelsight.capture.manifest import Manifest
from kernelsight.core.chips import Kernel

# The length of each range, in launches. One begins before every launch.
LAYOUTS = {
    "one for each launch": lambda order: np.ones_like(order),
    "a tenth cross their neighbours": lambda order: np.where(order % 10, 1, 25),
    "all cross, 50 deep": lambda order: np.full_like(order, 50),
    "none ever closes": lambda order: len(order) - order,
}


def seconds(count: int, lengths) -> float:
    builder, order = CaptureBuilder(Manifest("nsys", "ranges")), np.arange(count)
    process, starts = builder.process(0, 1), order * 10_000
    thread, kernel, call = (
        builder.thread(process, 1),
        builder.kernels.id(Kernel("k")),
        builder.names.id("cuLaunchKernel"),
    )
    where = {"device": builder.device(0), "stream": 0, "process": process, "correlation": order}
    builder.add("launches", start=starts + 5000, duration=2000, kernel=kernel, **where)
    builder.add("calls", start=starts + 1000, duration=2000, name=call, thread=thread, correlation=order)
    names = builder.names.ids(f"range{n}" for n in range(1000))[order % 1000]
    builder.add("ranges", start=starts, duration=lengths(order) * 10_000 - 1, name=names, thread=thread, kind=0)
    began = time.perf_counter()
    kernelsight.summarize(builder.build("ranges"))
    return time.perf_counter() - began


for layout, lengths in LAYOUTS.items():
    small, large = (seconds(count, lengths) for count in (100_000, 1_000_000))
    print(f"{layout:32}100,000 in {small:5.2f} s, a million in {large:5.2f} s: {large / small:4.1f} times")
