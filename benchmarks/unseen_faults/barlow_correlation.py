import torch
import triton
import triton.language as tl

SIZES = {"samples": 100, "features": 40}
SPLITS = 2


@triton.jit
def correlate(A, B, Parts, n, f, TILE: tl.constexpr, DEPTH: tl.constexpr):
    i = tl.program_id(0) * TILE + tl.arange(0, TILE)
    j = tl.program_id(1) * TILE + tl.arange(0, TILE)
    split = tl.program_id(2).to(tl.int64)
    acc = tl.zeros((TILE, TILE), tl.float32)
    for s0 in range(split * DEPTH, n, tl.num_programs(2) * DEPTH):
        s = s0 + tl.arange(0, DEPTH).to(tl.int64)
        a = tl.load(A + s[None, :] * f + i[:, None], mask=(s[None, :] < n) & (i[:, None] < f), other=0.0)
        b = tl.load(B + s[:, None] * f + j[None, :], mask=(s[:, None] < n) & (j[None, :] < f), other=0.0)
        acc = tl.dot(a, b, acc, input_precision="ieee")
    target = Parts + (split * f + i[:, None]) * f + j[None, :]
    tl.store(target, acc, mask=(i[:, None] < f) & (j[None, :] < f))


def make_inputs(samples, features):
    return torch.randn(samples, features), torch.randn(samples, features)


def run(a, b):
    a, b = a.contiguous(), b.contiguous()
    n, f = a.shape
    parts = a.new_zeros(SPLITS, f, f)
    tiles = triton.cdiv(f, 32)
    correlate[(tiles, tiles, SPLITS)](a, b, parts, n, f, TILE=32, DEPTH=16)
    return parts.sum(0) / n


def reference(a, b):
    return a.T @ b / len(a)
