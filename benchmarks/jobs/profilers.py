"""Times one script bare and under each profiler, in a process each."""

import json
from pathlib import Path

from jobs.recordings import recorder
from jobs.running import Failure, Settings
from kernelsight.record import driver
from kernelsight.record.cupti import PATH_VARIABLE, require_cupti
from tools import under_nsys

OWN_CUPTI = "KernelSight, torch's"
"""With the CUPTI that is installed beside torch, in place of the shipped one."""


def in_turn(
    settings: Settings, script: str, tools: list[str], *arguments: str, cores: list[int] | None = None
) -> dict[str, list[dict]]:
    """The script's results under each tool that ran. The tool is confined to the cores too."""
    capture = settings.folder / f"{Path(script).stem}.ksight"
    confined = ["taskset", "-c", ",".join(map(str, cores))] if cores else []

    def measure(tool: str) -> dict:
        flags = ["--torch-profiler"] if tool == "torch.profiler" else []
        result, output = settings.result_of(script, *arguments, *flags, under=[*confined, *_prefix(tool, capture)])
        if tool.startswith("KernelSight"):
            report = json.loads(output)
            result["samples"] = report["counters"]["samples"]
            settings.expect(
                tool, {"records": report["complete"], "counters": result["samples"], "lines": report["lines"]}
            )
        return result

    runs: dict[str, list[dict]] = {}
    for tool, result in settings.each(tools, measure):
        runs.setdefault(tool, []).append(result)
        print(f"  {tool}: {result['summary']}")
    if not runs.keys() >= {"bare", "KernelSight"}:
        raise Failure("there is nothing to compare")
    return runs


def _prefix(tool: str, capture: Path) -> list[str]:
    if tool == "nsys":
        return under_nsys(capture.with_suffix(""), "--gpu-metrics-devices=cuda-visible")
    if tool == OWN_CUPTI:
        return ["env", f"{PATH_VARIABLE}={require_cupti(driver.cuda_version()[0])}", *recorder(capture)]
    if tool.startswith("KernelSight"):
        return recorder(capture, *tool.split()[1:])
    return []
