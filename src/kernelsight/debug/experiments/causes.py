"""From a trial that fails to its cause. Each step changes one thing, and the first change that matters names it."""

import math
from collections.abc import Collection, Iterable
from dataclasses import replace
from functools import cached_property, partial

from kernelsight.core.units import counted
from kernelsight.debug.experiments.baseline import Baseline
from kernelsight.debug.experiments.explanations import BY_EDIT, OPENINGS, by_fix, by_precision, effect_of, sentence
from kernelsight.debug.experiments.runner import OutOfBudget, TrialRunner
from kernelsight.debug.experiments.sizes import format_sizes
from kernelsight.debug.experiments.trial import MARGINAL, Fix, LaunchSummary, Outcome, Parameter, Sizes, Trial
from kernelsight.debug.result import Diagnosis, finding
from kernelsight.debug.source_lines import SourceLine, argument_origin, grid_origin, having_run

_GRIDS_S, _VANISHING = 0.5, 0.01
_PARTLY_FILLED = "only where a tile is partly filled"


class CauseSearch(Baseline):
    def __init__(self, runner: TrialRunner, trial: Trial, outcome: Outcome) -> None:
        super().__init__(runner, trial, outcome)
        self.seen = [one for one in outcome.seen if one.standing == "cause" and one.id != "missing-other"]
        self.when = ""
        """The sizes at which it fails, in words."""

    def cause(self) -> Diagnosis:
        try:
            with having_run(self.outcome.lines_run):
                return self._cause()
        except OutOfBudget:
            self.runner.cut_short("The remaining experiments on the cause")
        stores = [one for one in self.outcome.accesses if one.kind != "load"][::-1]
        message = f"{sentence(self.outcome.message)} The cause was not found in time."
        if self.outcome.status == "fault":
            return self.seen[0] if self.seen else finding("out-of-bounds", message, self.outcome.site)
        guess = self.seen[0] if self.seen else finding("wrong-formula", message, self.likeliest_line(stores))
        return replace(guess, confirmed=False)

    def _cause(self) -> Diagnosis:
        if self.outcome.status not in ("wrong", "fault"):
            return self._stopped()
        if self.outcome.status == "wrong" and not self.outcome.share:
            allocation = self.outcome.allocations[-1] if self.outcome.allocations else self.likeliest_line([])
            site = self.outcome.site if self.outcome.site.line else allocation
            return finding("wrong-output", sentence(self.outcome.message), site)
        changes = (self._modes, self._autotune, self._expanded, self._strides, self._grids, self._number_types)
        for step in (*changes, self._observed, self._order, self._tails, self._sizes):
            if diagnosis := step():
                return diagnosis
        return self._formula()

    def _first_right(self, change: str, candidates: Iterable[Sizes]) -> str | None:
        right = (sizes for sizes in candidates if self.run_with(change, sizes=sizes).mends(self.outcome))
        return next((format_sizes(sizes, self.trial.sizes) for sizes in right), None)

    @cached_property
    def _whole_tiles(self) -> Sizes | None:
        mending = (
            one for one in self.variants.aligned() if self.run_with("whole tiles", sizes=one).mends(self.outcome)
        )
        return next(mending, None)

    @cached_property
    def _aligned(self) -> str | None:
        return format_sizes(self._whole_tiles, self.trial.sizes) if self._whole_tiles else None

    @cached_property
    def _equal(self) -> str | None:
        return self._first_right("two sizes equal", self.variants.equal())

    def _stopped(self) -> Diagnosis:
        status, message, site = self.outcome.status, self.outcome.message.rstrip("."), self.outcome.site
        if status in ("deadlock", "timeout"):
            return finding("hang", f"It hangs: {message}.", site, confirmed=status == "deadlock")
        too_large = any(sign in message for sign in ("exceeds triton maximum", "OutOfResources"))
        if status == "compile" or too_large:
            layer = "capacity" if too_large else "implementation"
            return finding("compile-error", f"It does not compile: {message}.", site, layer=layer)
        if status == "crashed":
            return finding("crash", f"It {message}.", site)
        layer = "layout" if "descriptor" in message else "contract"
        return finding("raised", f"It raises {message}.", site, layer=layer)

    def _modes(self) -> Diagnosis | None:
        """For a problem whose candidate gives the right output in training mode, and still fails."""
        is_problem = self.runner.files[1] is not None
        if not is_problem or self.trial.gradients or self.outcome.status != "wrong":
            return None
        if not self.run_with("its output alone", training="output").right:
            return None
        if self.run_with("as given", training="all").right:
            return None
        message = "It is right in training mode, but the running statistics are not updated as the model's are"
        if self.trial.training:
            return finding("stale-statistics", f"{message}.", self.runner.forward_line)
        return finding("stale-statistics", f"{message}, or not used in evaluation mode.", self.runner.forward_line)

    def _autotune(self) -> Diagnosis | None:
        if self.outcome.configurations < 2 or not self.run_with("no autotune trial run", rehearse=False).right:
            return None
        loaded = {(one.kernel, one.argument) for one in self.outcome.accesses if one.kind != "store"}
        writes = [one for one in self.outcome.accesses_to(loaded) if one.kind != "load"]
        name = f"`{writes[0].argument}`" if writes else "its output"
        message = f"The autotuner runs the kernel again and again, and each run builds on what the last left in {name}."
        return finding("autotune-without-reset", f"{message} Run once, it is right.", self.likeliest_line(writes))

    def _expanded(self) -> Diagnosis | None:
        """As when a backward kernel works in place on the gradient of a sum."""
        expanded = {(one.kernel, name) for one in self.outcome.launches for name in one.expanded}
        outcome = self.outcome
        if expanded and outcome.status == "fault":
            # Its storage is so short that a load may leave it before the store is reached.
            outcome = self.run_with("past the stray access", check_bounds=False)
        stores = [one for one in outcome.accesses_to(expanded) if one.kind == "store"]
        if not stores:
            return None
        message = f"`{stores[0].argument}` has a stride of 0, so the elements that are stored to it share addresses."
        remedy = "Make it contiguous in the wrapper, or write to a new tensor."
        return finding("write-write-race", message, self.likeliest_line(stores), remedy=remedy)

    def _strides(self) -> Diagnosis | None:
        strided = [(one.kernel, name) for one in self.outcome.launches for name in one.strided]
        for index in self.outcome.strided:
            if self.run_with(f"input {index} contiguous", layout="contiguous", only=index).right:
                return self._strides_ignored(f"input {index}", self.outcome.parameters_given(index) or strided)
        if self.outcome.strided[1:] and self.run_with("inputs contiguous", layout="contiguous", only=None).right:
            return self._strides_ignored("the inputs", strided)
        if strided and self.run_with("kernel arguments contiguous", dense_arguments=True).right:
            return self._strides_ignored(f"`{strided[0][1]}`", strided)
        if self.outcome.odd_strides and self.run_with("the usual strides", usual_strides=True).right:
            message = "An axis of length 1 may have any stride, even in a contiguous tensor, and this one is relied on."
            remedy = "Work it out from the sizes, or use it only along its own axis."
            message += " With the stride that a new tensor would have, it is right."
            return finding("stride-ignored", message, self.outcome.odd_strides[0], remedy=remedy)
        return None

    def _strides_ignored(self, what: str, parameters: Collection[Parameter]) -> Diagnosis:
        fix = self.find_fix("strides", brief=True)
        message = f"The strides of {what} are not followed. With a contiguous copy, it is right."
        misplaced = (SourceLine.of(one) for one in self.seen if one.layer in ("layout", "sync"))
        site = fix.site if fix else next(misplaced, self.likeliest_line(self.outcome.accesses_to(parameters)))
        return finding("stride-ignored", message + effect_of(fix), site)

    def _grids(self) -> Diagnosis | None:
        """The number of programs may also be passed to a kernel, and is then changed along with the grid."""
        if not self.interpreted or self.outcome.status != "wrong":
            return None
        passed = {value for one in self.outcome.launches for value in one.integers.values()}
        passed -= {*self.trial.sizes.values()}
        for number, launch, axis, factor, step in self._other_grids():
            old, new = launch.grid[axis], launch.grid[axis] * factor + step
            recounts = [None, (old, new)] if old in passed else [None]
            for recount in recounts if new > 0 else ():
                change = f"{counted(new, 'program')} on axis {axis}"
                if self.run_with(change, regrid=(number, axis, new - old), recount=recount).right:
                    if new < old and self._aligned:
                        return None  # That only left out the partly filled tile.
                    id, length = ("short-grid", "short") if new > old else ("long-grid", "long")
                    message = f"The grid of {launch.kernel} is {length}: with {change}, it is right."
                    return finding(id, message, grid_origin(launch.site, axis))
        # A tensor may be larger than what is used of it.
        self.seen = [replace(one, confirmed=False) if one.id == "short-grid" else one for one in self.seen]
        return None

    def _other_grids(self) -> list[tuple[int, LaunchSummary, int, int, int]]:
        """A launch with its number, an axis, and what to multiply that by and add. As many as are worth their time."""
        short = {one.kernel for one in self.seen if one.id == "short-grid"}
        behind = {one.kernel for one in self.outcome.accesses if one.site in self.outcome.behind}
        launches = sorted(enumerate(self.outcome.launches), key=lambda pair: pair[1].kernel not in short)
        launches = [(number, one) for number, one in launches if one.kernel in short | behind or not behind][:4]
        axes = [(number, one, axis) for number, one in launches for axis in range(len(one.grid))]
        axes = [(number, one, axis) for number, one, axis in axes if (one.kernel, axis) not in self.outcome.elastic]
        changes = [(*one, 1, step) for step in (1, -1) for one in axes]
        # A grid that was sized for a larger tile is short by a factor.
        changes += [(*one, factor, 0) for factor in (2, 4, 8) for one in axes if one[1].kernel in short]
        return changes[: max(3, int(_GRIDS_S / max(self.outcome.seconds, 1e-3)))]

    def _observed(self) -> Diagnosis | None:
        """What the accesses showed may be only the effect of a wrong size, stride or tile."""
        fault = self.outcome.status == "fault"
        if not self.seen and not fault:
            return None
        first = self.seen[0] if self.seen else finding("out-of-bounds", f"{self.outcome.message}.", self.outcome.site)
        if first.id == "tile-too-small" and not fault:
            # Other programs may be there for the rest of the axis.
            fix = self.find_fix("offsets") if any(one.layer == "sync" for one in self.seen) else None
            if fix and fix.whole:
                return by_fix(fix, "offset-left-out")
        if first.layer == "capacity" or "beyond CUDA's limit" in self.outcome.message:
            return replace(first, layer="capacity")
        if first.id == "offset-left-out":
            return first
        if self._aligned:
            self.when = _PARTLY_FILLED
            fix = None if fault else self.find_fix("tails")
            is_certain = first.confirmed or first.id == "short-grid"
            if (fix and fix.whole) or first.id == "never-written" or not is_certain:
                return self._tail(fix)
            return replace(first, layer="tail", confirmed=True, details=(*first.details, f"Right at {self._aligned}."))
        if self._equal:
            return self._swapped(SourceLine.of(first))
        if first.layer in ("sync", "lifetime") and not fault and first.id != "never-written":
            return first
        if capacity := self._past_one_tile(search=False):
            return capacity
        fix = self.find_fix("layouts", brief=first.confirmed)
        mistakes = (
            ("operand",)
            if first.layer == "lifetime"
            else ("operand", "transpose", "index", "offset", "argument", "bound")
        )
        if fix and fix.kind in mistakes:
            return by_fix(fix, "wrong-tail" if fix.kind == "bound" else BY_EDIT[fix.kind])
        return first if first.confirmed else None

    def _order(self) -> Diagnosis | None:
        if not self.interpreted:
            if self.run_with("five runs", repeats=5).varies and self.outcome.excess > MARGINAL:
                self.when = "and differently from run to run"
                return finding("varies", "The same inputs give other outputs on another run.", self.likeliest_line([]))
            return None
        other = self.run_with("programs in reverse", order=self.trial.opposite_order)
        if other.right and self.outcome.excess > MARGINAL:
            self.when = "depending on the order in which programs run"
            return self.racing()
        return None

    def racing(self) -> Diagnosis:
        stores = [one for one in self.outcome.accesses if one.kind == "store"]
        message = "The result depends on the order in which programs run."
        return finding("depends-on-order", message, self.likeliest_line(stores))

    def _number_types(self) -> Diagnosis | None:
        """Wider types fix nothing else, so what they fix comes before anything that the accesses only suggest."""
        if not self.interpreted or any(one.id == "int32-overflow" for one in self.seen):
            return None
        search = partial(self.runner.search, trial=self.trial, cost_s=self.outcome.seconds)
        fix = search("precision") if self.outcome.status == "wrong" else None
        if fix:
            return by_precision(fix)
        if fix := search("integers"):
            message = "A value here does not fit its integer type, and wraps. With wider integers, it is right."
            return finding("narrow-integer", message, fix.site, evidence=fix.evidence)
        return None

    def _tails(self) -> Diagnosis | None:
        return self._tail(self.find_fix("tails")) if self._aligned else None

    def _too_short(self, fix: Fix | None) -> Diagnosis | None:
        """Whole tiles may have helped only by being longer, as for a sequence that is shorter than a window."""
        longer = self._first_right("longer, with the same tails", self.variants.longer_than(self._whole_tiles or {}))
        if not longer:
            return None
        self.when = "only where a size is small"
        message = f"It is right at {longer}, which leaves tiles as partly filled.{effect_of(fix)}"
        site = fix.site if fix else next(map(SourceLine.of, self.seen), self.likeliest_line([]))
        id = BY_EDIT.get(fix.kind, "wrong-formula") if fix else "wrong-index" if self.seen else "wrong-formula"
        return finding(id, message, site, confirmed=False)

    def _tail(self, fix: Fix | None) -> Diagnosis:
        if not (fix and fix.whole) and (short := self._too_short(fix)):
            return short
        self.when = _PARTLY_FILLED
        right = f"It is right with whole tiles, at {self._aligned}."
        if fix and fix.kind == "padding":
            return finding("wrong-padding", f"{OPENINGS['wrong-padding']} {right}{effect_of(fix)}", fix.site)
        if fix and fix.kind == "unmasked":
            message = f"Lanes past the end stop being neutral here, and reach the result. {right}{effect_of(fix)}"
            return finding("unmasked-lanes", message, fix.site)
        if fix and fix.kind == "operand" and self._equal:
            return by_fix(fix, "axes-swapped")
        masked = [one for one in self.outcome.accesses if one.masked]
        fallback = self.likeliest_line(masked) if masked or not self.outcome.loops else self.outcome.loops[0]
        site = fix.site if fix else fallback
        message = f"A partly filled tile goes wrong. {right}{effect_of(fix)}"
        return finding("wrong-tail", message, site, confirmed=bool(fix or self.seen))

    def _sizes(self) -> Diagnosis | None:
        if self._equal:
            return self._swapped(self.likeliest_line([one for one in self.outcome.accesses if one.kind == "load"]))
        return self._past_one_tile(search=True)

    def _swapped(self, fallback: SourceLine) -> Diagnosis:
        self.when = "only where two sizes differ"
        fix = self.find_fix("layouts")
        message = f"One axis is given another's size or stride: it is right at {self._equal}.{effect_of(fix)}"
        return finding("axes-swapped", message, fix.site if fix else fallback)

    def _past_one_tile(self, *, search: bool) -> Diagnosis | None:
        tried = ((n, s, self.run_with("within one tile", sizes=s)) for n, s in self.variants.within_a_tile())
        fitting = ((name, sizes) for name, sizes, outcome in tried if outcome.mends(self.outcome))
        name, sizes = next(fitting, ("", {}))
        if not name:
            return None
        self.keep_above(name, sizes[name])
        self.suspect_what_only_fails(self.run_with("within one tile", sizes=sizes))
        self.when, right = f"only where {name} is large", f"It is right at {name}={sizes[name]}."
        for launch in self.outcome.launches if not self.outcome.loops else ():
            for tile in (tile for tile, length in launch.constants.items() if length == sizes[name]):
                fix = self.find_fix("layouts") if self.outcome.status == "wrong" else None
                if fix and fix.kind != "formula":
                    return by_fix(fix, BY_EDIT.get(fix.kind, "wrong-index"))
                fix = self.find_fix("steps") if search else None
                if fix and fix.whole:
                    return by_fix(fix, BY_EDIT.get(fix.kind, "wrong-formula"))
                fitted = self.run_with("within one tile", sizes=sizes).launches
                if any(one.kernel == launch.kernel and one.grid != launch.grid for one in fitted):
                    return self._misplaced_tiles(right) if search else None
                message = f"{name}={self.trial.sizes[name]} does not fit one tile of {tile}={sizes[name]}. {right}"
                whole = 1 << (self.trial.sizes[name] - 1).bit_length()
                larger = self.run_with(f"{tile}={whole}", retile=(launch.kernel, tile, whole))
                site = argument_origin(launch.site, launch.parameters, tile)
                return finding("tile-too-small", message, site, confirmed=larger.right)
        if not search:
            return None
        fix = self.find_fix("steps")
        if fix and fix.kind in BY_EDIT:
            return by_fix(fix, BY_EDIT[fix.kind])
        unread = [one for one in self.seen if one.evidence.get("access") == "load" and one.layer in ("tail", "layout")]
        if unread and self.outcome.loops and not (fix and fix.whole):
            message = f"This load does not follow the loop, and misses part of its tensor. {right}"
            return finding("wrong-index", message, SourceLine(unread[0].file, unread[0].evidence["access_line"]))
        if not self.outcome.loops and not fix:
            message = f"It goes wrong once {name} is large. {right}"
            return finding("tile-too-small", message, self.likeliest_line([]), confirmed=False)
        if fix and fix.whole and fix.kind == "formula":
            return by_fix(fix, "wrong-formula")
        message = f"One tile is right, and several are not. {right}{effect_of(fix)}"
        site = fix.site if fix else self.outcome.loops[0]
        return finding("across-tiles", message, site, confirmed=bool(fix and fix.kind != "guess"))

    def _misplaced_tiles(self, right: str) -> Diagnosis:
        """The grid grows with the axis, so one tile was never meant to cover it."""
        site = self.likeliest_line([one for one in self.outcome.accesses if one.kind != "load"])
        message = f"One program along this axis is right, and several are not. {right}"
        return finding("wrong-index", message, self.outcome.addresses.get(site, site), confirmed=False)

    def _formula(self) -> Diagnosis:
        touched = {(one.kernel, one.argument) for one in self.outcome.accesses}
        passed = {(one.kernel, name): index for one in self.outcome.launches for name, index in one.sources.items()}
        read = {index for key, index in passed.items() if key in touched}
        unread = [key for key, index in passed.items() if touched and index not in read]
        lost = [self.outcome.lost_uses[key] for key in unread if key in self.outcome.lost_uses]
        fix = self.find_fix("any", brief=bool(lost))
        if not (fix and fix.whole):
            fix = self.find_fix("branches") or (None if lost else fix)
        if fix:
            return by_fix(fix, BY_EDIT.get(fix.kind, "wrong-formula"))
        if self.trial.training:
            message = "It is right in evaluation mode, and wrong in training mode."
            return finding("wrong-in-one-mode", message, self.runner.forward_line)
        if self.seen and self.seen[0].layer in ("tail", "layout") and not lost:
            message = "This access misses elements of its tensor, even with whole tiles."
            return finding("wrong-index", message, SourceLine.of(self.seen[0]), confirmed=False)
        if not lost and (misplaced := self._misplaced() or self._misplaced_upstream()):
            return misplaced
        message = "It computes something else than the reference: no change of sizes, strides or precision fixes it."
        if unread:
            message += f" Nothing that it stores depends on `{unread[0][1]}`."
        stores = [one for one in self.outcome.accesses if one.kind != "load"][::-1]
        return finding("wrong-formula", message, lost[0] if lost else self.likeliest_line(stores), confirmed=False)

    def _misplaced(self) -> Diagnosis | None:
        """Where all of an input's elements are equal, it does not matter which are read. A formula still matters."""
        for index in [*self.outcome.tensors, None]:
            name = "every input" if index is None else f"input {index}"
            first = self.run_with(f"{name} uniform", values="uniform", only=index)
            if not first.right:
                continue
            # If the result does not depend on that one value, it passed for nothing.
            second = self.run_with(f"{name} uniform", values="uniform again", only=index)
            if second.right and not math.isclose(first.magnitude, second.magnitude, rel_tol=0.01):
                given = self.outcome.parameters_given(index)
                loads = [one for one in self.outcome.accesses if one.kind == "load"]
                site = self.likeliest_line([one for one in loads if (one.kernel, one.argument) in given] or loads)
                message = f"It takes the wrong elements: with one value throughout {name}, it is right."
                return finding("wrong-index", message, self.outcome.addresses.get(site, site), confirmed=False)
        return None

    def _misplaced_upstream(self) -> Diagnosis | None:
        """As when a backward pass that was written for a scalar loss gets a gradient for each row."""
        if not self.trial.gradients:
            return None
        uniform = self.run_with("the upstream gradient uniform", upstream=0.75)
        # The gradients of a softmax or a norm vanish then, and pass for nothing.
        if not uniform.right or uniform.magnitude < _VANISHING * self.outcome.magnitude:
            return None
        given = {(one.kernel, name) for one in self.outcome.launches for name in one.upstream}
        site = self.likeliest_line([one for one in self.outcome.accesses_to(given) if one.kind == "load"])
        message = "It takes the wrong elements of the upstream gradient: with one value throughout that, it is right."
        return finding("wrong-index", message, self.outcome.addresses.get(site, site), confirmed=False)
