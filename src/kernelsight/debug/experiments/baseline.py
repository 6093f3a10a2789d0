"""A trial and its outcome, and the trials that differ from it in one thing."""

from dataclasses import replace
from functools import cached_property, partial
from itertools import combinations
from typing import Any

from kernelsight.debug.experiments.runner import TrialRunner
from kernelsight.debug.experiments.sizes import SizeVariants
from kernelsight.debug.experiments.trial import AccessSummary, Fix, Outcome, Sizes, Trial
from kernelsight.debug.source_lines import SourceLine

_CHEAP_S, _CHEAP_ELEMENTS = 0.004, 10_000
_AFFORDABLE_S = 0.03


class Baseline:
    def __init__(self, runner: TrialRunner, trial: Trial, outcome: Outcome) -> None:
        self.runner, self.trial, self.outcome = runner, replace(trial, watch=False), outcome
        self.interpreted = trial.device == "cpu" and bool(outcome.launches)
        self.variants = SizeVariants(trial.sizes, outcome)
        self._right_at: Sizes = {}

    def vary(self, change: str, **changes: Any) -> tuple[Trial, Outcome]:
        """`change` says in words what `changes` does to the trial."""
        trial = self.trial.changed(**changes)
        return trial, self.runner.run(change, trial)

    def run_with(self, change: str, **changes: Any) -> Outcome:
        return self.vary(change, **changes)[1]

    @cached_property
    def _scaled_down(self) -> tuple[Trial, float]:
        """A smaller trial that fails too, since a search runs it hundreds of times."""
        trial, outcome = self.trial, self.outcome
        too_small: set[tuple[str, int]] = set()
        while outcome.seconds > _CHEAP_S or outcome.elements > _CHEAP_ELEMENTS:
            for sizes in SizeVariants(trial.sizes, outcome).halved():
                change = next((name, sizes[name]) for name in sizes if sizes[name] != trial.sizes[name])
                smaller = replace(trial, sizes=sizes)
                if change[1] <= self._right_at.get(change[0], 0):
                    continue
                if change not in too_small and _alike(self.runner.run("smaller sizes", smaller), outcome):
                    trial, outcome = smaller, self.runner.run("smaller sizes", smaller)
                    break
                too_small.add(change)
            else:
                break
        return trial, outcome.seconds

    def keep_above(self, name: str, size: int) -> None:
        """The trial passes at this size, so a failure below it would be another fault's."""
        self._right_at[name] = size
        vars(self).pop("_scaled_down", None)

    def find_fix(self, kind: str, *, brief: bool = False) -> Fix | None:
        """`brief` is for a cause that is known, where an edit would only sharpen its line."""
        if not self.interpreted:
            return None
        trial, seconds = self._scaled_down
        search = partial(self.runner.search, kind, groups=self.outcome.suspects, brief=brief)
        fix = search(trial, seconds, None if trial == self.trial else self.trial)
        # A size that was shrunk past another can bring a second fault, and then no one edit passes.
        crossed = any(
            (trial.sizes[a] < trial.sizes[b]) != (self.trial.sizes[a] < self.trial.sizes[b])
            for a, b in combinations(self.variants.free, 2)
        )
        if fix is None and crossed and self.outcome.seconds < _AFFORDABLE_S:
            return search(self.trial, self.outcome.seconds)
        return fix

    def suspect_what_only_fails(self, passing: Outcome) -> None:
        """Loops and branches that a passing trial never entered are searched first."""
        new = {one.site for one in self.outcome.accesses} - {one.site for one in passing.accesses}
        lines = {line for region in self.outcome.regions if region & new for line in region}
        groups = self.outcome.suspects
        split = [*(group & lines for group in groups), *(group - lines for group in groups)]
        self.outcome = replace(self.outcome, suspects=[group for group in split if group])

    def likeliest_line(self, accesses: list[AccessSummary]) -> SourceLine:
        """The first that fed a wrong element, or else the nearest thing known."""
        sites = [one.site for one in accesses]
        launches = [one.site for one in self.outcome.launches]
        ranked = [*(one for one in sites if one in self.outcome.behind), *sites, *self.outcome.behind, *launches]
        return next(iter(ranked), self.runner.whole_file)


def _alike(smaller: Outcome, outcome: Outcome) -> bool:
    """A failure that has become slight could be fixed by chance."""
    return smaller.status == outcome.status and smaller.excess >= min(outcome.excess / 2, 20)
