"""Cuts a grid into batches of programs, for whatever walks a kernel for many at once."""

import math
from collections.abc import Iterable, Iterator

import numpy as np

from kernelsight.toolchain.interpreter.numbers import Value
from kernelsight.toolchain.triton.mlir import Operation

_MOST_PROGRAMS = 2**16


def batches_of(grid: tuple[int, ...], functions: Iterable[Operation], lanes: int) -> Iterator[Value]:
    """The programs' numbers, with axis 0 fastest. No value of a batch has more than `lanes`, unless one block has."""
    types = (kind for function in functions for op in function.inner() for kind in op.result_types)
    largest = max((math.prod(kind.shape) for kind in types), default=1)
    count, size = math.prod(grid), min(max(lanes // largest, 1), _MOST_PROGRAMS)
    for first in range(0, count, size):
        yield np.arange(first, min(first + size, count))


def program_ids(programs: Value, grid: tuple[int, ...], axis: int) -> Value:
    return programs // math.prod(grid[:axis]) % grid[axis]
