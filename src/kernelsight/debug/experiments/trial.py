"""What travels to a trial's process, and what comes back."""

from collections.abc import Collection
from dataclasses import dataclass, field, replace
from typing import Any, Literal

from kernelsight.debug.result import Diagnosis, Gradients, Subject
from kernelsight.debug.source_lines import SourceLine
from kernelsight.toolchain.interpreter import Options

Sizes = dict[str, int]
Layout = Literal["contiguous", "transposed", "sliced", "padded", "broadcast"]
Sign = Literal["negative", "positive"]
Status = Literal[
    "right", "wrong", "fault", "deadlock", "compile", "raised", "timeout", "crashed", "skipped", "needs-gpu"
]


MARGINAL = 10
"""An error within this multiple of the tolerance may be only rounding."""
Parameter = tuple[str, str | None]
"""A kernel's name, and that of one of its parameters."""


@dataclass(frozen=True)
class Trial:
    sizes: Sizes
    device: str = "cpu"
    options: Options = field(default_factory=Options)
    layout: Layout | None = None
    values: Sign | Literal["large", "uniform", "uniform again"] | None = None
    only: int | None = None
    """The one input that `layout` or `values` applies to."""
    dirty: bool = False
    """Uninitialised allocations are poisoned. Otherwise they hold zeros, the luck that lets a faulty kernel pass."""
    dirty_at: SourceLine | None = None
    """The one allocation that is poisoned."""
    second_call: bool = False
    """`run` is first called with other values."""
    repeats: int = 1
    guards: bool = False
    dense_arguments: bool = False
    """Strided tensors are copied to contiguous ones as they are passed to a kernel."""
    regrid: tuple[int, int, int] | None = None
    """A launch by its number, an axis of its grid, and how many programs are added along it."""
    recount: tuple[int, int] | None = None
    """An integer argument of any launch, by its value, and the value that it gets."""
    retile: tuple[str, str, int] | None = None
    """A kernel, one of its constexpr parameters, and the value that it gets."""
    strict: bool = False
    """The tolerance follows each output's own type, however narrow the inputs are."""
    gradients: Gradients | None = None
    """These are compared in place of the output."""
    upstream: float | None = None
    """One value for all of the upstream gradient, in place of random ones."""
    training: Literal["output", "all"] | None = None
    """A problem's models are called in training mode. `all` also compares what that leaves behind."""
    watch: bool = False
    batched: bool = False
    """Programs run in lock step where they can. That is far quicker for a long grid, and notes no accesses."""
    usual_strides: bool = False
    """A contiguous tensor gives the strides of a new one. On an axis of length 1, its own may be anything."""

    @property
    def subject(self) -> Subject:
        return "gradients" if self.gradients else "training" if self.training else "output"

    @property
    def opposite_order(self) -> str:
        return "reversed" if self.options.order == "forward" else "forward"

    def changed(self, **changes: Any) -> "Trial":
        """With other values for its own fields, or for those of its `options`."""
        options = {name: changes.pop(name) for name in list(changes) if hasattr(self.options, name)}
        return replace(self, options=replace(self.options, **options), **changes)


@dataclass
class LaunchSummary:
    kernel: str
    site: SourceLine
    """The call in the wrapper."""
    parameters: list[str]
    integers: dict[str, int]
    constants: dict[str, int]
    inputs: dict[str, int]
    """The parameters that were given one of the case's inputs, and which."""
    sources: dict[str, int]
    """Those, and in a watched trial the ones that were given a copy of an input."""
    upstream: list[str]
    """The parameters that were given the upstream gradient."""
    strided: list[str]
    expanded: list[str]
    """The parameters whose tensors have an axis of stride 0, so that several elements share one address."""
    shapes: list[tuple[int, ...]]
    strides: list[tuple[int, ...]]
    """Of each tensor."""
    grid: tuple[int, ...] = ()


@dataclass
class Outcome:
    status: Status
    message: str = ""
    site: SourceLine = field(default_factory=SourceLine)
    excess: float = 0.0
    """The largest error as a multiple of what is allowed."""
    rms: float = 0.0
    """Against fp64, in units of the output's scale times its type's epsilon."""
    share: float = 0.0
    """Of the elements that are wrong."""
    region: str = ""
    error_map: list[str] = field(default_factory=list)
    digest: int = 0
    magnitude: float = 0.0
    """The sum of the reference's absolute values, for gradients or where the trial changed the inputs' values."""
    admits_tf32: bool = False
    """The tolerance is at least as wide as TF32's rounding."""
    all_zero: bool = False
    """Of all that `run` gave, where that is gradients."""
    empty_sequences: bool = False
    """An input looks like the offsets of sequences, and two of them are equal."""
    varies: bool = False
    elements: int = 0
    seconds: float = 0.0
    """In `run`, without compiling."""
    tensors: dict[int, tuple[int, ...]] = field(default_factory=dict)
    """The shapes of the inputs, by position."""
    strided: list[int] = field(default_factory=list)
    changed: list[int] = field(default_factory=list)
    changed_at: dict[int, SourceLine] = field(default_factory=dict)
    """The line of the wrapper on which torch first wrote to an input."""
    strides_read: list[int] = field(default_factory=list)
    """The inputs that were asked for every one of their strides."""
    odd_strides: list[SourceLine] = field(default_factory=list)
    """The lines that asked a contiguous tensor for a stride, and got another than a new one would give."""
    allocations: list[SourceLine] = field(default_factory=list)
    kept: list[SourceLine] = field(default_factory=list)
    """The lines of `run` that the first call ran and the second did not."""
    launches: list[LaunchSummary] = field(default_factory=list)
    configurations: int = 1
    distinct_configurations: list[int] = field(default_factory=list)
    """The numbers of those that give a kernel constants which no earlier one did."""
    mixed_types: bool = False
    """An output is wider than an input, whose type set its tolerance."""
    differentiates: bool = False
    """`run` calls a backward pass itself."""
    lines_run: set[SourceLine] = field(default_factory=set)
    """Of the wrapper, where the trial was watched."""
    tiles: list[int] = field(default_factory=list)
    loops: list[SourceLine] = field(default_factory=list)
    regions: list[set[SourceLine]] = field(default_factory=list)
    """The lines of each loop's body and each branch."""
    lost_uses: dict[Parameter, SourceLine] = field(default_factory=dict)
    """For an input that a kernel never reads, the line in a dropped branch that would have used it."""
    bounds: list[str] = field(default_factory=list)
    """The integer parameters that a bare `arange` is compared with."""
    addresses: dict[SourceLine, SourceLine] = field(default_factory=dict)
    """For a load or a store, the nearest line that scales or advances its address."""
    unused: list[tuple[str, str]] = field(default_factory=list)
    """Each kernel's integer parameters that it makes no use of."""
    elastic: list[tuple[str, int]] = field(default_factory=list)
    """Each kernel's axes on which it asks for the number of programs, and so is meant for any."""
    narrow_sums: list[SourceLine] = field(default_factory=list)
    carries_narrow_values: bool = False
    """A loop takes a float of 16 bits or fewer from one step to the next."""
    staged_bytes: int = 0
    """A generous guess at the shared memory that a launch needs."""
    accesses: list["AccessSummary"] = field(default_factory=list)
    behind: list[SourceLine] = field(default_factory=list)
    suspects: list[set[SourceLine]] = field(default_factory=list)
    """Groups of the kernels' lines that feed the wrong output, the likeliest first."""
    seen: list[Diagnosis] = field(default_factory=list)
    warnings: list[Diagnosis] = field(default_factory=list)
    not_checked: list[str] = field(default_factory=list)

    @property
    def right(self) -> bool:
        return self.status == "right"

    @property
    def marginal(self) -> bool:
        return 0 < self.excess < MARGINAL

    def mends(self, failure: "Outcome") -> bool:
        """An error that goes from just over the tolerance to just under it was not what the change was about."""
        return self.right and (not failure.marginal or self.excess < failure.excess / 2)

    def parameters_given(self, index: int | None) -> set[Parameter]:
        """Those that were passed this input, or any input for None."""
        return {(one.kernel, name) for one in self.launches for name, at in one.inputs.items() if index in (at, None)}

    def accesses_to(self, parameters: Collection[Parameter]) -> list["AccessSummary"]:
        return [one for one in self.accesses if (one.kernel, one.argument) in parameters]

    @property
    def strides_dropped(self) -> list[int]:
        """The inputs whose rows' stride is passed to a kernel that makes no use of it."""
        return [
            index
            for launch in self.launches
            for index in launch.inputs.values()
            if len(shape := self.tensors.get(index, ())) > 1
            and any((launch.kernel, name) in self.unused for name, n in launch.integers.items() if n == shape[-1])
        ]

    @property
    def silent(self) -> bool:
        """It failed in a way that the user would not be told of."""
        return self.status in ("wrong", "fault", "deadlock", "timeout", "crashed")


@dataclass
class AccessSummary:
    """One line's accesses to one argument."""

    kind: str
    site: SourceLine
    kernel: str
    argument: str | None
    masked: bool = False
    undefined: bool = False
    """Some lanes were masked off, with no `other`."""


@dataclass(frozen=True)
class Fix:
    """One change to the code, and whether it was enough."""

    kind: str
    site: SourceLine
    change: str
    whole: bool = True
    evidence: dict[str, Any] = field(default_factory=dict)
