"""From instructions to the lines that the user wrote."""

import os
import re
import stat
from collections import defaultdict
from collections.abc import Iterable
from functools import lru_cache

from kernelsight.sass.listing import Function, Instruction, SourceLine

MAX_FILE_BYTES = 8 << 20
MAX_LINE_LENGTH = 400

_LIBRARY = re.compile(
    r"/targets/[\w-]+/include/|/cuda(?:-[\d.]+|/v?[\d.]+)?/(?:bin/\.\./)?include/|/nvidia/\w+/(?:bin/\.\./)?include/"
    r"|^/usr/(?:lib/gcc|include)/|/include/(?:c\+\+|cccl|crt|cuda|cub|thrust|cutlass|cute|ATen|c10|torch)/"
    r"|/(?:cub/cub|thrust/thrust)/|/triton/(?:experimental/gluon/)?language/|/torch/_inductor/runtime/"
    r"|/(?:sm_\d+_\w+|device_(?:\w+_)?functions|cuda_(?:fp|bf)\d+|cooperative_groups)\.h(?:pp)?$",
    re.IGNORECASE,
)
# A file can name any path as its source. Only what looks like source is opened, so that no key lands in a report.
_SOURCE_SUFFIXES = frozenset(
    (".c", ".cc", ".cpp", ".cu", ".cuf", ".cuh", ".cxx", ".f90", ".h", ".hh", ".hpp", ".hxx")
) | frozenset((".inc", ".inl", ".ipp", ".jl", ".mojo", ".py", ".rs", ".tpp"))


def user_line(instruction: Instruction) -> SourceLine | None:
    """The innermost line outside the toolkit's and libraries' headers. If all are inside them, the outermost."""
    # Line 0 marks code that the compiler made up.
    chain = [source for source in instruction.sources if source.line]
    return next((source for source in chain if not is_library(source.file)), chain[-1] if chain else None)


@lru_cache(maxsize=4096)
def is_library(file: str) -> bool:
    return bool(_LIBRARY.search(file.replace("\\", "/")))


def read_lines(functions: Iterable[Function]) -> dict[str, dict[int, str]]:
    """For each file, the stretch from each function's first line in it to its last. Files not found are left out."""
    stretches: dict[str, set[tuple[int, int]]] = defaultdict(set)
    for function in functions:
        # The lines at one depth of inlining under one caller belong to one function of the source.
        bodies: dict[tuple[str, SourceLine | None], list[int]] = defaultdict(list)
        for instruction in {each.sources: each for each in function.instructions}.values():
            chain, shown = instruction.sources, user_line(instruction)
            for source, caller in zip(chain, (*chain[1:], None), strict=False):
                if source.line and (source == shown or not is_library(source.file)):
                    bodies[source.file, caller].append(source.line)
        for (file, _), numbers in bodies.items():
            stretches[file].add((min(numbers), max(numbers)))
    found = {}
    for file, spans in stretches.items():
        lines = _lines_of(file)
        wanted = {number for first, last in spans for number in range(first, min(last, len(lines)) + 1)}
        if wanted:
            found[file] = {number: lines[number - 1].rstrip()[:MAX_LINE_LENGTH] for number in sorted(wanted)}
    return found


def _lines_of(file: str) -> list[str]:
    try:
        path = os.path.expanduser(file)
        status = os.stat(path)
        is_source = os.path.splitext(path)[1].lower() in _SOURCE_SUFFIXES
        if not is_source or not stat.S_ISREG(status.st_mode) or status.st_size > MAX_FILE_BYTES:
            return []
        with open(path, encoding="utf-8-sig", errors="replace") as text:
            return list(text)
    except (OSError, ValueError):
        return []
