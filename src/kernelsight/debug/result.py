"""What `debug` and `sync` have to say, and in which order."""

from collections.abc import Iterable
from dataclasses import asdict, dataclass, field
from typing import Any, Literal

from kernelsight.core.errors import MachineError
from kernelsight.core.findings import Finding
from kernelsight.core.findings.catalogue import entries
from kernelsight.debug.source_lines import SourceLine

Layer = Literal["contract", "layout", "capacity", "tail", "sync", "lifetime", "precision", "implementation"]
Standing = Literal["cause", "latent", "limit"]
Subject = Literal["output", "gradients", "training"]
_STANDINGS = ("cause", "latent", "limit")


@dataclass(frozen=True, slots=True, kw_only=True)
class Diagnosis(Finding):
    layer: Layer
    standing: Standing = "cause"
    """A cause explains today's failure. A latent fault happens to pass today. A limit lies beyond what was asked."""
    confirmed: bool = False
    """An experiment bore it out, or it was seen to happen."""

    def to_json(self) -> dict[str, Any]:
        return {name: value for name, value in asdict(self).items() if name not in ("time_ns", "place")}


@dataclass(frozen=True)
class Gradients:
    outputs: tuple[int, ...]
    """The positions, among the tensors that are returned, of those that get an upstream gradient."""
    inputs: tuple[int, ...]
    """The positions of those whose gradients are compared."""
    parameters: tuple[str, ...] = ()


@dataclass(frozen=True)
class Result:
    ok: bool | None
    """None where no fault was found, but the case as given could not be covered."""
    findings: list[Diagnosis]
    not_checked: list[str]
    symptom: str | None = None
    """Where and when the output is wrong."""
    sizes: dict[str, int] = field(default_factory=dict)
    """Those at which it was seen."""
    error_map: list[str] = field(default_factory=list)
    trials: list[dict[str, Any]] = field(default_factory=list)
    """What each experiment changed, and how it came out."""
    device: str = "cpu"
    ran: bool = True
    """False if its results could not be had on this device."""
    subject: Subject = "output"
    """What was being compared when the first fault showed."""
    accepted: list[Diagnosis] = field(default_factory=list)
    """Findings that a comment or pyproject.toml accepts. They do not count against `ok`."""
    gradients: Gradients | None = None
    """Which ones, if they are the subject."""

    @property
    def exit_code(self) -> int:
        return MachineError.exit_code if self.ok is None else int(not self.ok)

    def to_json(self) -> dict[str, Any]:
        listed = {"findings": self.findings, "accepted": self.accepted}
        plain = {name: value for name, value in vars(self).items() if name != "gradients"}
        return plain | {name: [one.to_json() for one in found] for name, found in listed.items()}


def finding(id: str, message: str, at: SourceLine, *, confirmed: bool = True, **more: Any) -> Diagnosis:
    """One of `debug`'s findings, with the catalogue's layer and remedy unless `more` gives others."""
    entry = entries("debug")[id]
    more = {"layer": entry.kind, "remedy": entry.remedy} | more
    return Diagnosis(id, message, file=at.file, line=at.line, confirmed=confirmed, **more)


def likeliest_first(findings: Iterable[Diagnosis]) -> list[Diagnosis]:
    """Equals keep their order. Of those with one id and place, the first stays."""
    distinct: dict[tuple[Any, ...], Diagnosis] = {}
    for found in sorted(findings, key=lambda one: (_STANDINGS.index(one.standing), not one.confirmed)):
        distinct.setdefault((found.id, found.file, found.line or found.message), found)
    return list(distinct.values())


def all_right(findings: Iterable[Diagnosis]) -> bool:
    return all(one.standing == "limit" for one in findings)
