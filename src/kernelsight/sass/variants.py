"""The builds that one comparison is about: files as they are, and sources under each set of flags."""

import os
import re
import shlex
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path

from kernelsight.core.errors import InputError
from kernelsight.core.progress import Progress, silent
from kernelsight.sass.files import Build, is_source, read_build
from kernelsight.toolchain import architectures, elf, nvcc

_MAIN = re.compile(rb"\bmain\s*+\(")
_READ_BYTES = 8 << 20


@dataclass(frozen=True, slots=True)
class Variant:
    label: str
    path: Path
    flags: tuple[str, ...] = ()

    @property
    def is_program(self) -> bool:
        """Whether it is an executable, or a source with a `main`."""
        with suppress(OSError):
            if self.path.is_file():
                with self.path.open("rb") as file:
                    head = file.read(_READ_BYTES)
                if is_source(self.path):
                    return bool(_MAIN.search(head))
                is_host_code = head.startswith(elf.MAGIC) and not elf.is_cubin(head)
                return is_host_code and os.access(self.path, os.X_OK) and ".so" not in self.path.suffixes
        return False

    def linked(self, output: Path, arch: str | None) -> "Variant":
        """A source becomes a program, so that the code compared is the code that runs."""
        if not is_source(self.path):
            return self
        nvcc.compile_program(self.path, output, arch, self.flags)
        return replace(self, path=output, flags=())


def variants(paths: Sequence[Path], flag_sets: Sequence[str]) -> list[Variant]:
    """Each source under each set of flags. One source with one set is compared with itself under none."""
    if flag_sets and not any(map(is_source, paths)):
        raise InputError("--flags is for .cu files, and none was given.")
    if len(paths) == len(flag_sets) == 1:
        flag_sets = ["", *flag_sets]
    found: list[Variant] = []
    for path in paths:
        for flags in flag_sets if flag_sets and is_source(path) else [""]:
            label = f"{path} {flags}".strip()
            repeats = sum(each.path == path and each.flags == words(flags, "--flags") for each in found)
            found.append(Variant(f"{label} ({repeats + 1})" if repeats else label, path, words(flags, "--flags")))
    if len(found) < 2:
        raise InputError('Give two builds to compare, or one .cu file with flags: --flags "-use_fast_math".')
    return found


def words(text: str, option: str) -> tuple[str, ...]:
    """As a shell would split them, with nothing expanded."""
    try:
        return tuple(shlex.split(text, posix=os.name != "nt"))
    except ValueError as error:
        raise InputError(f"{option} {text} cannot be split into words: {str(error).lower()}.") from error


def read_variants(
    wanted: Sequence[Variant],
    arch: str | None,
    pattern: re.Pattern[str] | None,
    preferred: str | None = None,
    progress: Progress = silent,
) -> dict[str, Build]:
    """By label. With no `arch`, for one that all of them have: `preferred` if it is such a one, else the newest."""

    def read(variant: Variant, arch: str | None) -> Build:
        progress("Reading", wanted.index(variant) / len(wanted))
        return read_build(variant.path, arch=arch, flags=variant.flags, pattern=pattern, must_match=False)

    builds = {variant.label: read(variant, arch) for variant in wanted}
    # A source can be compiled for whatever the other files hold.
    fixed = [builds[variant.label] for variant in wanted if not is_source(variant.path)] or list(builds.values())
    held = [{architectures.number(name) for name in (build.arch, *build.other_archs)} for build in fixed]
    if not arch and (common := set.intersection(*held) - {0}):
        best = architectures.number(preferred) if architectures.number(preferred) in common else max(common)
        for variant in wanted:
            if architectures.number(builds[variant.label].arch) != best:
                try:
                    builds[variant.label] = read(variant, f"sm_{best}")
                except InputError:
                    # This nvcc may have dropped that architecture. The comparison then warns that they differ.
                    if not is_source(variant.path):
                        raise
    if pattern and not any(build.functions for build in builds.values()):
        raise InputError(f"No function in any of the builds matches {pattern.pattern!r}.")
    return builds
