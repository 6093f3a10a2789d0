"""What passes between the judge and its two workers, besides the files of tensors."""

from dataclasses import dataclass, field
from pathlib import Path
from typing import Literal

from kernelsight.core.findings import Finding
from kernelsight.core.findings.catalogue import remedy_for
from kernelsight.problem.domain import Interval

ARGUMENTS, INPUTS, STATE, OUTPUTS = "arguments.pt", "inputs.pt", "state.pt", "outputs.pt"
BUFFER, GRADIENT = "the buffer ", "the gradient of "
"""How the names begin of what is compared besides the outputs."""
SMALL_BYTES = 64 << 20
"""Copies of less than this are too small to be worth avoiding."""
Variant = Literal[
    "given", "signed", "negative", "larger", "smaller", "huge", "nudged", "spliced", "odd", "odd rows", "few rows"
]


@dataclass(frozen=True)
class CheckCase:
    title: str
    variant: Variant = "given"
    fault: str = "wrong-output"
    """What a wrong answer here is called, if nothing else explains it."""
    in_place: bool = False
    """The inputs go where the previous call's were."""
    other_mode: bool = False
    config: int | None = None
    """Every autotuned kernel takes its configuration of this index."""
    backward: bool = False


@dataclass(frozen=True)
class ParameterInfo:
    """A parameter or a buffer."""

    name: str
    shape: tuple[int, ...]
    checksum: int | None
    """Of its first values. None if they are all the same."""
    fill: complex | None = None
    """The value that they all have."""
    learned: bool = True


@dataclass(frozen=True)
class BaselineTraits:
    """How the baseline behaves."""

    parameters: list[ParameterInfo]
    training: bool
    """The mode in which it is judged and timed."""
    drops_out: bool
    """It is random in training mode alone."""
    random_in_training: bool
    random: bool
    """In the mode in which it is judged."""
    constant: bool
    not_finite: float
    """The share of its output."""
    free: list[int]
    """The inputs whose values may be varied."""
    changed_inputs: list[int]
    changed_state: list[str]
    bits: int
    """Of its narrowest floating-point type."""
    bounds: dict[int, Interval] = field(default_factory=dict)
    """For the free inputs that may not take every value."""
    differentiated: list[int] = field(default_factory=list)
    """The inputs whose gradients are compared."""
    peak_bytes: int = 0
    """What one call holds at most, with its inputs and parameters. On a CPU, without what it makes on the way."""


@dataclass(frozen=True)
class Fault:
    id: str
    message: str
    line: int | None = None
    has_other_kernels: bool = False
    """At the real sizes it launches kernels that the scaled-down ones did not."""

    def finding(self, file: Path) -> Finding:
        return Finding(self.id, self.message, remedy_for("bench", self.id), file=str(file), line=self.line)


@dataclass
class CallReport:
    """What a candidate did in a call, whatever its answer."""

    faults: list[Fault] = field(default_factory=list)
    side_effects: list[Fault] = field(default_factory=list)
    """Faults that matter once the answer is right. A wrong answer may have a better name for them."""
    kernels: list[str] = field(default_factory=list)
    configs: int = 0
    """The most that any autotuned kernel had to choose from."""
    config: str = ""
    precision: dict[str, int | None] = field(default_factory=dict)
    """Each change, with its line."""
    skipped: bool = False
    """A launch was left out, as asked."""
    elapsed_ns: int = 0
    peak_bytes: int | None = None
    differentiable: list[int] = field(default_factory=list)
    """The outputs whose gradients it passed back, by position."""
    forward_only: str = ""
    """Why it has no backward pass, if one was asked for."""


@dataclass(frozen=True)
class CheckOutcome:
    ok: bool
    message: str = ""
    digest: int = 0
    malformed: bool = False
    """The outputs have another number, shape or type."""
    wrong: int = 0
    not_finite: int = 0
    max_error: float = 0
    scale: float = 0
    first: tuple[int, ...] | None = None
    subject: str = ""
    """The output, buffer or gradient that is wrong."""
    missing: tuple[str, ...] = ()
    """The gradients that the baseline has and the candidate does not."""
    uncertain: bool = False
    """The baseline's own error might explain it, and could not be found."""
    allclose: bool | None = None
    """What KernelBench's test says, if it was asked."""
    tolerance_used: float = 0

    @property
    def slight(self) -> bool:
        """Rounding could explain it."""
        return not self.malformed and not self.not_finite and self.max_error <= 0.2 * self.scale

    def unknown_error(self) -> Fault:
        message = f"Its {self.message}. Rounding may explain that, and the baseline could not be run in a wider type."
        return Fault("cannot-run", message)
