"""Times KernelSight's interpreter and Triton's own on three kernels: `python benchmarks/interpreter.py`."""

import os
import subprocess
import sys
import time

import torch
import triton
import triton.language as tl

from kernelsight.toolchain import interpreter

SIZE = 256


@triton.jit
def matmul(a, b, out, N: tl.constexpr, BLOCK: tl.constexpr):
    rows = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)[:, None]
    columns = tl.program_id(1) * BLOCK + tl.arange(0, BLOCK)[None, :]
    total = tl.zeros((BLOCK, BLOCK), tl.float32)
    for start in range(0, N, 32):
        inner = start + tl.arange(0, 32)
        left = tl.load(a + rows * N + inner[None, :], mask=inner[None, :] < N, other=0.0)
        right = tl.load(b + inner[:, None] * N + columns, mask=inner[:, None] < N, other=0.0)
        total = tl.dot(left, right, total, input_precision="ieee")
    tl.store(out + rows * N + columns, total)


@triton.jit
def softmax(a, out, N: tl.constexpr):
    row = tl.program_id(0) * N + tl.arange(0, N)
    x = tl.load(a + row)
    powers = tl.exp(x - tl.max(x, 0))
    tl.store(out + row, powers / tl.sum(powers, 0))


@triton.jit
def larger(a, b):
    return tl.maximum(a, b)


@triton.jit
def running_maximum(a, out, N: tl.constexpr):
    row = tl.program_id(0) * N + tl.arange(0, N)
    tl.store(out + row, tl.associative_scan(tl.load(a + row), 0, larger))


def measure(name):
    a, b, out = torch.randn(3, SIZE, SIZE).unbind()
    cases = {
        "matmul, a loop step": (lambda: matmul[(4, 4)](a, b, out, SIZE, 64), 16 * SIZE // 32, a @ b),
        "softmax, a row": (lambda: softmax[(64,)](a, out, SIZE), 64, a[:64].softmax(1)),
        "scan, a row": (lambda: running_maximum[(8,)](a, out, SIZE), 8, a[:8].cummax(1).values),
    }
    for label, (launch, units, expected) in cases.items():
        seconds = []
        for _ in range(4):
            start = time.process_time()
            launch()
            seconds.append(time.process_time() - start)
        torch.testing.assert_close(out[: len(expected)], expected, rtol=1e-4, atol=1e-4)
        print(f"{name:12} {label:20} {min(seconds) / units * 1e3:7.2f} ms   first launch {seconds[0] * 1e3:5.0f} ms")


if __name__ == "__main__":
    if len(sys.argv) == 1:
        for name, theirs in ("Triton", "1"), ("KernelSight", "0"):
            environment = os.environ | {"TRITON_INTERPRET": theirs, "OMP_NUM_THREADS": "1"}
            subprocess.run([sys.executable, __file__, name], env=environment, check=True)
    else:
        if sys.argv[1] == "KernelSight":
            interpreter.install()
        measure(sys.argv[1])
