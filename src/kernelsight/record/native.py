"""Finds the native libraries, which a machine without a compiler does not have."""

import sys
from pathlib import Path

from kernelsight.core.errors import MachineError


def library_path(name: str) -> Path:
    """Of `collector`, `sampler` or `deep`."""
    if sys.platform != "linux":
        raise MachineError("Recording needs Linux. Record there, and open the capture here with `kernelsight report`.")
    # An editable install keeps what it built apart from the source.
    for root in (Path(__file__).parents[1], *(Path(entry, "kernelsight") for entry in sys.path)):
        if (path := Path(root, "record", "lib", f"libkernelsight_{name}.so")).is_file():
            return path.resolve()
    raise MachineError(
        "KernelSight was installed without its native core, which recording needs. "
        "Install a C++17 compiler (such as g++), then reinstall KernelSight with `pip install --no-cache-dir`."
    )
