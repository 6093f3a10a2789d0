"""A family for `corpus collect`. A job that is named after a fault has it until the file `fixed` exists."""

import os
import time
from pathlib import Path

from kernelsight.core.errors import MachineError
from kernelsight.corpus.job import Job

LAUNCHES = {
    "short": [("alpha", 300, "matmul")],
    "long": [("alpha", 12_000, "matmul"), ("beta", 12_000, "softmax")],
    "pair": [("alpha", 400, "matmul"), ("beta", 200, "softmax")],
    "other": [("delta", 500, "reduction")],
    "another": [("delta", 500, "reduction")],
    "idle": [],
    "endless": [("alpha", 210_000, "matmul")],
}
FAULTS = ("raises", "faults", "crashes", "hangs", "hangs-measured", "gappy", "crashes-deep")


def jobs(context):
    names = os.environ.get("RIG_JOBS", "short long pair other").split()
    windows = int(os.environ.get("RIG_WINDOWS", 0)) or None
    return [Job(name, "motifs", "rig", name, {"position": at}, windows=windows) for at, name in enumerate(names)]


def build(context):
    if os.environ.get("RIG_NO_COMPILER"):
        raise MachineError("No compiler was found.")
    context.builds.mkdir(parents=True, exist_ok=True)
    (context.builds / "built").touch()


def prepare(job, context):
    import gpu

    assert (context.builds / "built").exists()
    gpu.init()
    fault = job.problem if job.problem in FAULTS and not Path("fixed").exists() else None
    is_deep = "_deep" in os.environ["CUDA_INJECTION64_PATH"]
    with Path("prepared").open("a") as log:
        print(job.name, os.getpid(), "deep" if is_deep else "live", os.environ["CUDA_VISIBLE_DEVICES"], file=log)
    Path("gaps").touch() if fault == "gappy" else Path("gaps").unlink(missing_ok=True)

    def run():
        if fault == "raises":
            raise ValueError("no such [bold]shape")
        if fault == "faults":
            gpu.fault()
        if fault == "crashes" or (fault == "crashes-deep" and is_deep):
            os.abort()
        if fault == "hangs" or (fault == "hangs-measured" and "launches" not in job.parameters):
            gpu.tell("hanging")
            time.sleep(600)
        for kernel, us, phase in LAUNCHES.get(job.name, LAUNCHES["short"]):
            with gpu.nvtx(f"phase:{phase}"):
                gpu.launch(kernel, us=us)
        gpu.sync()

    return run
