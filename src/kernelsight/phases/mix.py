"""A kernel's mix of executed instructions in 32 numbers: shares of 16 classes, then of 16 pipes."""

from collections.abc import Sequence

import numpy as np

from kernelsight.capture.rows import Array
from kernelsight.sass import opcodes
from kernelsight.sass.listing import Instruction

CLASSES = (
    *("alu_fp32", "alu_int", "tensor_wgmma", "ld_global", "st_global", "ld_shared", "st_shared", "ld_local"),
    *("st_local", "barrier", "membar", "branch", "call", "ret", "special", "other"),
)
PIPES = (
    *("ld", "st", "tex", "uniform", "fp32", "fp16", "fp64", "int"),
    *("sfu", "tensor", "barrier", "membar", "branch", "callret", "special", "other"),
)
SIZE = len(CLASSES) + len(PIPES)

# By an instruction's flow, or else its category. The rest are `other` twice.
_PLACES = {
    "fp32": ("alu_fp32", "fp32"),
    "fp16": ("alu_fp32", "fp16"),
    "fp64": ("alu_fp32", "fp64"),
    "special-function": ("other", "sfu"),
    "tensor": ("tensor_wgmma", "tensor"),
    "integer": ("alu_int", "int"),
    "uniform": ("other", "uniform"),
    "texture": ("other", "tex"),
    "load-global": ("ld_global", "ld"),
    "load-generic": ("ld_global", "ld"),
    "load-shared": ("ld_shared", "ld"),
    "load-local": ("ld_local", "ld"),
    "load-constant": ("other", "ld"),
    "store-global": ("st_global", "st"),
    "store-generic": ("st_global", "st"),
    "store-shared": ("st_shared", "st"),
    "store-local": ("st_local", "st"),
    "atomic": ("other", "st"),
    "async-copy": ("special", "special"),
    "tensor-memory": ("special", "special"),
    "barrier": ("barrier", "barrier"),
    "fence": ("membar", "membar"),
    "branch": ("branch", "branch"),
    "call": ("call", "callret"),
    "return": ("ret", "callret"),
    "exit": ("ret", "callret"),
}


def of_code(instructions: Sequence[Instruction], executed: Array) -> Array:
    """float32[32], given how often each instruction ran. Some must have."""
    places = [_PLACES.get(opcodes.flow(each) or opcodes.category(each), ("other", "other")) for each in instructions]
    classes = np.bincount([CLASSES.index(name) for name, _ in places], executed, len(CLASSES))
    pipes = np.bincount([PIPES.index(name) for _, name in places], executed, len(PIPES))
    shares: Array = np.concatenate([classes, pipes]) / executed.sum()
    return shares.astype(np.float32)
