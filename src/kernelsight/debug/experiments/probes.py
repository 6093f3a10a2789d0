"""For a case that passes: the changes that a correct kernel would not mind."""

from collections.abc import Iterator
from dataclasses import replace
from typing import Any

from kernelsight.debug.experiments.causes import Inquiry
from kernelsight.debug.experiments.lab import Lab
from kernelsight.debug.experiments.sizes import Sizer, shown
from kernelsight.debug.experiments.trial import Layout, Outcome, Sign, Site, Trial
from kernelsight.debug.experiments.wording import found
from kernelsight.debug.result import Diagnosis

POISON = 0xFF
MOST_CONFIGURATIONS = 16
_NEAR = 2
"""A fault at up to this multiple of a size is the case's own. Further out, it is a limit."""
_MARGINAL = 10
"""An error within this multiple of the tolerance may be only rounding."""
_SMALL, _LONG_AXIS = 4, 8


def _tiles(outcome: Outcome) -> list[dict[str, int]]:
    return [one.constants for one in outcome.launches]


def changed_inputs(lab: Lab, outcome: Outcome) -> Iterator[Diagnosis]:
    for index in outcome.changed:
        names = {(one.kernel, name) for one in outcome.launches for name, at in one.inputs.items() if at == index}
        touches = [one for one in outcome.accesses if (one.kernel, one.argument) in names]
        writes = [one.site for one in touches if one.kind != "load"]
        if writes and all(one.kind == "store" for one in touches):
            continue  # A buffer for the output.
        message = f"run() changes input {index}, which the reference leaves alone."
        yield found(
            "changed-input", message, writes[0] if writes else outcome.changed_at.get(index, Site(str(lab.path)))
        )


class Probes:
    def __init__(self, lab: Lab, trial: Trial, outcome: Outcome) -> None:
        self.lab, self.trial, self.base = lab, replace(trial, watch=False), outcome
        self.interpreted = trial.device == "cpu" and bool(outcome.launches)
        self.sizer = Sizer(trial.sizes, outcome)
        self.failure: tuple[str, Trial, Outcome] | None = None
        """The first change under which it failed."""

    def findings(self) -> list[Diagnosis]:
        """A fault spoils the probes after it, so they stop at the first."""
        probes = [self._fresh_memory, self._second_call, self._order, self._sizes, self._configurations]
        probes += [self._masked_lanes, self._signs, self._accumulators, self._strides, self._magnitudes]
        results: list[Diagnosis] = []
        for probe in probes:
            for one in probe():
                results.append(one if one.standing == "limit" else replace(one, standing="latent"))
                if one.standing != "limit":
                    return results
        return results

    def _with(self, change: str, **changes: Any) -> tuple[Trial, Outcome]:
        options = {name: changes.pop(name) for name in list(changes) if hasattr(self.trial.options, name)}
        trial = replace(self.trial, options=replace(self.trial.options, **options), **changes)
        return trial, self.lab.run(change, trial)

    def _inquiry(self, change: str, trial: Trial, outcome: Outcome) -> Inquiry:
        if self.interpreted and outcome.status in ("wrong", "fault"):
            outcome = self.lab.run(f"{change}, watched", replace(trial, watch=True))
        return Inquiry(self.lab, trial, outcome)

    def _blame(self, change: str, trial: Trial, outcome: Outcome, diagnosis: Diagnosis) -> Diagnosis:
        marginal = outcome.status == "wrong" and 0 < outcome.excess < _MARGINAL
        if marginal and (diagnosis.layer == "precision" or not diagnosis.confirmed):
            diagnosis = replace(diagnosis, standing="limit")
        if diagnosis.standing != "limit":
            self.failure = change, trial, outcome
        return replace(diagnosis, details=(f"With {change}: {outcome.message}.", *diagnosis.details))

    def _fresh_memory(self) -> Iterator[Diagnosis]:
        change = "fresh memory poisoned"
        trial, outcome = self._with(change, fresh=POISON, guards=not self.interpreted)
        if outcome.status == "fault" and not self.interpreted:
            yield self._blame("guard bands", trial, outcome, found("stray-access", f"{outcome.message}.", outcome.site))
        elif outcome.silent:
            alone = (at for at in self.base.allocations if self._with(change, fresh=POISON, fresh_at=at)[1].silent)
            if site := next(alone, None):
                diagnosis = found("uninitialised", "What this allocation happens to hold reaches the result.", site)
            else:
                diagnosis = found("stray-access", "What lies beside an input reaches the result.", outcome.site)
            yield self._blame(change, trial, outcome, diagnosis)

    def _second_call(self) -> Iterator[Diagnosis]:
        change = "a second call"
        trial, outcome = self._with(change, second_call=True)
        if outcome.silent:
            loaded = {one.argument for one in outcome.accesses if one.kind != "store"}
            updates = [one.site for one in outcome.accesses if one.kind != "load" and one.argument in loaded]
            site = next(iter([*outcome.kept, *updates, *(one.site for one in outcome.launches)]), outcome.site)
            details = tuple(f"Line {one.line} builds on what is there." for one in updates[:1])
            message = "The first call is right and the second is not: something is kept from one to the next."
            yield self._blame(change, trial, outcome, found("kept-state", message, site, details=details))

    def _order(self) -> Iterator[Diagnosis]:
        changes: dict[str, dict[str, Any]] = {"ten runs": {"repeats": 10}}
        if self.interpreted:
            changes = {"programs in reverse": {"order": "reversed"}, "programs shuffled": {"order": "shuffled"}}
        for change, how in changes.items():
            trial, outcome = self._with(change, **how)
            if outcome.silent:
                inquiry = self._inquiry(change, trial, outcome)
                races = [one for one in inquiry.outcome.seen if one.layer == "sync"]
                diagnosis = races[0] if races else inquiry.racing()
                if outcome.status == "wrong" and not races:
                    diagnosis = replace(diagnosis, confirmed=outcome.excess >= _MARGINAL)
                yield self._blame(change, trial, outcome, diagnosis)

    def _sizes(self) -> Iterator[Diagnosis]:
        sizer, refused = self.sizer, set(self.sizer.free)
        for step in (-1, 1):
            trial, outcome = self._with("odd, distinct sizes", sizes=sizer.nudged(step))
            tried = [(trial, outcome)]
            if not outcome.right and not outcome.silent:
                tried = [self._one_size(name, step) for name in sizer.free]
            for trial, outcome in tried:
                if outcome.right or outcome.silent:
                    refused -= {name for name in refused if trial.sizes[name] != self.trial.sizes[name]}
                yield from self._at_sizes(trial, outcome)
        yield from self._other_remainders()
        for sizes in [*sizer.past_a_tile(), *sizer.past_a_later_tile()]:
            yield from self._at_sizes(*self._with("more than one tile", sizes=sizes))
        for name in sizer.free:
            yield from self._size_of_one(name)
            yield from self._small_size(name)
        yield from self._long_grids()
        if refused:
            self.lab.not_checked.append(
                f"Other values of {', '.join(sorted(refused))}: the case refuses those near by."
            )
        if not sizer.free:
            self.lab.not_checked.append("Other sizes: the case names none that can be changed.")

    def _other_remainders(self) -> Iterator[Diagnosis]:
        """A test of one size can stand in for another's, so each is also changed alone."""
        alone = [self.sizer.nudged(-1, name) for name in list(self.sizer.free)[::-1][:3]]
        for sizes in [*filter(self.sizer.affordable, self.sizer.round()), *alone]:
            trial, outcome = self._with("other remainders", sizes=sizes)
            if sizes != self.trial.sizes and outcome.silent:
                yield from self._at_sizes(trial, outcome)

    def _small_size(self, name: str) -> Iterator[Diagnosis]:
        """A tile that shrinks with a size can get too small for the compiler, as for a dot."""
        size = self.trial.sizes[name]
        if size <= _SMALL:
            return
        trial, outcome = self._with(f"a small {name}", sizes=self.trial.sizes | {name: _SMALL})
        yield from self._at_small_sizes(trial, outcome)
        if outcome.status != "compile":
            return
        # Where the same tiles serve a larger size, the kernel is meant for any.
        larger = self._with(f"a larger {name}", sizes=self.trial.sizes | {name: 2 * size + 1})[1]
        diagnosis = Inquiry(self.lab, trial, outcome).cause()
        if not (larger.right and _tiles(larger) == _tiles(self.base)):
            diagnosis = replace(diagnosis, standing="limit")
        yield self._blame(f"{name}={_SMALL}", trial, outcome, diagnosis)

    def _at_small_sizes(self, trial: Trial, outcome: Outcome) -> Iterator[Diagnosis]:
        """Formulas degenerate there, and few terms leave rounding in view, so only a clear cause is a fault."""
        if outcome.status in ("wrong", "fault") and not 0 < outcome.excess < _MARGINAL:
            change = shown(trial.sizes, self.trial.sizes)
            diagnosis = self._inquiry(change, trial, outcome).cause()
            is_clear = diagnosis.confirmed and diagnosis.layer not in ("contract", "precision")
            yield self._blame(change, trial, outcome, diagnosis if is_clear else replace(diagnosis, standing="limit"))

    def _long_grids(self) -> Iterator[Diagnosis]:
        other = self._with("odd, distinct sizes", sizes=self.sizer.nudged(1))[1]
        for launch, grown in zip(self.base.launches, other.launches, strict=False):
            for axis, (length, longer) in enumerate(zip(launch.grid, grown.grid, strict=False)):
                if longer > length >= max(launch.grid[0] + 1, *launch.grid, _LONG_AXIS):
                    message = f"Axis {axis} of the grid {launch.grid} grows with the sizes, and CUDA ends it at 65,535."
                    yield found("grid-limit", message, launch.grid_origin(axis), standing="limit")

    def _size_of_one(self, name: str) -> Iterator[Diagnosis]:
        """Triton turns an integer argument of 1 into a constant, which has another type."""
        passed = {value for one in self.base.launches for value in one.integers.values()}
        if self.trial.sizes[name] not in passed - {1}:
            return
        trial, outcome = self._with("a size of 1", sizes=self.trial.sizes | {name: 1})
        yield from self._at_small_sizes(trial, outcome)
        same_tiles = _tiles(outcome) == _tiles(self.base)[: len(outcome.launches)]
        if outcome.status == "compile" and same_tiles and "attribute" in outcome.message:
            yield self._blame(f"{name}=1", trial, outcome, Inquiry(self.lab, trial, outcome).cause())

    def _one_size(self, name: str, step: int) -> tuple[Trial, Outcome]:
        """Descriptors and vector loads want multiples of 16 bytes, and those can still leave a tail."""
        trial, outcome = self._with(f"another {name}", sizes=self.sizer.nudged(step, name))
        if not outcome.right and not outcome.silent and step < 0 and self.trial.sizes[name] > 16:
            return self._with(f"another {name}", sizes=self.sizer.nudged(-8, name))
        return trial, outcome

    def _at_sizes(self, trial: Trial, outcome: Outcome) -> Iterator[Diagnosis]:
        change = shown(trial.sizes, self.trial.sizes)
        if outcome.status == "timeout":
            self.lab.not_checked.append(f"At {change}, it {outcome.message}.")
        elif outcome.status == "compile" and self._masked_for(outcome):
            yield self._blame(change, trial, outcome, Inquiry(self.lab, trial, outcome).cause())
        elif outcome.status == "compile":
            message = f"At {change}, it does not compile: {outcome.message}."
            yield found("compile-error", message, outcome.site, standing="limit")
        elif outcome.silent:
            diagnosis = self._inquiry(change, trial, outcome).cause()
            far = any(trial.sizes[name] > _NEAR * size for name, size in self.sizer.free.items())
            beyond = far and diagnosis.layer in ("capacity", "tail", "layout")
            yield self._blame(change, trial, outcome, replace(diagnosis, standing="limit" if beyond else "latent"))

    def _masked_for(self, outcome: Outcome) -> bool:
        """A tile is exactly a size that also masks it. That mask is there for sizes which a tile cannot have."""
        return any(
            name in self.base.bounds and size in launch.constants.values() and size & (size - 1)
            for launch in outcome.launches[-1:]
            for name, size in launch.integers.items()
        )

    def _configurations(self) -> Iterator[Diagnosis]:
        count, first = self.base.configurations, int(not self.interpreted)
        if count > MOST_CONFIGURATIONS:
            self.lab.not_checked.append(f"Autotune configurations after the first {MOST_CONFIGURATIONS} of {count}.")
        for number in range(1, min(count, MOST_CONFIGURATIONS) + first) if count > 1 else ():
            change = f"autotune configuration {number + 1 - first} of {count} alone"
            trial, outcome = self._with(change, configuration=number, fresh=POISON)
            if outcome.silent or (outcome.status == "compile" and self.interpreted):
                yield self._blame(change, trial, outcome, self._inquiry(change, trial, outcome).cause())

    def _masked_lanes(self) -> Iterator[Diagnosis]:
        if not self.interpreted:
            return
        change = "masked lanes poisoned"
        trial, outcome = self._with(change, poison=True)
        if outcome.right and self._with("odd, distinct sizes", sizes=self.sizer.nudged(-1))[1].right:
            trial, outcome = self._with(change, poison=True, sizes=self.sizer.nudged(-1))
        if outcome.silent:
            mend = self.lab.search("undefined", trial, outcome.seconds)
            site = mend.site if mend else next((one.site for one in outcome.accesses if one.undefined), outcome.site)
            message = "This load has a mask and no `other`, and its masked lanes reach the result."
            yield self._blame(change, trial, outcome, found("undefined-lanes", message, site))

    def _signs(self) -> Iterator[Diagnosis]:
        """Zero is harmless in a maximum until all else is below it, and in a minimum until all else is above it."""
        yield from self._sign("negative")
        yield from self._sign("positive")

    def _sign(self, sign: Sign) -> Iterator[Diagnosis]:
        change = f"{sign} inputs"
        trial, outcome = self._with(change, values=sign)
        if outcome.status == "skipped":
            trial, outcome = self._with(f"the first input {sign}", values=sign, only=0)
        if outcome.right and self._with("odd, distinct sizes", sizes=self.sizer.nudged(-1))[1].right:
            trial, outcome = self._with(change, values=sign, only=trial.only, sizes=self.sizer.nudged(-1))
        if outcome.status == "skipped":
            self.lab.not_checked.append(f"{change.capitalize()}: the reference has no answer for them.")
        elif outcome.status == "wrong":
            diagnosis = self._inquiry(change, trial, outcome).cause()
            if diagnosis.layer == "precision":
                diagnosis = replace(diagnosis, standing="limit")
            elif not diagnosis.confirmed and outcome.excess >= _MARGINAL:
                message = f"It is right for the case's inputs, and wrong when they are {sign}."
                diagnosis = found("depends-on-sign", message, Site(diagnosis.file, diagnosis.line))
            yield self._blame(change, trial, outcome, diagnosis)

    def _accumulators(self) -> Iterator[Diagnosis]:
        """A sum that a loop carries loses more with each step, so what is slight here shows in a longer loop."""
        if not self.base.narrow_sums:
            return
        for sizes in [self.trial.sizes, *(self.sizer.longer() if self.base.loops else ())]:
            same = sizes == self.trial.sizes
            trial, outcome = (self.trial, self.base) if same else self._with("a longer sum", sizes=sizes)
            if outcome.status not in ("right", "wrong"):
                continue
            if mend := self.lab.search("accumulators", trial, outcome.seconds):
                error, promoted = mend.evidence["error_in_eps"], mend.evidence["promoted"]
                where = "In" if same else f"At {shown(sizes, self.trial.sizes)}, in"
                message = f"This sum is kept in a narrow type. {where} fp32 the error falls from {error} to {promoted} "
                yield found("narrow-accumulator", message + "epsilon.", mend.site, evidence=mend.evidence)

    def _strides(self) -> Iterator[Diagnosis]:
        """Code that asks an input for all its strides means to follow them. Other code may be for dense inputs only."""
        layouts: tuple[Layout, ...] = ("transposed", "sliced", "broadcast")
        meant: list[tuple[int, Layout]] = [(index, "transposed") for index in self.base.strides_read]
        meant += ((index, "padded") for index in self.base.strides_dropped)
        for index, layout in (pair for pair in meant if len(self.base.tensors[pair[0]]) > 1):
            change = f"input {index} {layout}"
            trial, outcome = self._with(change, layout=layout, only=index)
            if outcome.silent:
                yield self._blame(change, trial, outcome, self._inquiry(change, trial, outcome).cause())
        for layout in layouts:
            trial, outcome = self._with(change := f"inputs {layout}", layout=layout)
            if not outcome.silent or 0 < outcome.excess < _MARGINAL:
                continue
            if self.interpreted and not any(one.strided for one in outcome.launches) and layout == "broadcast":
                # It is not the strides, but that the values are all alike.
                diagnosis = self._inquiry(change, trial, outcome).cause()
                yield self._blame(change, trial, outcome, replace(diagnosis, standing="limit"))
            else:
                message = f"It assumes contiguous inputs, as the case gives it. With {layout} ones: {outcome.message}."
                site = next((one.site for one in outcome.launches), Site(str(self.lab.path)))
                yield found("ignores-strides", message, site, standing="limit")
            return

    def _magnitudes(self) -> Iterator[Diagnosis]:
        trial, outcome = self._with("inputs 100 times as large", values="large")
        if outcome.status == "wrong" and outcome.excess == float("inf"):
            mend = self.lab.search("precision", trial, outcome.seconds)
            message = f"With inputs 100 times as large, {outcome.message}."
            yield found("overflow", message, mend.site if mend else Site(str(self.lab.path)), standing="limit")
