"""Proposes smaller specimens, and keeps each that still shows the cause."""

from collections.abc import Iterable, Iterator
from dataclasses import replace

from kernelsight.core.progress import Progress
from kernelsight.debug.case import is_size
from kernelsight.debug.experiments.probes import POISON
from kernelsight.debug.experiments.sizes import shown
from kernelsight.debug.shrink import configuration
from kernelsight.debug.shrink.evidence import Evidence, changed
from kernelsight.debug.shrink.runner import Budget, Runner
from kernelsight.debug.shrink.specimen import Sighting, Specimen

_MOST_LAUNCHES = 16


class Reduction:
    def __init__(self, runner: Runner, specimen: Specimen, evidence: Evidence, budget: Budget, progress: Progress):
        self.runner, self.evidence, self.budget, self.progress = runner, evidence, budget, progress
        self.specimen, self.sighting = specimen, runner.sight(specimen)
        self.history: list[tuple[str, Specimen]] = [("", specimen)]
        self.cut_short = False
        self.launches = self.sighting.steps
        self.wrong_launch = self._first_wrong()
        self._task = ""
        self._tried = {self._key(specimen)}

    def run(self) -> None:
        self._task = "Dropping later stages"
        self._stages()
        self._task = "Shrinking sizes and blocks"
        self._configuration()
        while self._sizes() | self._blocks():
            pass
        while self._first("fewer warps or stages", self._relaunched()):
            pass
        self._task = "Simplifying values"
        self._values()

    def settled(self, specimen: Specimen) -> tuple[Specimen, Sighting, bool]:
        """With its inputs written out, and whether its result depends on what fresh memory holds."""
        if specimen.inputs is None:
            spellings = self.runner.ask("spellings", specimen) or []
            specimen = replace(specimen, inputs=tuple((name, ways[-1][1]) for name, ways in spellings))
        sighting = self.runner.sight(specimen)
        other = self.runner.sight(changed(specimen, {"fresh": POISON - specimen.trial.fresh})).outcome
        return specimen, sighting, (other.status, other.digest) != (sighting.outcome.status, sighting.outcome.digest)

    def _first_wrong(self) -> int | None:
        steps, site = self.sighting.steps, self.evidence.site
        if steps and self.evidence.symptom in ("fault", "deadlock", "compile"):
            return len(steps) - 1
        holding = [number for number, step in enumerate(steps) if site in (*step.lines, step.called_at)]
        if len(holding) == 1 or len(steps) == 1:
            return holding[0] if holding else 0
        for number in holding[:_MOST_LAUNCHES] if self.evidence.seen else ():
            seen = self.runner.ask("seen_within", self.specimen, number + 1) or []
            if self.evidence.among(seen, self.evidence.seen or ""):
                return number
        return None

    def _key(self, specimen: Specimen) -> str:
        return f"{specimen.code.text}{specimen.trial}"

    def _first(self, what: str, proposals: Iterable[Specimen]) -> bool:
        for proposal in proposals:
            if self.budget.used >= 1:
                self.cut_short = True
                return False
            if (key := self._key(proposal)) in self._tried:
                continue
            self._tried.add(key)
            self.progress(self._task, self.budget.used)
            sighting = self.evidence.holds(self.runner, proposal)
            if sighting and sighting.telling >= self.sighting.telling:
                sizes = shown(proposal.trial.sizes, self.specimen.trial.sizes)
                self.specimen, self.sighting = proposal, sighting
                self.history.append((what or sizes, proposal))
                return True
        return False

    def _stages(self) -> None:
        if self.evidence.symptom == "wrong":
            listing = len(self.launches) > 1 and self.runner.ask("spliced", self.specimen)
            if listing and self._first("later launches dropped", [replace(self.specimen, listing=listing)]):
                self.wrong_launch = self._first_wrong()
        elif self.wrong_launch is not None and (
            listing := self.runner.ask("stopped", self.specimen, self.wrong_launch)
        ):
            stopped = replace(self.specimen, listing=listing, compared=False)
            if stopped.code.kernels() < self.specimen.code.kernels() or self.launches[self.wrong_launch + 1 :]:
                self._first("later launches dropped", [stopped])

    def _configuration(self) -> None:
        def proposals() -> Iterator[Specimen]:
            for listing in configuration.one_configuration(self.specimen.listing, self.sighting.configurations):
                yield replace(self.specimen, listing=listing)

        while self._first("one autotune configuration", proposals()):
            pass
        if self.sighting.outcome.configurations == 1 and self.specimen.trial.device == "cpu":
            self._first("one autotune configuration", [changed(self.specimen, {"configuration": 0})])

    def _sizes(self) -> bool:
        """Largest first. Equal sizes are tried together too, since some faults need them so."""
        steps = len(self.history)
        free = {name: size for name, size in self.specimen.trial.sizes.items() if is_size(size)}
        twins = {tuple(name for name in free if free[name] == size) for size in free.values()}
        for names in sorted(
            twins | {(name,) for name in free}, key=lambda names: (-free[names[0]], -len(names), names)
        ):
            sizes = self.specimen.trial.sizes
            smaller = _smaller(min(sizes[name] for name in names), self.sighting.outcome.tiles)
            self._first("", (changed(self.specimen, {"sizes": sizes | dict.fromkeys(names, n)}) for n in smaller))
        return len(self.history) > steps

    def _blocks(self) -> bool:
        before, outcome = self.specimen, self.sighting.outcome
        if before.trial.device != "cpu" or not before.compared or outcome.status not in ("right", "wrong", "fault"):
            return False
        blocks = {value for launch in outcome.launches for value in launch.constants.values()} & set(outcome.tiles)
        proposals = (replace(before, listing=one) for one in configuration.smaller_blocks(before.listing, blocks))
        harmless = (one for one in proposals if self.budget.used >= 1 or self.runner.ask("spoils_nothing", before, one))
        return self._first("smaller blocks", harmless)

    def _relaunched(self) -> Iterator[Specimen]:
        return (
            replace(self.specimen, listing=one) for one in configuration.fewer_warps_and_stages(self.specimen.listing)
        )

    def _values(self) -> None:
        spellings = self.runner.ask("spellings", self.specimen) or []
        inputs = [(name, ways[-1][1]) for name, ways in spellings]
        for index, (name, ways) in enumerate(spellings):
            for what, text in ways[:-1]:
                proposed = (*inputs[:index], (name, text), *inputs[index + 1 :])
                if self._first(f"{name}: {what}", [replace(self.specimen, inputs=proposed)]):
                    inputs = list(proposed)
                    break


def _smaller(size: int, tiles: list[int]) -> list[int]:
    near_tiles = (one for tile in tiles for one in (tile, tile + 1, 2 * tile, 2 * tile + 1))
    fractions = (size // 16, size // 4, size // 2, size * 3 // 4, size * 7 // 8)
    return sorted({one for one in (1, 2, 3, 4, 8, *near_tiles, *fractions) if 0 < one < size})
