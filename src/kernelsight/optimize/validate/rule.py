"""What a rule is."""

import ast
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Literal

from kernelsight.optimize.validate.source import Source

Severity = Literal["error", "warning"]
Faults = Iterator[tuple[ast.AST, str]]
"""Where, and what is wrong there."""


@dataclass(frozen=True, slots=True)
class Rule:
    id: str
    check: Callable[..., Faults]
    """Takes the kernel file's `Source`, and the problem's too where `needs_problem`."""
    remedy: str
    cuda: Severity | None = "error"
    xpu: Severity | None = "error"
    needs_problem: bool = False

    def faults(self, source: Source, problem: Source | None) -> Faults:
        if not self.needs_problem:
            yield from self.check(source)
        elif problem:
            yield from self.check(source, problem)
