"""What tracing costs a training step, free of the drift between processes that overhead.py has.

kernelsight record --range traced -- python benchmarks/paired.py

One process goes in and out of the window, and each traced stretch is compared with the untraced ones around it.
"""

import statistics
from contextlib import nullcontext

import torch

from workloads import resnet, timed, transformer

PAIRS, STEPS = 10, 10
SETTLING = 6
"""Steps that are not timed. A GPU at its power limit runs faster for a while after any pause."""


def main() -> None:
    print(torch.cuda.get_device_name())
    for make in (transformer, resnet):
        step, seconds = make(), []
        timed(step, 10)
        for index in range(2 * PAIRS + 1):
            with torch.cuda.nvtx.range("traced") if index % 2 else nullcontext():
                timed(step, SETTLING)
                seconds.append(timed(step, STEPS))
        ratios = [2 * seconds[at] / (seconds[at - 1] + seconds[at + 1]) - 1 for at in range(1, len(seconds), 2)]
        error = statistics.stdev(ratios) / len(ratios) ** 0.5
        bare = 1e3 * statistics.mean(seconds[::2])
        print(f"{make.__name__}: {bare:.2f} ms, {statistics.mean(ratios):+.2%} traced (standard error {error:.2%})")
        print("  ms, bare and traced in turn:", *(f"{1e3 * each:.2f}" for each in seconds))


if __name__ == "__main__":
    main()
