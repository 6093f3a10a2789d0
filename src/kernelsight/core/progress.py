"""How long work tells its caller how far it has come."""

from collections.abc import Callable

Progress = Callable[[str, float], None]
"""Takes what is being done, and the share of it that is finished."""


def silent(task: str, share: float) -> None:
    """The Progress of a caller who does not want any."""
