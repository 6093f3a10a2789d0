"""Findings from VTune's rows. The thresholds are those of Xe-Forge's profiler."""

from collections.abc import Iterator

from kernelsight.core.findings import Finding
from kernelsight.core.units import percent, size
from kernelsight.optimize.vtune.report import Task

OVERHEAD_SHARE = 0.3
LOW_OCCUPANCY = 50

_MISSES = (
    ("l3_misses", 50, "xpu-l3-misses", "L3 accesses", "Swizzle tiles on a 1D grid, and load by tensor descriptor."),
    (
        "load_store_l3_misses",
        50,
        "xpu-load-store-misses",
        "the load-store cache's requests to L3",
        "Have neighbouring threads read neighbouring addresses, or load by tensor descriptor.",
    ),
    (
        "instruction_misses",
        30,
        "xpu-instruction-misses",
        "instruction fetches from L3",
        "Shrink the kernel's code: unroll less, or lower BLOCK_K.",
    ),
)
_LIMITS = {
    "work_size_limit": ("the work size", "Launch more programs, or make the kernel persistent."),
    "local_memory_limit": ("shared local memory", "Use smaller tiles or fewer stages."),
    "barrier_limit": ("barriers", "Lower num_warps, or synchronise less often."),
}


def advise(tasks: list[Task]) -> list[Finding]:
    """About PyTorch's overhead, and the longest kernel that is not overhead. `tasks` are longest first."""
    findings = []
    total, overhead = sum(task.time_ns for task in tasks), sum(task.time_ns for task in tasks if task.overhead)
    if overhead > OVERHEAD_SHARE * total:
        findings.append(
            Finding(
                "xpu-overhead-kernels",
                f"PyTorch's fills, casts and copies take {percent(overhead, total)} of the GPU's time.",
                "Pack the weights to bf16 once, outside forward(), and fuse the other casts into your kernel.",
                time_ns=overhead,
                evidence={"share": overhead / total},
            )
        )
    if main := next((task for task in tasks if not task.overhead), None):
        for identity, message, remedy, keys in _rules(main.figures):
            evidence = {key: main.figures[key] for key in keys if key in main.figures}
            findings.append(Finding(identity, message, remedy, evidence=evidence, kernel=main.name))
    return findings


def warnings(tasks: list[Task]) -> list[str]:
    if not tasks:
        return ["VTune saw no GPU kernels."]
    if any(task.figures.get(key) for task in tasks for key in ("active", "stalled")):
        return []
    return [
        "The report has no hardware counters, so stalls and caches were not checked. "
        "With the xe driver, an administrator allows them with: sysctl dev.xe.observation_paranoid=0"
    ]


def _rules(figures: dict[str, float]) -> Iterator[tuple[str, str, str, tuple[str, ...]]]:
    if spilled := figures.get("spill_bytes"):
        remedy = "Put grf_mode='256' in the triton.Config, use smaller tiles, or load values nearer to their use."
        yield "xpu-register-spills", f"It spills {size(spilled)} of registers.", remedy, ("spill_bytes",)
    if (active := figures.get("active")) is not None:
        if (stalled := figures.get("stalled", 0)) > active:
            message = f"The vector engines are stalled {stalled:.0f}% of the time, and active {active:.0f}%."
            remedy = "Move fewer bytes: pack operands to bf16, load by tensor descriptor, and swizzle tiles."
            yield "xpu-stalled", message, remedy, ("stalled", "active")
        if (idle := figures.get("idle", 0)) > 30 > active and (active or stalled):
            message = f"The vector engines are idle {idle:.0f}% of the time, and active {active:.0f}%."
            yield "xpu-idle", message, "Launch more tiles, or make the kernel persistent.", ("idle", "active")
    yield from _occupancy(figures)
    for key, limit, identity, what, remedy in _MISSES:
        if figures.get(key, 0) > limit:
            yield identity, f"{figures[key]:.0f}% of {what} miss.", remedy, (key,)


def _occupancy(figures: dict[str, float]) -> Iterator[tuple[str, str, str, tuple[str, ...]]]:
    keys = ("occupancy", "peak_occupancy", *_LIMITS)
    tightest = min(_LIMITS, key=lambda key: figures.get(key, 100))
    occupancy = figures.get("occupancy") or figures.get("peak_occupancy")
    if figures.get(tightest, 100) < 100:
        cause, remedy = _LIMITS[tightest]
        yield "xpu-low-occupancy", f"Occupancy is held to {figures[tightest]:.0f}% by {cause}.", remedy, keys
    elif occupancy and occupancy < LOW_OCCUPANCY:
        yield "xpu-low-occupancy", f"Occupancy is {occupancy:.0f}%.", "Try larger tiles, with more warps.", keys
