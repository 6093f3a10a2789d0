"""What the 64 bits of an mbarrier seem to mean on sm_90. PTX calls them opaque.

ptxas's code for `mbarrier.init` puts the negated count in bits 1 to 20 and 43 to 62, and its waits move the parity to
the top bit. On an H200, the upper count is the one that runs, and the bytes lie between the two.
"""

from dataclasses import dataclass

_COUNTS, _BYTES = 1 << 20, 1 << 21


@dataclass(frozen=True)
class BarrierState:
    expected_arrivals: int
    pending_arrivals: int
    unmatched_bytes: int
    """Between those expected and those delivered. Which sign means which is not known."""

    @property
    def untouched(self) -> bool:
        return self.pending_arrivals == self.expected_arrivals and not self.unmatched_bytes


def decode(word: int, parity: int) -> BarrierState | None:
    """None unless the bits are those of a barrier that blocks a wait on `parity`."""
    expected, pending, owed = -(word >> 1) % _COUNTS, -(word >> 43) % _COUNTS, (word >> 21) % _BYTES
    if not expected or pending > expected or word >> 63 != parity & 1 or not (pending or owed):
        return None
    return BarrierState(expected, pending, min(owed, _BYTES - owed))
