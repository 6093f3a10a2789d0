"""Which model a report uses."""

import hashlib
from os import PathLike
from pathlib import Path

from kernelsight.phases.model import Model

Choice = Model | str | PathLike[str] | bool
"""A model or its file; True for the package's own; False for none."""


def choose(choice: Choice) -> Model | None:
    if isinstance(choice, bool):
        return Model.shipped() if choice else None
    return choice if isinstance(choice, Model) else Model.load(Path(choice))


def digest(model: Model) -> str:
    """Differs with any weight or setting."""
    return hashlib.sha256(model.to_bytes()).hexdigest()[:16]
