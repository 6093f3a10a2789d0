"""What the judge is asked, and what it answers."""

import math
import re
from dataclasses import asdict, dataclass, field
from typing import Any, Literal

from kernelsight.core.errors import InputError
from kernelsight.core.findings import Finding

DTYPES = {"fp32": "float32", "fp16": "float16", "bf16": "bfloat16"}


@dataclass(frozen=True)
class Settings:
    """How to judge. A value that `bench` would refuse is an InputError.

    Args:
        device: cuda, xpu (either may have an index), cpu, or auto for the first of them that this machine has.
        dtype: Both models and their inputs are cast to it.
        tolerance: Relative to the output's scale. By default, it follows the output's type.
        limit_s: For each call of either model, compiling included.
        rounds: The most timed calls of each model.
        seed: Repeats a run's inputs. By default, one is drawn.
        odd_shapes: Whether to also check shapes one short of the problem's.
        triton_baseline: The baseline is itself a kernel, so it is neither compiled nor run in fp64.
        baseline_us: A time to compare with, in place of the measured one.
        compiler: The backend of the `torch.compile` to compare with, or None for no such comparison.
        audit_over: A larger speed-up is judged again.
        profile: Whether to add what a profile finds inside the candidate's kernels.
        brief: Only the problem's own inputs, random parameters and timed calls against eager. It only ranks.
        time_cpu: Report a CPU's times too. They mean nothing for an interpreted kernel, and serve to test the timing.
        backward: Time the forward and backward passes together. A candidate must then give every gradient.
        max_autotune: Also compare with `torch.compile(mode="max-autotune")`, which may take minutes to compile.
        budget_s: For the whole run. What is not proven by then stays unproven.
    """

    device: str = "auto"
    dtype: str | None = None
    tolerance: float | None = None
    limit_s: float = 120
    rounds: int = 50
    seed: int | None = None
    odd_shapes: bool = True
    triton_baseline: bool = False
    baseline_us: float | None = None
    compiler: str | None = "inductor"
    audit_over: float = 5
    profile: bool = False
    brief: bool = False
    time_cpu: bool = False
    backward: bool = False
    max_autotune: bool = False
    budget_s: float | None = None

    @property
    def reports_times(self) -> bool:
        return self.device != "cpu" or self.time_cpu

    def __post_init__(self) -> None:
        if not re.fullmatch(r"auto|cpu|(cuda|xpu)(:(0|[1-9][0-9]?))?", self.device):
            raise InputError(f"--device takes cuda, cuda:N, xpu or cpu, not {self.device!r}.")
        if self.dtype is not None:
            if self.dtype not in (*DTYPES, *DTYPES.values()):
                raise InputError(f"--dtype takes {', '.join(DTYPES)}, not {self.dtype!r}.")
            object.__setattr__(self, "dtype", DTYPES.get(self.dtype, self.dtype))
        if self.tolerance is not None and not 0 <= self.tolerance < 1:
            raise InputError(f"--tolerance takes a share from 0 to under 1, such as 1e-2, not {self.tolerance:g}.")
        if self.baseline_us is not None and not 0 < self.baseline_us < math.inf:
            raise InputError(f"--baseline-us takes a time above zero, not {self.baseline_us:g}.")
        if not self.limit_s > 0:
            raise InputError("--time-limit must be above zero.")
        if self.budget_s is not None and not self.budget_s > 0:
            raise InputError("--budget must be above zero.")
        if self.budget_s is not None and self.profile:
            raise InputError("--profile cannot be held to a --budget. Give one of them.")


@dataclass(frozen=True)
class Timing:
    """Medians with a cold cache. An interval holds the ratio with 95% confidence."""

    rounds: int
    baseline_us: float
    candidate_us: float
    speedup: float
    interval: tuple[float, float]
    verified: bool = True
    """False if the baseline's time was given and not measured."""
    compiled_us: float | None = None
    speedup_over_compiled: float | None = None
    interval_over_compiled: tuple[float, float] | None = None
    audited: bool = False
    backward: bool = False
    """Each time is that of a forward and a backward pass."""
    stock_us: dict[str, float] = field(default_factory=dict)
    """By name, each way of running the baseline that was timed."""
    best_stock: str | None = None
    """The fastest of those that have the candidate's precision or better."""
    speedup_over_best_stock: float | None = None
    interval_over_best_stock: tuple[float, float] | None = None
    tf32_us: float | None = None
    """The eager baseline's time with TF32 allowed, if it is in fp32."""
    baseline_peak_bytes: int | None = None
    candidate_peak_bytes: int | None = None
    """In one call, with its inputs and parameters."""
    roofline_us: float | None = None
    roofline_share: float | None = None
    """`roofline_us` over the candidate's time."""
    stock_intervals: dict[str, tuple[float, float]] = field(default_factory=dict)
    """For the speed-up over each of `stock_us`."""
    stock_less_precise: tuple[str, ...] = ()
    """Those of `stock_us` that have less precision than the candidate, and so cannot be the best."""


@dataclass
class Verdict:
    device: str
    seed: int
    correct: bool | None = None
    """None if it is proven neither right nor wrong. The first of `not_checked` says why."""
    timing: Timing | None = None
    findings: list[Finding] = field(default_factory=list)
    """Those that make it wrong come first."""
    checked: list[str] = field(default_factory=list)
    not_checked: list[str] = field(default_factory=list)
    max_error: float | None = None
    """The largest in any check that passed, as a share of the output's scale."""
    kernels: list[str] = field(default_factory=list)
    precision: list[str] = field(default_factory=list)
    """Where the candidate computes with other precision than the baseline."""
    scaled_down: dict[int, int] | None = None
    """If a scaled-down problem was judged: what was put for each size."""
    gradients: Literal["checked", "partial", "forward only"] | None = None
    """None if the check was not reached, or the baseline has no gradients."""
    kernelbench_allclose: bool | None = None
    """Whether KernelBench's own test passes, on the problem's own inputs and parameters."""
    judge_peak_bytes: dict[str, int] | None = None
    """The most GPU memory that the `baseline` and `candidate` processes held, and one `call` of the baseline.
    `backward` is the baseline's forward and backward pass, at the size where gradients were compared."""
    tolerance_used: float | None = None
    """In the checks that passed, the largest error as a share of what its element is allowed."""

    @property
    def speedup(self) -> float | None:
        return self.timing.speedup if self.timing else None

    @property
    def baseline_us(self) -> float | None:
        return self.timing.baseline_us if self.timing else None

    @property
    def candidate_us(self) -> float | None:
        return self.timing.candidate_us if self.timing else None

    def to_json(self) -> dict[str, Any]:
        times = {"speedup": self.speedup, "baseline_us": self.baseline_us, "candidate_us": self.candidate_us}
        return {"correct": self.correct, **times, **asdict(self)}
