"""What travels to a trial's process, and what comes back."""

from dataclasses import dataclass, field
from typing import Any, Literal, NamedTuple

from kernelsight.debug import origins
from kernelsight.debug.result import Diagnosis
from kernelsight.toolchain.interpreter import Options

Sizes = dict[str, int]
Layout = Literal["contiguous", "transposed", "sliced", "padded", "broadcast"]
Sign = Literal["negative", "positive"]
Status = Literal[
    "right", "wrong", "fault", "deadlock", "compile", "raised", "timeout", "crashed", "skipped", "needs-gpu"
]


class Site(NamedTuple):
    file: str | None = None
    line: int | None = None


@dataclass(frozen=True)
class Trial:
    sizes: Sizes
    device: str = "cpu"
    options: Options = field(default_factory=Options)
    layout: Layout | None = None
    values: Sign | Literal["large", "uniform", "uniform again"] | None = None
    only: int | None = None
    """The one input that `layout` or `values` applies to."""
    fresh: int = 0
    """The byte that fills uninitialised allocations. Zero is the luck that lets a faulty kernel pass."""
    fresh_at: Site | None = None
    """The one allocation that gets it."""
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
    watch: bool = False


@dataclass
class Launched:
    kernel: str
    site: Site
    """The call in the wrapper."""
    parameters: list[str]
    integers: dict[str, int]
    constants: dict[str, int]
    inputs: dict[str, int]
    """The parameters that were given one of the case's inputs, and which."""
    strided: list[str]
    strides: list[tuple[int, ...]]
    """Of each tensor."""
    grid: tuple[int, ...] = ()

    def grid_origin(self, axis: int) -> Site:
        file, line = self.site
        return Site(file, origins.grid_line(file, line, axis)) if file and line else self.site

    def argument_origin(self, name: str, *, follow: bool = True) -> Site:
        file, line = self.site
        if not (file and line):
            return self.site
        return Site(file, origins.argument_line(file, line, self.parameters, name, follow=follow))


@dataclass
class Outcome:
    status: Status
    message: str = ""
    site: Site = field(default_factory=Site)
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
    """The sum of the reference's absolute values, where the trial changed the inputs' values."""
    varies: bool = False
    elements: int = 0
    seconds: float = 0.0
    """In `run`, without compiling."""
    tensors: dict[int, tuple[int, ...]] = field(default_factory=dict)
    """The shapes of the inputs, by position."""
    strided: list[int] = field(default_factory=list)
    changed: list[int] = field(default_factory=list)
    changed_at: dict[int, Site] = field(default_factory=dict)
    """The line of the wrapper on which torch first wrote to an input."""
    strides_read: list[int] = field(default_factory=list)
    """The inputs that were asked for every one of their strides."""
    allocations: list[Site] = field(default_factory=list)
    kept: list[Site] = field(default_factory=list)
    """The lines of `run` that the first call ran and the second did not."""
    launches: list[Launched] = field(default_factory=list)
    configurations: int = 1
    tiles: list[int] = field(default_factory=list)
    loops: list[Site] = field(default_factory=list)
    bounds: list[str] = field(default_factory=list)
    """The integer parameters that a bare `arange` is compared with."""
    addresses: dict[Site, Site] = field(default_factory=dict)
    """For a load, the nearest line that scales or advances its address."""
    unused: list[tuple[str, str]] = field(default_factory=list)
    """Each kernel's integer parameters that it makes no use of."""
    elastic: list[tuple[str, int]] = field(default_factory=list)
    """Each kernel's axes on which it asks for the number of programs, and so is meant for any."""
    narrow_sums: list[Site] = field(default_factory=list)
    staged_bytes: int = 0
    """A generous guess at the shared memory that a launch needs."""
    accesses: list["Touch"] = field(default_factory=list)
    behind: list[Site] = field(default_factory=list)
    seen: list[Diagnosis] = field(default_factory=list)
    warnings: list[Diagnosis] = field(default_factory=list)
    not_checked: list[str] = field(default_factory=list)

    @property
    def right(self) -> bool:
        return self.status == "right"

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
class Touch:
    """One line's accesses to one argument."""

    kind: str
    site: Site
    kernel: str
    argument: str | None
    masked: bool = False
    undefined: bool = False
    """Some lanes were masked off, with no `other`."""


@dataclass(frozen=True)
class Mend:
    """One change to the code, and whether it was enough."""

    kind: str
    site: Site
    change: str
    whole: bool = True
    evidence: dict[str, Any] = field(default_factory=dict)
