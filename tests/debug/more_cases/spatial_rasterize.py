import torch
import triton
import triton.language as tl

SIZES = {"particles": 500, "cells": 40}


@triton.autotune(
    configs=[triton.Config({"BLOCK": 64}, num_warps=2), triton.Config({"BLOCK": 128}, num_warps=4)],
    key=["n"],
    reset_to_zero=["density_ptr"],
)
@triton.jit
def deposit(cell_ptr, frac_ptr, mass_ptr, density_ptr, n, cells, BLOCK: tl.constexpr):
    p = tl.program_id(0).to(tl.int64) * BLOCK + tl.arange(0, BLOCK)
    real = p < n
    left = tl.load(cell_ptr + p, mask=real, other=0)
    frac = tl.load(frac_ptr + p, mask=real, other=0.0)
    mass = tl.load(mass_ptr + p, mask=real, other=0.0)
    right = (left + 1) % cells
    tl.atomic_add(density_ptr + left, mass * (1 - frac), mask=real, sem="relaxed")
    tl.atomic_add(density_ptr + right, mass * frac, mask=real, sem="relaxed")


def make_inputs(particles, cells):
    return torch.randint(cells, (particles,)), torch.rand(particles), torch.rand(particles), torch.rand(cells)


def run(cell, frac, mass, volume):
    cell, frac, mass = cell.contiguous(), frac.contiguous(), mass.contiguous()
    n, cells = len(cell), len(volume)
    density = torch.zeros(cells, dtype=mass.dtype, device=mass.device)
    deposit[lambda meta: (triton.cdiv(n, meta["BLOCK"]),)](cell, frac, mass, density, n, cells)
    return density * volume


def reference(cell, frac, mass, volume):
    density = torch.zeros_like(volume).index_add(0, cell, mass * (1 - frac))
    return density.index_add(0, (cell + 1) % len(volume), mass * frac) * volume
