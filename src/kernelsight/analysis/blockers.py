"""The calls in which a host thread waits for the GPU."""

import re
from enum import IntEnum

import numpy as np

from kernelsight.capture.capture import Slice
from kernelsight.capture.rows import Array, Rows
from kernelsight.capture.schema import TransferKind

PAIRING_NS = 50_000
SCALAR_BYTES = 256


class Blocker(IntEnum):
    NONE = 0
    SYNCHRONISE = 1
    FREE = 2
    READ_BACK = 3
    """A few bytes copied to the host and waited for: `.item()`, or an `if` on a tensor."""
    PAGEABLE = 4


_WAITS = re.compile(r"(cuda|cu|hip)(\w+Synchronize|Memcpy(?!\w*Async))")
_FREES = re.compile(r"(cuda|hip)Free(?!Async)|cuMemFree(?!Async)")


def blocker_of_names(names: list[str]) -> Array:
    kinds = np.zeros(len(names), np.int8)
    for number, name in enumerate(names):
        if name.startswith(("cu", "hip")):
            kinds[number] = Blocker.SYNCHRONISE if _WAITS.match(name) else Blocker.FREE if _FREES.match(name) else 0
    return kinds


def find_blockers(piece: Slice, blocker_of_name: Array) -> Rows:
    """Rows like those of `calls`, with `kind`. A copy and the wait that follows it are one row."""
    waits = piece.calls[blocker_of_name[piece.calls.name] != Blocker.NONE]
    copies = piece.transfers
    to_host = copies.kind == TransferKind.DEVICE_TO_HOST
    kind = np.where(to_host & (copies.bytes >= 0) & (copies.bytes <= SCALAR_BYTES), Blocker.READ_BACK, Blocker.NONE)
    kind = np.where(copies.pageable & (kind == Blocker.NONE), Blocker.PAGEABLE, kind)
    copies = copies.having(start=copies.call_start, duration=copies.call_duration, kind=kind, blocks=copies.pageable)
    copies = copies[(kind != Blocker.NONE) & (copies.duration >= 0) & (copies.graph == 0)]
    waits = waits.having(kind=blocker_of_name[waits.name], blocks=np.ones(len(waits), bool))
    rows = Rows.concat([copies.having(name=np.full(len(copies), -1)).only(*waits.columns), waits])
    rows = rows[np.lexsort((rows.start, rows.thread))]

    ends = rows.end
    pair = np.flatnonzero(
        (rows.name[:-1] < 0)
        & (rows.kind[1:] == Blocker.SYNCHRONISE)
        & (rows.thread[:-1] == rows.thread[1:])
        & (rows.start[1:] - ends[:-1] <= PAIRING_NS)
    )
    rows.duration[pair] = np.maximum(ends[pair], ends[pair + 1]) - rows.start[pair]
    rows.name[pair] = rows.name[pair + 1]
    rows.blocks[pair], rows.blocks[pair + 1] = True, False
    return rows[rows.blocks].by_start()
