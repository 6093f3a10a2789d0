"""Runs a kernel file under VTune."""

import os
import shutil
import sys
import tempfile
from pathlib import Path

from kernelsight.core.errors import InputError, KernelSightError, MachineError
from kernelsight.optimize.config import Config
from kernelsight.optimize.vtune.report import Task, read_report
from kernelsight.problem.files import read_source
from kernelsight.problem.lock import gpu_lock
from kernelsight.toolchain.tools import run

USUAL_PLACE = "/opt/intel/oneapi/vtune/latest/bin64/vtune"
_REPORT = ("-R", "hotspots", "-group-by", "computing-task", "-format", "csv", "-csv-delimiter", "tab")


def find_vtune(config: Config) -> Path:
    """One that was named and is not there is an error, never a reason to take another."""
    for origin, name in (("VTUNE_BIN", os.environ.get("VTUNE_BIN")), ("vtune_bin", config.vtune_bin)):
        if name:
            if not (found := shutil.which(os.path.expanduser(name))):
                raise MachineError(f"{origin} names {name}, which is not a program. Set it to VTune's bin64/vtune.")
            return Path(found).absolute()
    if not (found := shutil.which("vtune") or shutil.which(USUAL_PLACE)):
        raise MachineError("VTune was not found. Install it, and set VTUNE_BIN, or vtune_bin in config.yaml.")
    return Path(found).absolute()


def profile(
    kernel: Path,
    config: Config,
    *,
    problem: Path | None = None,
    device: str = "xpu",
    dtype: str | None = None,
    warmup: int = 5,
    iterations: int = 20,
    limit_s: float = 300,
) -> list[Task]:
    """The inputs are those of `problem`, or else of the kernel's own file."""
    files = [kernel, problem or kernel]
    for file in files:
        read_source(file)
    vtune = find_vtune(config)
    with tempfile.TemporaryDirectory(prefix="kernelsight-vtune-") as folder, gpu_lock():
        result, complaint = Path(folder, "result"), Path(folder, "complaint")
        program = [sys.executable, "-P", "-m", "kernelsight.optimize.vtune.runner", *map(os.path.abspath, files)]
        program += [device, dtype or "", str(warmup), str(iterations), str(vtune), str(result), str(complaint)]
        collection = run(
            vtune, ["-collect", "gpu-offload", "-start-paused", "-r", result, "--", *program], None, limit_s
        )
        # VTune's exit code is its own, and not the program's.
        if complaint.exists():
            code, _, message = complaint.read_text(encoding="utf-8").partition(" ")
            raise {"2": InputError, "3": MachineError}.get(code, KernelSightError)(message)
        if not collection.succeeded:
            raise MachineError(f"VTune could not collect: {collection.complaint[-1000:]}")
        report = run(vtune, [*_REPORT, "-r", result], None, limit_s)
    if not report.succeeded:
        raise MachineError(f"VTune could not report: {report.complaint[-1000:]}")
    return read_report(report.output, "VTune's report")
