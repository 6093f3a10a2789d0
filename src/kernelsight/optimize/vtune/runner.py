"""The program that VTune starts. Collection is paused until compiling and autotuning are over."""

import subprocess
import sys
from pathlib import Path

import torch

from kernelsight.core.errors import KernelSightError, MachineError
from kernelsight.problem.files import candidate_class, described, load_module, problem_in


def run(
    kernel: str, problem_file: str, device: str, dtype: str, warmup: str, iterations: str, vtune: str, result: str
) -> None:
    backend = getattr(torch, torch.device(device).type)
    if not backend.is_available():
        raise MachineError(f"PyTorch sees no {device} device. Install its XPU build, and Intel's GPU driver.")
    backend.set_device(torch.device(device).index or 0)
    module = load_module(Path(kernel))
    problem_module = module if problem_file == kernel else load_module(Path(problem_file))
    problem = problem_in(problem_module, Path(problem_file), ("Model", "ModelNew"))
    precision = getattr(torch, dtype) if dtype else None
    model = candidate_class(module)(*problem.get_init_inputs()).to(device, precision).eval()
    inputs = [
        value.to(device, precision if value.is_floating_point() else None) if torch.is_tensor(value) else value
        for value in problem.get_inputs()
    ]

    def call(times: str) -> None:
        with torch.no_grad():
            for _ in range(int(times)):
                model(*inputs)
        backend.synchronize()

    call(warmup)
    resumed = subprocess.run([vtune, "-command", "resume", "-r", result], capture_output=True, text=True, timeout=60)
    if resumed.returncode:
        raise MachineError(f"VTune did not resume collecting: {resumed.stderr.strip()}")
    call(iterations)


if __name__ == "__main__":
    try:
        run(*sys.argv[1:-1])
    except Exception as error:
        ours = isinstance(error, KernelSightError)
        message = str(error) if ours else f"{sys.argv[1]} raised {described(error)}"
        code = error.exit_code if isinstance(error, KernelSightError) else 1
        Path(sys.argv[-1]).write_text(f"{code} {message}", encoding="utf-8", errors="replace")
        sys.exit(code)
