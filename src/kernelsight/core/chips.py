"""A GPU, a kernel's launch shape, and how many blocks of the one fit on the other."""

import math
from dataclasses import dataclass
from typing import NamedTuple

Dim3 = tuple[int, int, int]

_REGISTERS_PER_SM = 65536


class _Limits(NamedTuple):
    warps: int
    blocks: int
    shared_kb: int


# For one SM, by compute capability, from the CUDA C++ Programming Guide's technical specifications.
_SM_LIMITS = {
    (7, 0): _Limits(64, 32, 96),
    (7, 5): _Limits(32, 16, 64),
    (8, 0): _Limits(64, 32, 164),
    (8, 6): _Limits(48, 16, 100),
    (8, 7): _Limits(48, 16, 164),
    (8, 9): _Limits(48, 24, 100),
    (9, 0): _Limits(64, 32, 228),
    (10, 0): _Limits(64, 32, 228),
    (10, 3): _Limits(64, 32, 228),
    (12, 0): _Limits(48, 24, 100),
}


@dataclass(frozen=True, slots=True)
class Kernel:
    """A kernel with one launch shape. What the source did not say is None."""

    name: str
    grid: Dim3 | None = None
    block: Dim3 | None = None
    registers: int | None = None
    shared_bytes: int | None = None
    """Static and dynamic together, for each block."""
    local_bytes: int | None = None
    cluster: Dim3 | None = None
    symbol: str | None = None
    """The mangled name."""

    @property
    def blocks(self) -> int | None:
        return math.prod(self.grid) if self.grid else None


@dataclass(frozen=True, slots=True)
class Device:
    """A GPU. What the source did not say is None."""

    name: str | None = None
    sms: int | None = None
    capability: tuple[int, int] | None = None
    dram_bytes_per_s: int | None = None

    def resident_blocks(self, kernel: Kernel) -> int | None:
        """How many of the kernel's blocks one SM holds at once."""
        limits = _SM_LIMITS.get(self.capability) if self.capability else None
        if not (limits and self.capability and kernel.block and kernel.registers) or kernel.shared_bytes is None:
            return None
        warps = max(_round_up(math.prod(kernel.block), 32) // 32, 1)
        # Each of an SM's four partitions has its own registers, handed out to a warp 256 at a time.
        warps_by_registers = 4 * (_REGISTERS_PER_SM // 4 // _round_up(kernel.registers * 32, 256))
        reserved = 1024 if self.capability >= (8, 0) else 0
        by_shared = limits.shared_kb * 1024 // max(_round_up(kernel.shared_bytes + reserved, 128), 1)
        return max(min(limits.blocks, min(limits.warps, warps_by_registers) // warps, by_shared), 1)


def _round_up(value: int, multiple: int) -> int:
    return -(-value // multiple) * multiple
