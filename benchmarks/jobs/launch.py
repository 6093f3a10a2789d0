"""The time that each profiler adds to the launch of a tiny kernel, from 30 Python frames deep."""

import statistics
from collections.abc import Callable

from jobs.profilers import OWN_CUPTI, in_turn
from jobs.running import Failure, Settings

TARGET = 0.7
LOOPS = ("in place", "allocating")


def run(settings: Settings) -> dict:
    tools = ["bare", "KernelSight", OWN_CUPTI, "nsys"] * settings.rounds + ["KernelSight --ops", "torch.profiler"]
    runs = in_turn(settings, "workloads.py", tools, *LOOPS)
    added = {loop: show(runs, loop) for loop in LOOPS}
    if "nsys" not in runs:
        raise Failure("the target is set by nsys, which did not run")
    for loop in LOOPS:
        ours, theirs = added[loop]["KernelSight"], added[loop]["nsys"]
        print(f"{loop}: KernelSight adds {ours / theirs:.2f} times what nsys adds")
        settings.judge(
            f"a launch ({loop}) gains at most {TARGET} times what nsys adds", theirs > 0 and ours <= TARGET * theirs
        )
    return runs


def show(runs: dict[str, list[dict]], loop: str) -> dict[str, float]:
    """Returns the microseconds that each tool adds. A round's figure is its mean, so that no pause is left out."""

    def by_round(tool: str, average: Callable[[list[float]], float]) -> list[float]:
        return [1e6 * average(run[loop]) / run["launches_in_a_range"] for run in runs[tool]]

    def added(tool: str, average: Callable[[list[float]], float]) -> float:
        return statistics.median(by_round(tool, average)) - statistics.median(by_round("bare", average))

    print(f"{runs['bare'][0]['gpu']}, {loop}: us a launch")
    print(f"{'':20}{'mean':>8}{'added':>8}{'to the median':>15}   by round")
    for tool in runs:
        means = by_round(tool, statistics.mean)
        print(
            f"{tool:20}{statistics.median(means):8.2f}{added(tool, statistics.mean):+8.2f}"
            f"{added(tool, statistics.median):+15.2f}  ",
            *(f"{mean:.2f}" for mean in means),
        )
    return {tool: added(tool, statistics.mean) for tool in runs}
