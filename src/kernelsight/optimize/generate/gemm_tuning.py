"""Prints a GEMM kernel's `triton.autotune`. Its tiles all fit, so it needs no pruning function."""

from kernelsight.optimize.generate.gemm_plan import Plan
from kernelsight.optimize.generate.text import indented


def decorator(plan: Plan, narrowest: int) -> str:
    configs = [
        f'triton.Config({{"BLOCK_M": {m}, "BLOCK_N": {n}, "BLOCK_K": {k}}}, num_warps={warps}, num_stages={stages}),'
        for m, n, k, warps, stages in plan.tiles(narrowest)
    ]
    options = ["configs=[", *indented(configs), "],", 'key=["M", "N", "K"],']
    return "\n".join(["@triton.autotune(", *indented(options), ")"])
