"""How one GEMM is computed on Hopper: its loads, its precision, its share of K, and the tiles to try."""

from dataclasses import dataclass
from typing import NamedTuple

from kernelsight.optimize.generate.codegen.tiles import SMS, cdiv
from kernelsight.optimize.generate.gemm.match import Gemm
from kernelsight.optimize.generate.strategy import Strategy

# bf16x3, with an operand's high and low halves written out once rather than made again for every tile.
SPLIT_AHEAD = "bf16x3 split ahead"

_SHORTEST_SPAN = 1024
# Writing out the larger operand's halves costs a pass over it, which pays if its tiles are each used this widely.
_WIDE_REUSE = 2048
_MOST_PERSISTENT_BATCHES = 16


class Tile(NamedTuple):
    m: int
    n: int
    k: int
    warps: int
    stages: int
    resident: int = 1
    """How many programs an SM is to hold, where they stay."""


_TILES_16_BIT = (
    Tile(128, 256, 64, 8, 4),
    Tile(128, 128, 64, 8, 5),
    Tile(128, 128, 64, 4, 3, resident=2),
    Tile(128, 128, 64, 8, 3, resident=2),
    Tile(64, 128, 64, 4, 4, resident=2),
    Tile(64, 64, 64, 4, 4, resident=3),
)
# A split dot holds a second accumulator and the halves of its operands, so it has room for 64 values a thread.
_TILES_FP32 = (
    Tile(128, 128, 64, 8, 3),
    Tile(128, 128, 32, 8, 4),
    Tile(64, 128, 32, 4, 4),
    Tile(128, 64, 32, 4, 3),
    Tile(64, 64, 32, 4, 4),
)
# Each element is then loaded alone, with registers for its own address and mask.
_TILES_UNALIGNED = (Tile(128, 128, 32, 8, 4), Tile(64, 128, 16, 4, 4), Tile(64, 64, 32, 4, 4))


@dataclass(frozen=True)
class GemmPlan:
    gemm: Gemm
    descriptors: bool
    precision: str
    """`tl.dot`'s `input_precision` or `SPLIT_AHEAD`, and empty for 16-bit operands."""
    halved: str
    """Which of the operands `a` and `b` are split ahead."""
    span: int
    """The length of K that one program sums, or 0 for all of it."""

    @property
    def is_persistent(self) -> bool:
        """Many batches cannot be shared evenly among programs that stay."""
        return self.descriptors and not (self.precision or self.span) and self.gemm.batch <= _MOST_PERSISTENT_BATCHES

    def tiles(self, narrowest: int) -> list[Tile]:
        """Without those of which half would lie outside the result."""
        rows, columns = max(2 * self.gemm.m - 1, 64), max(2 * self.gemm.n - 1, 64)
        tiles: tuple[Tile, ...] = _TILES_FP32 if self.precision else _TILES_16_BIT
        # Triton widens a pointer load only if it knows that the row's length is a multiple of 16.
        if not (self.descriptors or self.gemm.has_rows_of(16)):
            tiles = _TILES_UNALIGNED
        elif self.precision == "tf32x3":
            tiles = tuple(tile for tile in tiles if tile.k == 32)
        fitting = [tile for tile in tiles if tile.m <= rows and narrowest <= tile.n <= columns]
        # Each costs a compile, and a small one is for a result that would not fill the chip with larger ones.
        is_large = self.is_persistent and self.gemm.batch * self.gemm.m * self.gemm.n >= SMS * 128 * 128
        return [tile for tile in fitting if tile.m == 128 or not is_large] or fitting


def plan_gemm(gemm: Gemm, strategy: Strategy) -> GemmPlan:
    precision, halved = strategy.dot_precision if gemm.is_fp32 else "", ""
    descriptors = strategy.descriptors and gemm.is_aligned
    if precision == SPLIT_AHEAD and not descriptors:
        precision = "bf16x3"
    elif precision == SPLIT_AHEAD and min(gemm.m, gemm.n) >= _WIDE_REUSE:
        halved = "ab"
    elif precision == SPLIT_AHEAD:
        halved = "a" if gemm.m <= gemm.n else "b"
    return GemmPlan(gemm, descriptors, precision, halved, _span(gemm))


def _span(gemm: Gemm) -> int:
    """K is shared out when the result has too few tiles to occupy the chip."""
    tiles = cdiv(gemm.m, 128) * cdiv(gemm.n, 128)
    shares = min(SMS // tiles, gemm.k // _SHORTEST_SPAN)
    return 64 * cdiv(gemm.k, 64 * shares) if shares > 1 and gemm.batch == 1 else 0
