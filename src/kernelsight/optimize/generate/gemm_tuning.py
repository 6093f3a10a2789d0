"""Prints a GEMM kernel's `triton.autotune`, and the pruning function that goes with it."""

import ast
import inspect

from kernelsight.optimize.generate.gemm_plan import Plan
from kernelsight.optimize.generate.text import indented
from kernelsight.optimize.prune import gemm_pruner


def decorator(plan: Plan, narrowest: int) -> str:
    configs = [
        f'triton.Config({{"BLOCK_M": {m}, "BLOCK_N": {n}, "BLOCK_K": {k}}}, num_warps={warps}, num_stages={stages}),'
        for m, n, k, warps, stages in plan.tiles(narrowest)
    ]
    pruner = "gemm_pruner(split=True)" if plan.precision else "gemm_pruner()"
    options = ['key=["M", "N", "K"],', f'prune_configs_by={{"early_config_prune": {pruner}}},']
    return "\n".join(["@triton.autotune(", *indented(["configs=[", *indented(configs), "],", *options]), ")"])


def pruner() -> str:
    """Its source without the annotations, which would need imports."""
    original = source = inspect.getsource(gemm_pruner)
    for node in ast.walk(ast.parse(original)):
        if isinstance(node, ast.arg) and node.annotation:
            annotated = f"{node.arg}: {ast.get_source_segment(original, node.annotation)}"
            source = source.replace(f"{annotated} = ", f"{node.arg}=").replace(annotated, node.arg)
        elif isinstance(node, ast.FunctionDef) and node.returns:
            source = source.replace(f" -> {ast.get_source_segment(original, node.returns)}:", ":")
    return source
