"""What each GPU can do at most."""

import re
from dataclasses import dataclass

from kernelsight.core.errors import InputError


@dataclass(frozen=True, slots=True)
class Chip:
    """Data-sheet peaks, in TB/s and TFLOP/s. Matrices are dense, and `half` ones add up in fp32."""

    name: str
    memory: float
    fp64: float
    fp32: float
    tf32: float
    half: float

    def moving_ns(self, size: int) -> float:
        return size / self.memory / 1e3

    def computing_ns(self, flops: int, precision: str) -> float:
        # Three bf16 products of an fp32 number's high and low halves keep about 16 bits.
        rate: float = self.half / 3 if precision == "bf16x3" else getattr(self, precision)
        return flops / rate / 1e3


CHIPS = {
    "a100": Chip("A100 SXM 80GB", 2.039, 19.5, 19.5, 156, 312),
    "h100": Chip("H100 SXM", 3.35, 67, 67, 495, 989),
    "h200": Chip("H200 SXM", 4.8, 67, 67, 495, 989),
    "b200": Chip("B200", 7.7, 37, 75, 1100, 2250),
    "l4": Chip("L4", 0.3, 0.47, 30.3, 60, 121),
    "l40s": Chip("L40S", 0.864, 1.43, 91.6, 183, 362),
    "rtx4090": Chip("RTX 4090", 1.008, 1.29, 82.6, 82.6, 165.2),
}


def chip_named(name: str) -> Chip:
    key = re.sub(r"nvidia|geforce|[\s_-]", "", name.lower())
    for short, chip in CHIPS.items():
        if key in (short, chip.name.lower().replace(" ", "")):
            return chip
    raise InputError(f"There are no ceilings for a GPU called {name!r}. Choose from {', '.join(CHIPS)}.")
