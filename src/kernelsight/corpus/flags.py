"""The schema's attribute flags. As labels, they come from a kernel's name, shape and code, never its counts."""

import math
from collections.abc import Callable, Sequence

from kernelsight.core.chips import Kernel
from kernelsight.phases.symbols import words
from kernelsight.sass import opcodes
from kernelsight.sass.listing import Instruction

FLAGS = ("sparse", "tma", "cluster", "masked", "persistent", "vectorized_store", "atomic_accum", "ldgsts")

_IN_NAME = {
    "sparse": {"sparse", "cusparse", "spgemm", "spmm", "spmv", "sptensorop"},
    "tma": {"tma"},
    "masked": {"causal", "masked"},
    "persistent": {"persistent"},
    "atomic_accum": {"atomic"},
    "ldgsts": {"ldgsts"},
}


def _is_wide_store(each: Instruction) -> bool:
    return opcodes.is_store(each) and _reaches_global(each) and (opcodes.access_bytes(each) or 0) >= 16


def _reaches_global(each: Instruction) -> bool:
    return opcodes.space(each) in ("global", "generic")


def _accumulates(each: Instruction) -> bool:
    return "ADD" in each.modifiers and (
        (opcodes.is_atomic(each) and _reaches_global(each)) or each.opcode in ("UTMAREDG", "UBLKRED")
    )


_IN_CODE: dict[str, Callable[[Instruction], bool]] = {
    "sparse": lambda each: "SP" in each.modifiers and opcodes.category(each) == "tensor",
    "tma": lambda each: opcodes.pipe(each, None) == "tma",
    "vectorized_store": _is_wide_store,
    "atomic_accum": _accumulates,
    "ldgsts": lambda each: each.opcode == "LDGSTS",
}


def flags_of(kernel: Kernel, instructions: Sequence[Instruction] = ()) -> frozenset[str]:
    found = {flag for flag, signs in _IN_NAME.items() if signs.intersection(words(kernel.name))}
    found |= {flag for flag, shows in _IN_CODE.items() if any(map(shows, instructions))}
    if math.prod(kernel.cluster or ()) > 1:
        found.add("cluster")
    return frozenset(found)
