"""The C++ headers that ship with KernelSight."""

from pathlib import Path


def include_dir() -> Path:
    """The folder to give the compiler, for `#include <kernelsight/markers.cuh>`."""
    return Path(__file__).resolve().parents[1] / "include"
