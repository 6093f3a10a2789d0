"""What `torch.compile`'s `mode` and `options` ask for."""

import math
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from torch._inductor import config, list_mode_options

from kernelsight.core.errors import InputError

_OWN = ("budget", "explain", "regions", "rewrites")


@dataclass(frozen=True)
class Options:
    inductor: dict[str, Any]
    budget_s: float | None = None
    explain: bool = False
    regions: Path | None = None
    rewrites: bool = True

    @classmethod
    def parsed(cls, mode: str | None, given: Mapping[str, Any]) -> "Options":
        """Any option that is not ours is Inductor's."""
        others = {key.replace("-", "_"): value for key, value in given.items() if key not in _OWN}
        if unknown := sorted(others.keys() - config.get_config_copy().keys()):
            raise InputError(f"{unknown[0]} is no option of Inductor's, nor one of {', '.join(_OWN)}.")
        budget_s, regions = given.get("budget"), given.get("regions")
        if budget_s is not None and not (isinstance(budget_s, int | float) and 0 <= budget_s < math.inf):
            raise InputError(f"The option budget is a number of seconds, not {budget_s!r}.")
        inductor = {**list_mode_options(mode or "default"), **others}
        return cls(
            inductor,
            budget_s,
            bool(given.get("explain")),
            Path(regions) if regions else None,
            bool(given.get("rewrites", True)),
        )
