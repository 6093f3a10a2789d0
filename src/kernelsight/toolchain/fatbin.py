"""The GPU code inside an executable, a library, an object file or a fatbin, by cuobjdump. The file is never run."""

import re
from collections.abc import Iterator
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Literal

from kernelsight.core.errors import InputError
from kernelsight.toolchain.tools import run_newest

Kind = Literal["elf", "ptx"]

# ELF, a static library, a thin one, a fatbin, and Windows's programs and x86-64 objects.
MAGICS = (b"\x7fELF", b"!<arch>\n", b"!<thin>\n", b"\x50\xed\x55\xba", b"MZ\x90", b"MZx\x00", b"\x64\x86")

_SUFFIXES = {"elf": "cubin", "ptx": "ptx"}
_LISTED = re.compile(r"\.(sm_\d+[af]?)\.(?:cubin|ptx)\s*?$", re.MULTILINE)


def architectures_in(path: Path, kind: Kind) -> set[str]:
    """Those for which it has cubins, or PTX."""
    with TemporaryDirectory(prefix="kernelsight-") as folder:
        return set(_LISTED.findall(_cuobjdump([f"-l{kind}"], path, Path(folder))))


def extracted(path: Path, kind: Kind, arch: str) -> Iterator[bytes]:
    """One at a time, and for one architecture only, since a library may unpack to gigabytes."""
    with TemporaryDirectory(prefix="kernelsight-") as name:
        folder, ending = Path(name), f".{arch}.{_SUFFIXES[kind]}"
        _cuobjdump([f"-x{kind}", ending], path, folder)
        for file in sorted(folder.glob(f"*{ending}"), key=lambda file: (len(file.name), file.name)):
            yield file.read_bytes()


def _cuobjdump(options: list[str], path: Path, folder: Path) -> str:
    outcome = run_newest("cuobjdump", [*options, path.absolute()], folder)
    if not outcome.succeeded and "does not contain device code" not in outcome.complaint:
        raise InputError(f"Its GPU code cannot be unpacked: {' '.join(outcome.complaint.split())}")
    return outcome.output
