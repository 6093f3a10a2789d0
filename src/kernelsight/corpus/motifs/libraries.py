"""Builds the CUDA C++ motifs into shared libraries, and calls them. `cuda/host.cuh` describes their interface."""

import ctypes
import hashlib
import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

from kernelsight.core.errors import MachineError
from kernelsight.toolchain import headers, nvcc, tools

SOURCES = Path(__file__).with_name("cuda")
ARCH = "sm_90a"

# Each library keeps to its own copy of the CUDA runtime, whichever one torch has loaded.
_FLAGS = ("-std=c++17", "-O3", "-shared", "-Xcompiler=-fPIC,-fvisibility=hidden", "-Xlinker=-Bsymbolic")
_INCLUDE = re.compile(r'^#include [<"](.+)[>"]', re.MULTILINE)


@dataclass(frozen=True)
class Library:
    source: Path
    flags: tuple[str, ...] = ()
    depends_on: str = ""
    """The version of other projects' headers, whose text is not hashed."""

    def path(self, builds: Path) -> Path:
        """Its name changes with anything that would change its code."""
        texts = [_compiler(), ARCH, *_FLAGS, *self.flags, self.depends_on, *_texts(self.source)]
        return builds / f"{self.source.stem}-{hashlib.sha256(repr(texts).encode()).hexdigest()[:16]}.so"

    def build(self, builds: Path) -> Path:
        path = self.path(builds)
        if not path.is_file():
            try:
                builds.mkdir(parents=True, exist_ok=True)
                # Several collectors may share the folder, and none may see half a file.
                with TemporaryDirectory(dir=builds, prefix=".") as folder:
                    draft = Path(folder, path.name)
                    nvcc.compile_program(self.source, draft, ARCH, [*_FLAGS, f"-I{headers.include_dir()}", *self.flags])
                    draft.replace(path)
            except OSError as error:
                raise MachineError(f"Cannot build motifs in {builds}: {error.strerror or error}.") from error
        return path

    def entry(self, builds: Path, name: str, *arguments: Any) -> Callable[[], None]:
        """A call with these integers and tensors. It keeps the tensors alive."""
        function = _load(self.build(builds).absolute())[name]
        function.restype = ctypes.c_char_p

        def call() -> None:
            if failure := function(*map(_for_c, arguments)):
                raise MachineError(f"The motif {name} failed: {failure.decode(errors='replace')}.")

        return call


def _for_c(argument: Any) -> ctypes.c_int64 | ctypes.c_void_p:
    return ctypes.c_int64(argument) if isinstance(argument, int) else ctypes.c_void_p(argument.data_ptr())


def _texts(source: Path) -> Sequence[str]:
    """Of a source and of our own headers that it reaches."""
    files = [source]
    for file in files:
        for name in _INCLUDE.findall(file.read_text()):
            found = (folder / name for folder in (file.parent, headers.include_dir()))
            files += [path for path in found if path.is_file() and path not in files]
    return [file.read_text() for file in files]


@cache
def _compiler() -> str:
    return tools.run(tools.copies("nvcc")[0], ["--version"], None).output


@cache
def _load(path: Path) -> ctypes.CDLL:
    try:
        return ctypes.CDLL(str(path))
    except OSError as error:
        raise MachineError(f"{error}. Delete that file, and it will be built again.") from error
