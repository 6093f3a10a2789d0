"""Finds the native libraries, which a machine without a compiler does not have."""

import ctypes
import sys
from pathlib import Path

from kernelsight.core.errors import MachineError
from kernelsight.core.extras import reinstall_command


def library_path(name: str) -> Path:
    """Of `collector`, `sampler`, `nvperf` or `deep`."""
    if sys.platform != "linux":
        raise MachineError("Recording needs Linux. Record there, and open the capture here with `kernelsight report`.")
    # An editable install keeps what it built apart from the source.
    for root in (Path(__file__).parents[1], *(Path(entry, "kernelsight") for entry in sys.path)):
        if (path := Path(root, "record", "lib", f"libkernelsight_{name}.so")).is_file():
            return _loadable(path.resolve())
    raise MachineError(
        "KernelSight was installed without its native core, which recording needs. "
        f"Install a C++17 compiler (such as g++), then run `{reinstall_command()}` with a package index in reach."
    )


def _loadable(path: Path) -> Path:
    """The driver says nothing when it cannot load a library into a program, as on an older system than built it."""
    try:
        ctypes.CDLL(str(path))
    except OSError as error:
        why = str(error).replace(f"{path}: ", "").removesuffix(f" (required by {path})")
        raise MachineError(
            f"KernelSight's native core was built for another system, and does not load here: {why}. "
            f"Install a manylinux wheel, or build it here with `{reinstall_command()}`."
        ) from None
    return path
