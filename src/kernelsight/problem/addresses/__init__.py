"""Follows every address of a model's Triton launches at sizes too large to run, on tensors that have no memory.

Only a kernel's integers are computed, for thousands of programs at a time, and most of them only as bounds.
"""

from kernelsight.problem.addresses.batches import Unfollowable
from kernelsight.problem.addresses.tracker import AddressTracker, Unwritten, each_configuration

__all__ = ["AddressTracker", "Unfollowable", "Unwritten", "each_configuration"]
