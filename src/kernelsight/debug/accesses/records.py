"""What a watched run leaves behind for the rules to read."""

from dataclasses import dataclass, field
from typing import Any

import numpy as np

from kernelsight.debug import origins
from kernelsight.debug.accesses.flow import Flow, Node
from kernelsight.debug.accesses.shadow import Shadow, Shadows, View
from kernelsight.debug.result import Diagnosis, Layer, Standing
from kernelsight.toolchain.interpreter import Access, Launch
from kernelsight.toolchain.interpreter.accesses import State
from kernelsight.toolchain.interpreter.memory import Buffer
from kernelsight.toolchain.interpreter.numbers import Value

Place = tuple[str, int]


@dataclass(eq=False)
class Run:
    """One launch, with all that it takes to run its programs again."""

    number: int
    launch: Launch
    called_at: Place
    flow: Flow
    arguments: list[Value]
    state: State
    sites: dict[tuple[int, int], "Site"] = field(default_factory=dict)
    finished: bool = False

    def grid_line(self, axis: int) -> Place:
        return self.called_at[0], origins.grid_line(*self.called_at, axis)

    def argument_line(self, name: str) -> Place:
        return self.called_at[0], origins.argument_line(*self.called_at, self.launch.arguments, name)

    def value(self, node: Node) -> int | None:
        """That of an integer argument or constant."""
        node = node.original()
        if node.kind == "argument" and isinstance(self.arguments[node.position], np.integer):
            return int(self.arguments[node.position])
        if node.kind == "arith.constant" and node.op.type.element in ("i32", "i64"):
            return int(node.op.text.partition(" : ")[0].split()[-1].removeprefix("dense<").removesuffix(">"))
        return None


@dataclass(eq=False)
class Site:
    """One operation's accesses to one tensor, in one launch."""

    number: int
    run: Run
    node: Node
    buffer: Buffer
    view: View
    shadow: Shadow | None
    first: Access
    inside: Value = None
    """Which elements of the storage are the tensor's, unless all are."""
    stray: Access | None = None
    """The first access that left the storage."""
    spills: bool = False
    """It ran over the end of a row as a tile of that row would."""
    flat: bool = False
    """It crossed rows as only a kernel that means to would."""

    @property
    def place(self) -> Place:
        return self.node.op.file, self.node.op.line

    def place_of(self, term: Node) -> Place:
        """The compiler merges equal terms and keeps the first's line, which may be that of another access."""
        place = term.op.file, term.op.line
        return self.place if any(other.place == place for other in self.run.sites.values()) else place

    @property
    def name(self) -> str:
        return f"`{self.buffer.name}`" if self.buffer.name else "a tensor"

    @property
    def kind(self) -> str:
        return self.first.kind

    def diagnosis(
        self, id: str, layer: Layer, message: str, remedy: str, at: Place | None = None, standing: Standing = "cause"
    ) -> Diagnosis:
        file, line = at or self.place
        return Diagnosis(
            id=id,
            layer=layer,
            message=message,
            remedy=remedy,
            standing=standing,
            kernel=self.run.launch.kernel,
            file=file,
            line=line,
            evidence={"launch": self.run.number, "access": self.kind, "access_line": self.place[1]},
        )


@dataclass(eq=False)
class Suspect:
    """Something that may spoil a value. It is reported only if such a value reaches the output."""

    kind: str
    site: Site | None = None
    node: Node | None = None
    """The operation at which padding began to count."""
    earlier: "Suspect | None" = None
    place: Place = ("", 0)
    """Of an allocation."""


@dataclass
class Records:
    inputs: list[Any]
    shadows: Shadows = field(default_factory=Shadows)
    runs: list[Run] = field(default_factory=list)
    sites: dict[int, Site] = field(default_factory=dict)
    suspects: list[Suspect] = field(default_factory=lambda: [Suspect("none")])
    numbers: dict[tuple[Any, ...], int] = field(default_factory=dict)
    not_checked: list[str] = field(default_factory=list)

    def suspect(
        self, kind: str, site: Site | None = None, node: Node | None = None, earlier: int = 0, place: Place = ("", 0)
    ) -> np.uint16:
        """Launches of one kernel share their suspects, so 16 bits are enough."""
        key = kind, site and site.node, node, earlier, place
        if key not in self.numbers:
            self.numbers[key] = len(self.suspects)
            self.suspects.append(Suspect(kind, site, node, self.suspects[earlier] if earlier else None, place))
        return np.uint16(self.numbers[key])

    def skip(self, what: str) -> None:
        if what not in self.not_checked:
            self.not_checked.append(what)


def tensors_in(value: Any) -> list[Any]:
    if isinstance(value, dict):
        value = list(value.values())
    if isinstance(value, list | tuple):
        return [tensor for item in value for tensor in tensors_in(item)]
    return [value] if hasattr(value, "untyped_storage") else []
