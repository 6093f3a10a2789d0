"""Explains a Hopper kernel's deadlocks and races on a CPU, by evaluating the scalar part of its TTGIR."""

from kernelsight.debug.sync.hopper.files import check_case, check_file
from kernelsight.debug.sync.hopper.launches import check_launch

__all__ = ["check_case", "check_file", "check_launch"]
