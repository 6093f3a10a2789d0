"""Looks for one change to the code that makes a failing trial pass. Runs inside the trial's process."""

import itertools
import math
import time
from collections.abc import Callable, Iterable, Iterator
from dataclasses import replace
from typing import Any

import torch

from kernelsight.debug.case import Case
from kernelsight.debug.experiments import edits, numerics
from kernelsight.debug.experiments.code import Code, Replacements
from kernelsight.debug.experiments.edits import Edit
from kernelsight.debug.experiments.grading import Answer
from kernelsight.debug.experiments.host import Host
from kernelsight.debug.experiments.inputs import copied
from kernelsight.debug.experiments.trial import Launched, Mend, Outcome, Site, Trial
from kernelsight.toolchain import interpreter

_FITTING_STEPS = 8
Twin = Callable[[], "Repair | None"]


class Repair:
    larger: Twin | None = None
    """At the sizes that this trial was shrunk from. An edit must pass there too."""
    revalued: Twin | None = None
    """With other inputs. A factor can be fitted to any few outputs, so it must pass there too."""
    by_chance: Mend | None = None
    """The first edit that passed here, and not there."""

    def __init__(self, trial: Trial, case: Case, inputs: list[Any], answer: Answer, seconds: float) -> None:
        self.trial, self.case, self.inputs, self.answer = trial, case, inputs, answer
        self.before = self._try()
        self.original, self.first_host = self.code, self.host
        self.operations, self.functions = self.original.operations(), list(self.original.functions.values())
        self.residual = (
            self.answer.residual(self.output, self.given) if self.before.excess < math.inf else torch.ones(1)
        )
        self.deadline = time.process_time() + seconds
        self.closest: tuple[float, Edit | None] = (self._distance() / 4, None)

    def _try(self, replacements: Replacements | None = None, **changes: Any) -> Outcome:
        self.given = [copied(value) for value in self.inputs]
        self.code, self.host, self.output = Code(replacements), Host(self.trial, self.given), None
        options = changes.pop("options", self.trial.options)
        for name, value in changes.items():
            setattr(self.host, name, value)
        try:
            with interpreter.using(options), self.code.active(), self.host.active():
                self.output = self.case.run(*self.given)
            self.last = self.answer.grade(self.output, self.given, any_type=bool(self.host.widened), drawn=False)
        except Exception:  # An edit may well break the kernel outright.
            self.last = Outcome("raised", excess=math.inf)
        return self.last

    def _distance(self) -> float:
        if self.last.excess == math.inf:
            return math.inf
        return float(self.answer.residual(self.output, self.given).square().mean().sqrt())

    def bears_out(self, edit: Edit) -> bool:
        """Other sizes may compile to other code, which the edit does not fit."""
        return not edit.replacements.keys() <= set(map(id, self.operations)) or self._try(edit.replacements).right

    def _first(self, candidates: Iterable[Edit], *, fitted: bool = False) -> Mend | None:
        twin = self.revalued if fitted else self.larger
        for edit in candidates:
            if time.process_time() > self.deadline:
                break
            if self._try(edit.replacements).right:
                if not (twin and (other := twin())) or other.bears_out(edit):
                    return Mend(edit.kind, edit.site, edit.change)
                self.by_chance = self.by_chance or Mend(edit.kind, edit.site, edit.change, False, {"by_chance": True})
            elif edit.kind == "formula" and (distance := self._distance()) < self.closest[0] < math.inf:
                self.closest = distance, edit
        return None

    def tails(self) -> Mend | None:
        kinds = edits.padded, edits.masked, edits.guarded
        return self._first(edit for kind in kinds for edit in kind(self.operations)) or self.any()

    def undefined(self) -> Mend | None:
        """Which load's masked lanes reach the output."""
        loads = [op for op in self.operations if len(op.operands) == 2]
        candidates = list(edits.padded(loads, (0,)))
        for edit in candidates:
            others = {key: new for one in candidates if one is not edit for key, new in one.replacements.items()}
            if not self._try(others).right:
                return Mend("padding", edit.site, edit.change)
        return None

    def arguments(self) -> Mend | None:
        return self._first(edits.other_arguments(self.functions)) or self._exchanged()

    def strides(self) -> Mend | None:
        return self.arguments() or self._first(edits.strided(self.functions))

    def layouts(self) -> Mend | None:
        indices = (edit for edit in edits.altered(self.operations) if edit.kind != "formula")
        return self.arguments() or self._first(indices) or self._first(edits.strided(self.functions))

    def any(self) -> Mend | None:
        """The fewest and likeliest edits come first, since time may run out."""
        operations = self.operations
        found = (
            self._first(edits.between_steps(operations))
            or self._first(edit for edit in edits.altered(operations) if edit.kind in ("formula", "bound"))
            or self._factors(constants=True)
            or self._first(edits.padded(operations))
            or self.arguments()
            or self._first(edits.extended(operations))
            or self._first(edit for edit in edits.altered(operations) if edit.kind not in ("formula", "bound"))
            or self._factors(constants=False)
            or self._first(edits.strided(self.functions))
            or self._first(edits.other_values(self.functions))
        )
        # Some added term nearly always comes close, so only one that passes counts.
        edit = self.closest[1]
        found = found or self._first(edits.other_terms(self.functions))
        if not (found or self.by_chance) and edit:
            return Mend(edit.kind, edit.site, edit.change, whole=False)
        return found or self.by_chance or self.troubled(cancelling=False)

    def steps(self) -> Mend | None:
        """For a loop that is right while it takes one step."""
        update = edits.last_update(self.operations)
        return self.any() or (Mend("guess", update, "", whole=False) if update else None)

    def _factors(self, *, constants: bool) -> Mend | None:
        if self.before.excess == math.inf:
            return None
        scales = edits.scaled(self.operations, constants=constants)
        return self._first((edit for scale in scales for edit in self._fitted(scale)), fitted=True)

    def _fitted(self, scale: Callable[[float], Edit]) -> Iterator[Edit]:
        """The secant method, in the least-squares sense. Each edit that is yielded gets run."""
        earlier, before, factor = 1.0, self.residual, 0.5
        start = float(before.norm())
        for step in range(_FITTING_STEPS + 1):
            yield scale(factor)
            if self.last.excess == math.inf:
                return
            now = self.answer.residual(self.output, self.given)
            slope = (now - before) / (factor - earlier)
            if not (steepness := float(slope @ slope)) or (step > 1 and float(now.norm()) > start / step):
                return
            # Far from the answer, a step can overshoot past zero. Signs are left to other edits.
            earlier, before, factor = factor, now, max(factor - float(slope @ now) / steepness, factor / 8)
            if not 1e-9 < abs(factor) < 1e9 or factor == earlier:
                return

    def _exchanged(self) -> Mend | None:
        """Two arguments the other way round. A stride of 1 is no argument in TTIR, so this is done at the launch."""
        for launch in self.first_host.launches.values():
            names = list(launch.integers)
            for first, second in sorted(
                itertools.combinations(names, 2), key=lambda pair: names.index(pair[1]) - names.index(pair[0])
            ):
                if launch.integers[first] == launch.integers[second] or time.process_time() > self.deadline:
                    continue

                def exchange(
                    kernel: str, given: dict[str, Any], a: str = first, b: str = second, at: str = launch.kernel
                ) -> None:
                    if kernel == at:
                        given[a], given[b] = given[b], given[a]

                if self._try(rebind=exchange).right:
                    change, passed = f"`{first}` and `{second}` exchanged", launch.argument_origin(first, follow=False)
                    used = None if _puts_strides_in_order(launch, first, second) else self._use_of(first, second)
                    return Mend("operand", used or passed, change, evidence={"passed_at": passed.line})
        return None

    def _use_of(self, *names: str) -> Site | None:
        """The one line that uses them, if there is only one."""
        values = {f"%{name}" for name in names}
        lines = {Site(op.file, op.line) for op in self.operations if values & set(op.operands)}
        return min(lines) if len(lines) == 1 else None

    def precision(self) -> Mend | None:
        """The line whose rounding matters: promoted alone if that is enough, or else the first that must be."""
        lines, wrapper = edits.promoted(self.operations), list(self.first_host.narrowings)

        def promoting(sites: Iterable[Site]) -> Outcome:
            chosen = frozenset(sites)
            replacements = {key: new for site in chosen for key, new in lines.get(site, {}).items()}
            return self._try(replacements, widened=chosen & frozenset(wrapper))

        sites = list(lines)
        if not (sites and promoting(sites).right):
            sites = wrapper + sites
            if not (wrapper and promoting(sites).right):
                wide = replace(self.trial.options, precision="fp64")
                return self.troubled(cancelling=True) if self._try(options=wide).right else None
        alone = {site: promoting([site]) for site in sites}
        if enough := [site for site in sites if alone[site].right]:
            needed = [min(enough, key=lambda site: alone[site].rms)]
        else:
            needed = list(sites)
            for site in sites[::-1]:
                if promoting(one for one in needed if one != site).right:
                    needed.remove(site)
        names = {(new.name, new.text) for made in lines.get(needed[0], {}).values() for new in made}
        kind = "tf32" if ("tt.dot", "") in names else "accumulator" if needed[0] in self._sums() else "cast"
        return Mend(kind, needed[0], "this line in fp32", evidence={"lines": [site.line for site in needed]})

    def integers(self) -> Mend | None:
        """The first line that must have wider integers, if wider ones are enough."""
        wrapper = list(self.first_host.short_integers)

        def enough(lines: dict[Site, Replacements], sites: list[Site]) -> bool:
            replacements = {key: new for site in sites for key, new in lines.get(site, {}).items()}
            return self._try(replacements, widened=frozenset(sites) & frozenset(wrapper)).right

        unsigned = any(op.name in ("arith.extui", "arith.uitofp") for op in self.operations)
        for extension in ("arith.extsi", "arith.extui")[: 1 + unsigned]:
            lines = edits.lengthened(self.operations, extension)
            needed = next(
                (one for one in ([*lines], [*wrapper, *lines])[: 1 + bool(wrapper)] if enough(lines, one)), []
            )
            for site in needed[::-1]:
                if enough(lines, fewer := [one for one in needed if one != site]):
                    needed = fewer
            if needed:
                return Mend("integer", needed[0], "wider integers", evidence={"lines": [one.line for one in needed]})
        return None

    def accumulators(self) -> Mend | None:
        """For a trial that passes: a narrow sum that costs much more accuracy than rounding the output does."""
        lines = edits.promoted(self.operations)
        for site in self._sums():
            after = self._try(lines.get(site)).rms
            if self.before.rms > max(1.5 * after, 0.4):
                evidence = {"error_in_eps": round(self.before.rms, 2), "promoted": round(after, 2)}
                return Mend("accumulator", site, "this line in fp32", evidence=evidence)
        return None

    def _sums(self) -> list[Site]:
        facts = Outcome("right")
        self.original.describe(facts)
        return facts.narrow_sums

    def troubled(self, *, cancelling: bool) -> Mend | None:
        with numerics.tracing() as trace:
            self._try()
        if trace.overflow and (cancelling or self.before.excess == math.inf):
            return Mend("overflow" if cancelling else "not-finite", trace.overflow, "the kernel in fp64", cancelling)
        return Mend("cancellation", trace.worst_difference, "the kernel in fp64") if cancelling else None


def _puts_strides_in_order(launch: Launched, first: str, second: str) -> bool:
    """If exchanging two arguments does, the call is at fault and not the kernel."""

    def ordered(integers: dict[str, int]) -> int:
        values = tuple(integers.values())
        return sum(values[at : at + len(one)] == one for one in launch.strides if one[1:] for at in range(len(values)))

    given = launch.integers
    return ordered(given | {first: given[second], second: given[first]}) > ordered(given)
