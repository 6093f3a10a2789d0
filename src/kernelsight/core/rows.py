"""The rows of the dataset's input tensor: the schema's 24, in its order, and then those that only sampling gives."""

from dataclasses import dataclass
from typing import Literal

from kernelsight.core import metrics
from kernelsight.core.channels import CHANNELS as SAMPLED

Rule = Literal["rate", "ratio"]
"""How a figure for a whole kernel fills a bin. Both weigh kernels by overlap; idle time dilutes only a rate."""

Source = Literal["ncu", "nsys", "nvbit", "extra"]
"""The tool that the schema credits with a row, which names its side tensor and its picture."""


@dataclass(frozen=True, slots=True)
class Row:
    name: str
    divisor: float
    source: Source
    live: str | None = None
    """A name from `core.channels`."""
    deep: tuple[str, ...] = ()
    """Metrics of a replayed kernel, best first."""
    classes: tuple[str, ...] = ()
    """Or the fingerprint's classes whose share of executed instructions it is."""
    rule: Rule = "rate"


def _pipe(name: str, live: str | None) -> Row:
    return Row(f"pipe: {name}", 100, "ncu", live, metrics.UNITS[name])


def _ratio(name: str, divisor: float, metric: str, source: Source = "ncu") -> Row:
    return Row(name, divisor, source, deep=(metric,), rule="ratio")


def _system(name: str, live: str, *deep: str) -> Row:
    return Row(f"{name} [Throughput %]", 100, "nsys", live, deep)


def _dram(direction: str) -> Row:
    deep = (f"dram__bytes_{direction}.{roll_up}.pct_of_peak_sustained_elapsed" for roll_up in ("sum", "avg"))
    return _system(f"DRAM {direction.title()} Bandwidth", f"dram_{direction}", *deep)


def _sass(name: str, classes: str) -> Row:
    return Row(f"sass_{name}", 1, "nvbit", classes=tuple(classes.split()), rule="ratio")


COALESCING = _ratio(
    "gmem_coalesce_ratio", 8, "l1tex__average_t_sectors_per_request_pipe_lsu_mem_global_op_ld.ratio", "nvbit"
)
PREDICATED_ON = _ratio("pred_on_per_inst_ratio", 32, metrics.WORKING_THREADS)

CHANNELS: tuple[Row, ...] = (
    Row("pipe: tensor_op_hmma", 100, "ncu", "tensor", metrics.UNITS["tensor"][::-1]),
    _pipe("xu", "xu"),
    _pipe("fma", "fma"),
    _pipe("alu", "alu"),
    _pipe("lsu", "lsu"),
    _pipe("cbu", None),
    _pipe("tma", None),
    _ratio("hit: l2", 100, metrics.L2_HIT_RATE),
    Row("atom: lts_atomic_input_pct", 100, "ncu", deep=(metrics.ATOMIC_INPUT,)),
    _ratio("stall: short_scoreboard", 64, metrics.stall_ratio("short_scoreboard")),
    _ratio("stall: barrier", 64, metrics.stall_ratio("barrier")),
    PREDICATED_ON,
    COALESCING,
    _system("SMs Active", "sm_active", "sm__cycles_active" + metrics.ELAPSED),
    _dram("read"),
    _dram("write"),
    _system("Tensor Active", "tensor", "sm__pipe_tensor_cycles_active" + metrics.ELAPSED, *metrics.UNITS["tensor"]),
    _sass("compute_fma", "alu_fp32"),
    _sass("compute_tensor", "tensor_wgmma"),
    _sass("memory_global", "ld_global st_global"),
    _sass("memory_shared", "ld_shared st_shared"),
    _sass("memory_tma", "special"),
    _sass("control", "branch call ret"),
    _sass("misc", "alu_int barrier membar ld_local st_local other"),
)

EXTRAS: tuple[Row, ...] = tuple(
    Row(f"live: {channel.name}", 100, "extra", channel.name)
    for channel in SAMPLED
    if all(row.live != channel.name for row in CHANNELS)
)

TABLE: tuple[Row, ...] = (*CHANNELS, *EXTRAS)
NAMES: tuple[str, ...] = tuple(row.name for row in CHANNELS)
