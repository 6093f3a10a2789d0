"""What a watched run leaves behind for the rules to read."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from itertools import count
from typing import Any

import numpy as np
import torch

from kernelsight.debug.accesses.dataflow import DataFlow, Node
from kernelsight.debug.accesses.shadow import Shadow, Shadows, View
from kernelsight.debug.result import Diagnosis, finding
from kernelsight.debug.source_lines import SourceLine
from kernelsight.toolchain.interpreter import Access, Launch
from kernelsight.toolchain.interpreter.accesses import State
from kernelsight.toolchain.interpreter.memory import Buffer
from kernelsight.toolchain.interpreter.numbers import Value


@dataclass(eq=False)
class LaunchTrace:
    """One launch, with all that it takes to run its programs again."""

    number: int
    launch: Launch
    called_at: Callable[[], SourceLine]
    flow: DataFlow
    arguments: list[Value]
    state: State
    sites: dict[tuple[int, int], "AccessSite"] = field(default_factory=dict)
    finished: bool = False
    rehearsed_by: "LaunchTrace | None" = None
    """The launch just before it, if that was the autotuner's trial of it."""

    @property
    def views(self) -> list[View]:
        return [View.of(buffer.tensor) for buffer in self.state.memory.buffers.values()]

    def value(self, node: Node) -> int | None:
        """That of an integer argument or constant."""
        node = node.original()
        if node.kind == "argument" and isinstance(self.arguments[node.position], np.integer):
            return int(self.arguments[node.position])
        if node.kind == "arith.constant" and node.op.type.element in ("i32", "i64"):
            return int(node.op.text.partition(" : ")[0].split()[-1].removeprefix("dense<").removesuffix(">"))
        return None


@dataclass(eq=False)
class AccessSite:
    """One operation's accesses to one tensor, in one launch."""

    number: int
    trace: LaunchTrace
    node: Node
    buffer: Buffer
    view: View
    shadow: Shadow | None
    first: Access
    inside: Value = None
    """Which elements of the storage are the tensor's, unless all are."""
    stray: Access | None = None
    """The first access that left the storage."""
    left_tensor: bool = False
    """It went outside the tensor, though inside its storage."""
    straddles: bool = False
    """One of its blocks lay partly in the tensor and partly outside."""
    spills: bool = False
    """It ran over the end of a row as a tile of that row would."""
    flat: bool = False
    """It crossed rows as only a kernel that means to would."""

    @property
    def place(self) -> SourceLine:
        return SourceLine.of(self.node.op)

    def place_of(self, term: Node) -> SourceLine:
        """The compiler merges equal terms and keeps the first's line, which may be that of another access."""
        place = SourceLine.of(term.op)
        return self.place if any(other.place == place for other in self.trace.sites.values()) else place

    @property
    def name(self) -> str:
        return f"`{self.buffer.name}`" if self.buffer.name else "a tensor"

    @property
    def kind(self) -> str:
        return self.first.kind

    def finding(self, id: str, message: str, at: SourceLine | None = None, **more: Any) -> Diagnosis:
        evidence = {"launch": self.trace.number, "access": self.kind, "access_line": self.place.line}
        more |= {"kernel": self.trace.launch.kernel, "evidence": evidence}
        return finding(id, message, at or self.place, confirmed=False, **more)


@dataclass(eq=False)
class TaintSource:
    """Something that may make a value wrong. It is reported only if a value with its taint reaches the output."""

    kind: str
    """`fresh`, `unwritten`, `padding`, `undefined`, `counted`, `kept`, `rehearsed`, `outside` or `spilled`."""
    site: AccessSite | None = None
    node: Node | None = None
    """The operation at which padding began to count."""
    earlier: "TaintSource | None" = None
    place: SourceLine | None = None
    """Of an allocation."""
    trace: LaunchTrace | None = None
    """The last launch that was given such an allocation."""


@dataclass
class Records:
    inputs: list[Any]
    shadows: Shadows = field(default_factory=Shadows)
    traces: list[LaunchTrace] = field(default_factory=list)
    sites: dict[int, AccessSite] = field(default_factory=dict)
    taint_sources: list[TaintSource] = field(default_factory=lambda: [TaintSource("none")])
    numbers: dict[tuple[Any, ...], int] = field(default_factory=dict)
    not_checked: list[str] = field(default_factory=list)
    launch_numbers: Iterator[int] = field(default_factory=count)
    site_numbers: Iterator[int] = field(default_factory=lambda: count(1))

    def drop(self, trace: LaunchTrace) -> None:
        self.traces.remove(trace)
        for site in trace.sites.values():
            del self.sites[site.number]

    def taint_source(
        self,
        kind: str,
        site: AccessSite | None = None,
        node: Node | None = None,
        earlier: int = 0,
        place: SourceLine | None = None,
    ) -> np.uint16:
        """Launches of one kernel share their taint sources, so 16 bits are enough."""
        key = kind, site and site.node, node, earlier, place
        if key not in self.numbers:
            self.numbers[key] = len(self.taint_sources)
            before = self.taint_sources[earlier] if earlier else None
            self.taint_sources.append(TaintSource(kind, site, node, before, place))
        return np.uint16(self.numbers[key])

    def skip(self, what: str) -> None:
        if what not in self.not_checked:
            self.not_checked.append(what)


def tensors_in(value: Any, depth: int = 100) -> list[Any]:
    if isinstance(value, dict):
        value = list(value.values())
    if isinstance(value, list | tuple):
        return [tensor for item in value for tensor in tensors_in(item, depth - 1)] if depth else []
    return [value] if isinstance(value, torch.Tensor) else []
