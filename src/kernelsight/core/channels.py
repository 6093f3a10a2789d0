"""The live hardware counters. Each is a percentage of the chip's peak, and averages over time."""

import math
from collections.abc import Mapping
from dataclasses import dataclass

METRIC_SUFFIX = ".avg.pct_of_peak_sustained_elapsed"


@dataclass(frozen=True, slots=True)
class Channel:
    name: str
    title: str
    metrics: tuple[str, ...]
    """NVIDIA's base metrics that sample it, best first. Chips offer different ones."""
    in_replay: tuple[str, ...] = ()
    """Further ones that Nsight Compute reports. CUPTI offers some for sampling too, where they always read 0."""


def _pipe(name: str, *more: str) -> Channel:
    sampled = (f"sm__inst_executed_pipe_{name}_realtime", f"sm__pipe_{name}_cycles_active_realtime", *more)
    return Channel(
        name, f"{name.upper()} pipe", sampled, (f"sm__inst_executed_pipe_{name}", f"sm__pipe_{name}_cycles_active")
    )


_LSU = "l1tex__data_pipe_lsu_wavefronts"

# Where one pass cannot hold them all, those that come first win.
CHANNELS: tuple[Channel, ...] = (
    Channel("sm_active", "SMs active", ("sm__cycles_active",)),
    Channel("tensor", "Tensor pipe", ("sm__pipe_tensor_cycles_active_realtime",), ("sm__pipe_tensor_cycles_active",)),
    Channel("dram_read", "DRAM read", ("dram__read_throughput", "dramc__read_throughput"), ("dram__bytes_read",)),
    Channel("dram_write", "DRAM write", ("dram__write_throughput", "dramc__write_throughput"), ("dram__bytes_write",)),
    # On GH100, tpc__warps_active_realtime reads half the true share.
    Channel("occupancy", "Occupancy", ("tpc__warps_active_shader_cs_realtime",), ("sm__warps_active",)),
    Channel("issue", "Issue slots", ("sm__inst_executed_realtime",), ("sm__inst_executed",)),
    _pipe("fma", "sm__inst_executed_pipe_fmaheavy_realtime"),
    _pipe("alu"),
    _pipe("xu"),
    Channel("lsu", "LSU pipe", (_LSU,)),
    Channel("shared", "Shared traffic", (f"{_LSU}_mem_shared_realtime", f"{_LSU}_mem_shared")),
    Channel("global", "Global traffic", (f"{_LSU}_mem_lgds", f"{_LSU}_mem_lg")),
    Channel("l2", "L2 traffic", ("lts__t_sectors_realtime", "lts__t_sectors")),
)

CHANNEL_NAMES: tuple[str, ...] = tuple(channel.name for channel in CHANNELS)
COMPUTE_PIPES = ("tensor", "fma", "alu", "xu")


def channels_among(metrics: Mapping[str, float]) -> dict[str, float]:
    """Picks each channel's best percent-of-peak figure from NVIDIA's metrics, named with or without a group prefix."""
    shares = {".".join(name.split(".")[-3:]): value for name, value in metrics.items() if math.isfinite(value)}
    found = {}
    for channel in CHANNELS:
        names = (
            f"{base}.{roll_up}.pct_of_peak_sustained_{cycles}"
            for cycles in ("elapsed", "active")
            for base in (*channel.metrics, *channel.in_replay)
            for roll_up in ("avg", "sum")
        )
        if best := next((name for name in names if name in shares), None):
            found[channel.name] = shares[best]
    return found
