"""Where to go next. It depends on the tree alone, so a search that was stopped goes on as it would have."""

from collections.abc import Mapping
from typing import NamedTuple

from kernelsight.optimize.proposers.interface import Step
from kernelsight.optimize.trials.state import Trial

MARGIN = 1.02
"""A smaller gain is within what clocks and temperature move."""
PLATEAU = 2
FIXES = 2


class Move(NamedTuple):
    step: Step
    parent: str | None


def next_move(trials: Mapping[str, Trial], root: str | None = None) -> Move:
    """`trials` is one line of work, oldest first, which branches from `root`."""
    best, best_speedup, stale, failures = None, 0.0, 0, 0
    for key, trial in trials.items():
        failures = 0 if trial.correct else failures + 1
        speedup = trial.speedup or 0
        stale = 0 if trial.correct and (best is None or speedup > MARGIN * best_speedup) else stale + 1
        if trial.correct and (best is None or speedup > best_speedup):
            best, best_speedup = key, speedup
    if not trials:
        return Move("start", root)
    if failures % (FIXES + 1):
        return Move("fix", list(trials)[-1])
    if best is None:
        return Move("explore", list(trials)[-1])
    if not stale:
        return Move("continue", best)
    return Move("step-back" if stale % PLATEAU else "explore", best)
