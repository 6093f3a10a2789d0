"""What recording costs the program: bare, KernelSight, nsys with GPU metrics and torch.profiler, in turn on one GPU.

python benchmarks/overhead.py [--rounds 3] [--raw OUT.json]
"""

import argparse
import json
import statistics
import subprocess
import sys
import tempfile
from pathlib import Path

from tools import under_kernelsight, under_nsys

LAUNCHES_IN_A_STEP = 10


def main() -> None:
    parser = argparse.ArgumentParser()
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--raw", type=Path, help="also save every timing here")
    options = parser.parse_args()

    with tempfile.TemporaryDirectory() as folder:
        result, capture = Path(folder, "result.json"), Path(folder, "run.ksight")
        program = [sys.executable, str(Path(__file__).with_name("workloads.py")), str(result)]
        commands = {
            "bare": program,
            "KernelSight": [*under_kernelsight(capture), *program],
            "nsys": [*under_nsys(Path(folder, "nsys"), "--gpu-metrics-devices=cuda-visible"), *program],
        }
        once = {
            "KernelSight --ops": [*under_kernelsight(capture, "--ops"), *program],
            "torch.profiler": [*program, "--torch-profiler"],
        }
        runs: dict[str, list[dict]] = {tool: [] for tool in commands | once}
        for tool, command in [*commands.items()] * options.rounds + [*once.items()]:
            finished = subprocess.run(command, capture_output=True, text=True)
            if finished.returncode:
                raise SystemExit(f"{tool} failed:\n{finished.stderr}")
            if tool.startswith("KernelSight"):
                report = json.loads(finished.stdout)
                assert report["complete"] and report["counters"]["samples"], report["warnings"]
            runs[tool].append(json.loads(result.read_text()))
            if options.raw:
                options.raw.write_text(json.dumps(runs))
    show(runs)


def show(runs: dict[str, list[dict]]) -> None:
    def launch_us(run: dict) -> float:
        return 1e6 * statistics.median(run["launch_bound"]) / LAUNCHES_IN_A_STEP

    def typical(tool: str, workload: str) -> float:
        """The median over rounds. Within a round, training steps are averaged, so that no pause is left out."""
        each = [launch_us(run) if workload == "launch" else 1e3 * statistics.mean(run[workload]) for run in runs[tool]]
        return statistics.median(each)

    print(runs["bare"][0]["gpu"])
    print(f"{'':20}{'us a launch':>20}{'transformer, ms':>20}{'ResNet-18, ms':>20}   us by round")
    added = {tool: typical(tool, "launch") - typical("bare", "launch") for tool in runs}
    for tool in runs:
        cells = [f"{typical(tool, 'launch'):.2f} ({added[tool]:+.2f})"]
        for workload in ("transformer", "resnet"):
            cells.append(
                f"{typical(tool, workload):.2f} ({typical(tool, workload) / typical('bare', workload) - 1:+.1%})"
            )
        rounds = " ".join(f"{launch_us(run):.2f}" for run in runs[tool])
        print(f"{tool:20}" + "".join(f"{cell:>20}" for cell in cells) + f"   {rounds}")
    print(f"KernelSight adds {added['KernelSight'] / added['nsys']:.2f} times what nsys adds to a launch.")


if __name__ == "__main__":
    main()
