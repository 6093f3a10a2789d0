"""Looks for one change to the code that makes a failing trial pass. Runs inside the trial's process."""

import itertools
import math
import time
from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import cached_property, partial
from typing import Any
from unittest.mock import patch

import torch

from kernelsight.debug.case import Case
from kernelsight.debug.experiments import numerics
from kernelsight.debug.experiments.edits import Edit, arithmetic, branches, indexing
from kernelsight.debug.experiments.grading import ReferenceOutput
from kernelsight.debug.experiments.host import HostHooks
from kernelsight.debug.experiments.inputs import copies
from kernelsight.debug.experiments.kernel_ir import KernelIR, Replacements
from kernelsight.debug.experiments.launch_cache import LaunchCache
from kernelsight.debug.experiments.trial import Fix, LaunchSummary, Outcome, Trial
from kernelsight.debug.source_lines import SourceLine, argument_origin
from kernelsight.toolchain import interpreter

_FITTING_STEPS, _NEAREST = 8, 4
_MANY_LINES, _SLOW_RUN_S = 12, 0.02
"""From here on, a search would run out of time before it had tried every line."""
_WORTH_NAMING, _BEYOND_CHANCE = 8, 5
OtherSearch = Callable[[], "FixSearch | None"]


class FixSearch:
    larger: OtherSearch | None = None
    """At the sizes that this trial was shrunk from. An edit must pass there too."""
    revalued: OtherSearch | None = None
    """With other inputs. A factor can be fitted to any few outputs, so it must pass there too."""
    by_chance: Fix | None = None
    """The first edit that passed here, and not there."""

    def __init__(self, trial: Trial, case: Case, inputs: list[Any], reference: ReferenceOutput) -> None:
        self.trial, self.case, self.inputs, self.reference = trial, case, inputs, reference
        self._cache: LaunchCache | None = LaunchCache()
        self.before = self._try()
        self._run_s = self.code.seconds
        self.original, self.first_host = self.code, self.host
        self.operations, self.functions = self.original.operations(), list(self.original.functions.values())
        finite = self.before.excess < math.inf
        self.residual = self.reference.residual(self.output, self.given) if finite else torch.ones(1)
        self._deadlines = math.inf, math.inf
        self.closest: tuple[float, Edit | None] = (self._distance() / 4, None)
        self.wrong = self._wrong_now()
        self.partial: tuple[int, Edit | None] = (int(self.wrong.sum()) // _WORTH_NAMING, None)
        """The edit that put the most elements right, and hardly any wrong."""
        self.suspected: Callable[[SourceLine], bool] = lambda line: True
        self._failed: set[int] = set()
        self._lines = {id(op): SourceLine.of(op) for op in self.operations}

    def among(self, groups: Sequence[set[SourceLine]], kind: str, seconds: float, wall_s: float) -> Fix | None:
        """The search that `kind` names, on one group of lines after another, and last on the lines in none."""
        fix: Fix | None = None
        self._deadlines = time.process_time() + seconds, time.monotonic() + wall_s
        rest = set(self._lines.values()).difference(*groups)
        if groups and kind in ("any", "steps") and self._run_s > _SLOW_RUN_S:
            groups = [*self._by_response(groups[0]), *groups[1:]]
        for group in [*groups, rest]:
            self.suspected = group.__contains__
            fix = getattr(self, kind)()
            if (fix and fix.whole) or self._out_of_time():
                break
        return fix or self.by_chance

    def _out_of_time(self) -> bool:
        """CPU time gives the same answer on a busy machine. The clock makes sure that there is an answer."""
        return time.process_time() > self._deadlines[0] or time.monotonic() > self._deadlines[1]

    def _wrong_now(self) -> torch.Tensor:
        graded = self.reference.wrong_elements(self.output, self.given) if self.last.share else {}
        return torch.cat([torch.zeros(0, dtype=torch.bool), *(mask.flatten() for _, mask in graded.values())])

    def _note_progress(self, edit: Edit) -> None:
        """A fault of several lines, such as one on each axis, is only partly mended by one edit."""
        wrong = self._wrong_now()
        if wrong.shape == self.wrong.shape:
            mended, broken = int((self.wrong & ~wrong).sum()), int((wrong & ~self.wrong).sum())
            if mended >= max(self.partial[0] + 1, _BEYOND_CHANCE * (broken + 1)):
                self.partial = mended, edit
        if edit.kind in ("formula", "carried") and self.closest[0] < math.inf:
            self.closest = min(self.closest, (self._distance(), edit), key=lambda pair: pair[0])

    def _try(self, replacements: Replacements | None = None, **changes: Any) -> Outcome:
        self.given = copies(self.inputs)
        self.code = KernelIR(replacements, self._cache, batched=self.trial.batched)
        self.host, self.output = HostHooks(self.trial, self.given), None
        options = changes.pop("options", self.trial.options)
        for name, value in changes.items():
            setattr(self.host, name, value)
        try:
            with interpreter.using(options), self.code.active(), self.host.active():
                self.output = self.case.run(*self.given)
            self.last = self.reference.grade(self.output, self.given, any_type=bool(self.host.widened), drawn=False)
        except Exception:  # An edit may well break the kernel outright.
            self.last = Outcome("raised", excess=math.inf)
        return self.last

    def _distance(self) -> float:
        if self.last.excess == math.inf:
            return math.inf
        return float(self.reference.residual(self.output, self.given).square().mean().sqrt())

    def passes_with(self, edit: Edit) -> bool:
        """Other sizes may compile to other code, which the edit does not fit."""
        return not edit.replacements.keys() <= set(map(id, self.operations)) or self._try(edit.replacements).right

    def _first(self, candidates: Iterable[Edit], *, fitted: bool = False) -> Fix | None:
        other_search = self.revalued if fitted else self.larger
        for edit in candidates:
            if self._out_of_time():
                break
            if not self._is_suspect(edit) or (edit.key in self._failed and not fitted):
                continue
            if self._try(edit.replacements).mends(self.before):
                other = other_search() if other_search else None
                if other is None or other.passes_with(edit):
                    return Fix(edit.kind, edit.site, edit.change)
                self.by_chance = self.by_chance or Fix(edit.kind, edit.site, edit.change, False, {"by_chance": True})
            else:
                self._failed.add(edit.key)
                self._note_progress(edit)
        return None

    def _is_suspect(self, edit: Edit) -> bool:
        line = edit.site if edit.site in self._lines.values() else self._lines[next(iter(edit.replacements))]
        return self.suspected(line)

    def tails(self) -> Fix | None:
        kinds = indexing.padded, indexing.masked, indexing.guarded
        return self._first(edit for kind in kinds for edit in kind(self.operations)) or self.any()

    def undefined(self) -> Fix | None:
        """Which load's masked lanes reach the output."""
        loads = [op for op in self.operations if len(op.operands) == 2]
        candidates = list(indexing.padded(loads, (0,)))
        for edit in candidates:
            others = {key: new for one in candidates if one is not edit for key, new in one.replacements.items()}
            if not self._try(others).right:
                return Fix("padding", edit.site, edit.change)
        return None

    def arguments(self) -> Fix | None:
        return self._first(indexing.other_arguments(self.functions)) or self._exchanged()

    def strides(self) -> Fix | None:
        return self.arguments() or self._first(indexing.strided(self.functions))

    def layouts(self) -> Fix | None:
        indices = (edit for edit in arithmetic.altered(self.operations) if edit.kind != "formula")
        found = self.arguments() or self._first(indices) or self._first(indexing.strided(self.functions))
        return found or self.offsets() or self._miscounted()

    def any(self) -> Fix | None:
        """The fewest and likeliest edits come first, since time may run out."""
        operations = self.operations
        found = (
            self._invalid()
            or self._first(arithmetic.between_steps(operations))
            or self._first(indexing.padded(operations))
            or self._first(edit for edit in arithmetic.altered(operations) if edit.kind in ("formula", "bound"))
            or self._factors(constants=True)
            or self.arguments()
            or self._first(arithmetic.extended(operations))
            or self._first(edit for edit in arithmetic.altered(operations) if edit.kind not in ("formula", "bound"))
            or self._factors(constants=False)
            or self._first(indexing.strided(self.functions))
            or self.offsets()
            or self._miscounted()
            or self._first(arithmetic.other_values(self.functions))
        )
        # Some added term nearly always comes close, so only one that passes counts.
        closest = self.closest
        found = found or self._first(arithmetic.other_terms(self.functions))
        self.closest, edit = closest, closest[1] or self.partial[1]
        if not (found or self.by_chance) and edit:
            return Fix(edit.kind, edit.site, edit.change, whole=False)
        return found or self.by_chance or self.numeric_fault(cancelling=False)

    def _invalid(self) -> Fix | None:
        if self.before.excess < math.inf:
            return None
        lines = self._trace.invalid.items()
        return self._first(edit for line in lines for edit in arithmetic.without_nan(self.operations, *line))

    def branches(self) -> Fix | None:
        """An `if` that sends this case the wrong way."""
        for name, kernel in self.first_host.kernels.items():
            key = hash((name, "branches"))
            for site, other in (
                branches.other_branches(kernel) if key not in self._failed and self._is_within(name) else ()
            ):
                if self._out_of_time():
                    return None
                self._failed.add(key)
                if self._try(substitutes={name: other}).mends(self.before):
                    return Fix("formula", site, "the other branch taken")
        return None

    def _by_response(self, lines: set[SourceLine]) -> list[set[SourceLine]]:
        """Lines whose value, when it is changed a little, moves the output most nearly along its error come first."""
        last = {
            SourceLine.of(op): op for op in self.operations if SourceLine.of(op) in lines and arithmetic.computes(op)
        }
        likeness: dict[SourceLine, float] = {}
        for line, op in last.items():
            if self._out_of_time() or len(last) < _MANY_LINES or self.before.excess == math.inf:
                break
            if self._try(arithmetic.nudged(op)).excess < math.inf:
                response = self.reference.residual(self.output, self.given) - self.residual
                likeness[line] = float(torch.cosine_similarity(response.abs(), self.residual.abs(), 0))
        ranked = sorted(likeness, key=lambda line: -likeness[line])
        best, good = set(ranked[: len(ranked) // 6]), set(ranked[: len(ranked) // 2])
        return [group for group in (best, good - best, lines - good) if group]

    def offsets(self) -> Fix | None:
        return self._first(indexing.offset(self.functions))

    def steps(self) -> Fix | None:
        """For a loop that is right while it takes one step."""
        update = arithmetic.last_update(self.operations)
        return self.any() or (Fix("guess", update, "", whole=False) if update else None)

    def _factors(self, *, constants: bool) -> Fix | None:
        if self.before.excess == math.inf:
            return None
        scales = (one for one in arithmetic.scaled(self.operations, constants=constants) if self._is_suspect(one(1)))
        return self._first((edit for scale in scales for edit in self._fitted(scale)), fitted=True)

    def _fitted(self, scale: Callable[[float], Edit]) -> Iterator[Edit]:
        """The secant method, in the least-squares sense. Each edit that is yielded gets run."""
        earlier, before, factor = 1.0, self.residual, 0.5
        start = float(before.norm())
        for step in range(_FITTING_STEPS + 1):
            yield scale(factor)
            if self.last.excess == math.inf:
                return
            now = self.reference.residual(self.output, self.given)
            slope = (now - before) / (factor - earlier)
            steepness = float(slope @ slope)
            if not steepness or (step > 1 and float(now.norm()) > start / step):
                return
            # Far from the answer, a step can overshoot past zero. Signs are left to other edits.
            earlier, before, factor = factor, now, max(factor - float(slope @ now) / steepness, factor / 8)
            if not 1e-9 < abs(factor) < 1e9 or factor == earlier:
                return

    def _exchanged(self) -> Fix | None:
        """Two arguments the other way round. A stride of 1 is no argument in TTIR, so this is done at the launch."""
        for launch in self.first_host.launches.values():
            names = list(launch.integers)
            pairs = itertools.combinations(names, 2)
            for first, second in sorted(pairs, key=lambda pair: names.index(pair[1]) - names.index(pair[0])):
                if launch.integers[first] == launch.integers[second] or self._out_of_time():
                    continue
                key = hash((launch.kernel, first, second))
                if key in self._failed or not self._is_within(launch.kernel):
                    continue
                if not self._try(rebind=partial(_exchange, launch.kernel, first, second)).right:
                    self._failed.add(key)
                else:
                    change = f"`{first}` and `{second}` exchanged"
                    passed = argument_origin(launch.site, launch.parameters, first, follow=False)
                    used = None if _puts_strides_in_order(launch, first, second) else self._use_of(first, second)
                    return Fix("operand", used or passed, change, evidence={"passed_at": passed.line})
        return None

    def _miscounted(self) -> Fix | None:
        """An integer that the wrapper works out wrongly, where a tensor's size or stride would do."""
        for launch in (one for one in self.first_host.launches.values() if self._is_within(one.kernel)):
            known = dict.fromkeys(n for numbers in (*launch.shapes, *launch.strides) for n in numbers)
            # One that is no size or stride at all is the likeliest.
            for name, old in sorted(launch.integers.items(), key=lambda pair: pair[1] in known):
                for new in [*sorted(known, key=lambda n: abs(n - old))[:_NEAREST], old - 1, old + 1]:
                    key = hash((launch.kernel, name, new))
                    if new == old or key in self._failed or self._out_of_time():
                        continue
                    self._failed.add(key)
                    if self._try(rebind=partial(_give, launch.kernel, name, new)).right:
                        site = argument_origin(launch.site, launch.parameters, name)
                        return Fix("argument", site, f"`{name}` given {new} in place of {old}")
        return None

    def _is_within(self, kernel: str) -> bool:
        entry = self.original.entries.get(kernel)
        return entry is not None and any(self.suspected(SourceLine.of(op)) for op in entry.inner())

    def _use_of(self, *names: str) -> SourceLine | None:
        """The one line that uses them, if there is only one."""
        values = {f"%{name}" for name in names}
        lines = {SourceLine.of(op) for op in self.operations if values & set(op.operands)}
        return min(lines) if len(lines) == 1 else None

    @cached_property
    def _trace(self) -> numerics.NumericsTrace:
        with numerics.tracing() as trace, patch.object(self, "_cache", None):
            self._try()
        return trace

    def numeric_fault(self, *, cancelling: bool) -> Fix | None:
        trace = self._trace
        if trace.overflow and (cancelling or self.before.excess == math.inf):
            return Fix("overflow" if cancelling else "not-finite", trace.overflow, "the kernel in fp64", cancelling)
        if cancelling and trace.inexact:
            return Fix("conversion", trace.inexact, "the kernel in fp64")
        return Fix("cancellation", trace.worst_difference, "the kernel in fp64") if cancelling else None


def _exchange(target: str, first: str, second: str, kernel: str, given: dict[str, Any]) -> None:
    if kernel == target:
        given[first], given[second] = given[second], given[first]


def _give(target: str, name: str, value: int, kernel: str, given: dict[str, Any]) -> None:
    if kernel == target:
        given[name] = value


def _puts_strides_in_order(launch: LaunchSummary, first: str, second: str) -> bool:
    """If exchanging two arguments does, the call is at fault and not the kernel."""

    def ordered(integers: dict[str, int]) -> int:
        values = tuple(integers.values())
        return sum(values[at : at + len(one)] == one for one in launch.strides if one[1:] for at in range(len(values)))

    given = launch.integers
    return ordered(given | {first: given[second], second: given[first]}) > ordered(given)
