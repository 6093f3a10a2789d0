"""What the benchmarks share: the profilers' command lines, and timing a process."""

import glob
import os
import shutil
import sqlite3
import subprocess
import sys
import time
from contextlib import closing
from pathlib import Path
from typing import NamedTuple

KERNELSIGHT = [sys.executable, "-m", "kernelsight"]


class Measurement(NamedTuple):
    seconds: float
    peak_mb: float
    output: str


def measure(command: list) -> Measurement:
    began = time.perf_counter()
    with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.DEVNULL, text=True) as process:
        output = process.stdout.read()
        _, status, usage = os.wait4(process.pid, 0)
    if status:
        raise SystemExit(f"{command} failed.")
    return Measurement(time.perf_counter() - began, usage.ru_maxrss / 1024, output)


def nsys() -> str:
    """The one on PATH, or the one inside Nsight Compute."""
    inside = sorted(glob.glob("/opt/nvidia/nsight-compute/*/host/target-linux-x64/nsys"))
    if found := shutil.which("nsys") or (inside and inside[-1]):
        return found
    raise SystemExit("This benchmark needs nsys on PATH.")


def under_nsys(output: Path, *flags: str) -> list[str]:
    """With CPU sampling off, so that it collects what KernelSight does."""
    return [
        nsys(),
        "profile",
        "-t",
        "cuda,nvtx",
        "-s",
        "none",
        "--cpuctxsw=none",
        "-f",
        "true",
        "-o",
        str(output),
        *flags,
    ]


def under_kernelsight(output: Path, *flags: str) -> list[str]:
    return [*KERNELSIGHT, "record", "--force", "--json", "--no-html", "-o", str(output), *flags, "--"]


def nsys_launches(export: Path) -> int:
    with closing(sqlite3.connect(export)) as database:
        return int(database.execute("select count(*) from CUPTI_ACTIVITY_KIND_KERNEL").fetchone()[0])
