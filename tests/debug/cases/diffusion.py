import torch
import triton
import triton.language as tl

SIZES = {"cells": 300}


@triton.jit
def diffuse(old, new, n, BLOCK: tl.constexpr):
    i = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    west = tl.load(old + i - 1, mask=(i > 0) & (i < n), other=0.0)
    here = tl.load(old + i, mask=i < n, other=0.0)
    east = tl.load(old + i + 1, mask=i + 1 < n, other=0.0)
    tl.store(new + i, 0.5 * here + 0.25 * (west + east), mask=i < n)


def make_inputs(cells):
    return (torch.rand(cells),)


def run(u):
    u = u.contiguous().clone()
    spare = torch.empty_like(u)
    for _ in range(3):
        diffuse[(triton.cdiv(len(u), 64),)](u, spare, len(u), BLOCK=64)
        u, spare = spare, u
    return u


def reference(u):
    for _ in range(3):
        padded = torch.nn.functional.pad(u, (1, 1))
        u = 0.5 * u + 0.25 * (padded[:-2] + padded[2:])
    return u
