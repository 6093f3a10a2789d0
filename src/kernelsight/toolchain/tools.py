"""Finds the copies of a CUDA tool on this machine, and runs one."""

import os
import re
import shutil
import signal
import subprocess
import sys
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import cache
from pathlib import Path

from kernelsight.core.errors import InputError, MachineError

TIME_LIMIT_S = 600

_IN_WHEELS = ("nvidia/cu1[3-9]/bin", "nvidia/cuda_nvcc/bin", "triton/backends/nvidia/bin")
_USUAL_TOOLKITS = ("/usr/local", "cuda*/bin")
_REMEDIES = {
    "nvcc": "Install the CUDA toolkit, and put its bin folder on PATH or set CUDA_HOME.",
    "ptxas": "Install it with: pip install nvidia-cuda-nvcc",
}


@dataclass(frozen=True, slots=True)
class Outcome:
    succeeded: bool
    output: str
    complaint: str
    """What the tool said about a failure."""


def copies(name: str) -> list[Path]:
    """At least one, or MachineError. The user's own choice is first: PATH, CUDA_HOME, then wheels and toolkits."""
    folders = os.environ.get("PATH", "").split(os.pathsep)
    folders += [os.path.join(home, "bin") for key in ("CUDA_HOME", "CUDA_PATH") if (home := os.environ.get(key))]
    # A relative entry would run whatever lies beside the file being examined.
    places = [(entry, pattern) for entry in sys.path if os.path.isabs(entry) for pattern in _IN_WHEELS]
    folders += [str(path) for root, pattern in [*places, _USUAL_TOOLKITS] for path in sorted(Path(root).glob(pattern))]
    found = (shutil.which(os.path.join(folder, name)) for folder in folders if os.path.isabs(folder))
    # nvcc finds its parts from the name it was called by, so links are followed only to tell copies apart.
    distinct: dict[str, Path] = {}
    for path in filter(None, found):
        distinct.setdefault(os.path.realpath(path), Path(path))
    if not distinct:
        remedy = _REMEDIES.get(name, f"Install it with: pip install nvidia-cuda-{name}")
        if sys.platform == "darwin":
            remedy = "NVIDIA has none for macOS. Make a listing elsewhere with `cuobjdump -sass`, and open that."
        raise MachineError(f"{name} was not found. {remedy}")
    return list(distinct.values())


def run_newest(name: str, arguments: Sequence[str | Path], folder: Path) -> Outcome:
    """Tries each copy from the newest down: a new one drops old architectures, and an old one lacks the new.

    If none succeeds, the outcome is the newest's.
    """
    failures = []
    for tool in sorted(copies(name), key=_version, reverse=True):
        outcome = run(tool, arguments, folder)
        if outcome.succeeded:
            return outcome
        failures.append(outcome)
    return failures[0]


def run(tool: Path, arguments: Sequence[str | Path], folder: Path | None, limit_s: float = TIME_LIMIT_S) -> Outcome:
    """With no shell. Give paths as absolute, so that none is taken for an option."""
    try:
        process = subprocess.Popen(
            [tool, *arguments],
            cwd=folder,
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=subprocess.PIPE,
            start_new_session=True,
        )
    except OSError as error:
        return Outcome(False, "", f"{tool} does not run: {error.strerror}.")
    with process:
        try:
            output, errors = (text.decode(errors="replace") for text in process.communicate(timeout=limit_s))
        except subprocess.TimeoutExpired:
            raise InputError(f"{tool.name} did not finish in {limit_s:g} s, and was stopped.") from None
        finally:
            if process.returncode is None:
                _stop(process)
    complaint = errors.strip() or output[-500:].strip() or f"{tool.name} ended with {process.returncode}."
    return Outcome(process.returncode == 0, output, complaint)


def _stop(process: subprocess.Popen[bytes]) -> None:
    """With its children, which do the work for nvcc."""
    if sys.platform == "win32":
        process.kill()
    else:
        with suppress(ProcessLookupError):
            os.killpg(process.pid, signal.SIGKILL)


@cache
def _version(tool: Path) -> tuple[int, int]:
    release = re.search(r"release (\d+)\.(\d+)", run(tool, ["--version"], None).output)
    return (int(release[1]), int(release[2])) if release else (0, 0)
