"""The few sentences that open a report."""

from collections import Counter

from kernelsight.analysis.summary import Summary
from kernelsight.core.units import counted, duration, percent, size


def hardware(summary: Summary) -> str:
    """`2 x NVIDIA H200, 2 processes`."""
    names = Counter(device.name or "GPU" for device in summary.manifest.devices)
    parts = [name if count == 1 else f"{count} x {name}" for name, count in names.items()]
    return ", ".join(parts + [counted(len(summary.ranks), "process")] * (len(summary.ranks) > 1))


def headline(summary: Summary) -> list[str]:
    if sampled := sum(gpu.sampled_ns for gpu in summary.sampled):
        share = percent(sum(gpu.busy_ns for gpu in summary.sampled), sampled)
        return [f"Counters without launches: busy for {share} of the {duration(sampled)} that was sampled."]
    lines = [f"{counted(summary.launches, 'launch')}, {duration(summary.kernel_time_ns)} of kernel time."]
    if span := sum(device.span_ns for device in summary.devices.values()):
        busy, count = sum(device.busy_ns for device in summary.devices.values()), len(summary.devices)
        lines[0] += f" {'The GPU was' if count == 1 else 'The GPUs were'} busy for {percent(busy, span)}"
        lines[0] += f" of {duration(span / count)}."
    beside = []
    if transfers := summary.transfers.values():
        count, time, moved = (sum(kind[key] for kind in transfers) for key in ("count", "time_ns", "bytes"))
        beside.append(f"{duration(time)} in {counted(count, 'transfer')}" + f" ({size(moved)})" * bool(moved))
    if summary.graphs["launches"]:
        graphs = counted(summary.graphs["launches"], "graph launch")
        beside.append(f"{duration(summary.graphs['time_ns'])} in {graphs} without kernel records")
    if idle := sum(device.idle_ns for device in summary.devices.values()):
        beside.append(f"{duration(idle)} idle")
    if beside:
        lines.append(f"Beside kernels: {', '.join(beside)}.")
    if steps := summary.steps:
        warm_up = f", {steps.warm_up:,} of them warm-up" if steps.warm_up else ""
        lines.append(
            f"{counted(steps.count, 'step')} of {counted(steps.launches, 'launch')}{warm_up}. A typical one "
            f"takes {duration(steps.typical_ns)}, with {duration(steps.kernel_time_ns)} of kernel time."
        )
    return lines
