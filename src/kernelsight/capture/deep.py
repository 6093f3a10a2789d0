"""What the deep passes add to a capture."""

from dataclasses import dataclass, field
from typing import Any


@dataclass(slots=True)
class Deep:
    """Rows for the tables of the same names, and cubins by name."""

    metrics: list[dict[str, Any]] = field(default_factory=list)
    instructions: list[dict[str, Any]] = field(default_factory=list)
    code: list[dict[str, Any]] = field(default_factory=list)
    sources: list[dict[str, Any]] = field(default_factory=list)
    cubins: dict[str, bytes] = field(default_factory=dict)
    warnings: list[str] = field(default_factory=list)
