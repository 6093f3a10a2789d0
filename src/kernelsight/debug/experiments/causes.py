"""From a trial that fails to its cause. Each step changes one thing, and the first change that matters names it."""

import math
from collections.abc import Iterable
from dataclasses import replace
from functools import cached_property
from itertools import product
from typing import Any

from kernelsight.core.units import counted
from kernelsight.debug.experiments.lab import Lab
from kernelsight.debug.experiments.sizes import Sizer, shown
from kernelsight.debug.experiments.trial import Mend, Outcome, Site, Sizes, Touch, Trial
from kernelsight.debug.experiments.wording import found
from kernelsight.debug.result import Diagnosis

_CHEAP_S, _CHEAP_ELEMENTS = 0.004, 10_000
_BY_EDIT = {"padding": "wrong-padding", "stale": "stale-value"}
_BY_EDIT |= dict.fromkeys(("operand", "transpose", "index"), "wrong-index")
_OPENINGS = {
    "wrong-formula": "This line differs from the reference.",
    "wrong-padding": "This load's padding reaches the result.",
    "stale-value": "This line builds on what the previous tile left.",
}
_PRECISION = {
    "tf32": ("tf32", "This dot multiplies fp32 values in TF32, which keeps 10 of their 23 bits."),
    "accumulator": ("narrow-accumulator", "This sum is kept in a type narrower than fp32."),
    "cast": ("early-cast", "This line rounds to a narrow type too early."),
    "overflow": ("overflow", "This line overflows."),
    "cancellation": ("cancellation", "This difference loses most of its digits."),
}


class Inquiry:
    def __init__(self, lab: Lab, trial: Trial, outcome: Outcome) -> None:
        self.lab, self.trial, self.outcome = lab, replace(trial, watch=False), outcome
        self.interpreted = trial.device == "cpu" and bool(outcome.launches)
        self.sizer = Sizer(trial.sizes, outcome)
        self.seen = [one for one in outcome.seen if one.standing == "cause"]
        self.when = ""
        """The sizes at which it fails, in words."""

    def cause(self) -> Diagnosis:
        if self.outcome.status not in ("wrong", "fault"):
            return self._stopped()
        if self.outcome.status == "wrong" and not self.outcome.share:
            return found("wrong-output", f"The {self.outcome.message}.", self._allocation(), confirmed=True)
        steps = (self._autotune, self._strides, self._grids, self._number_types, self._observed, self._order)
        for step in (*steps, self._tails, self._sizes):
            if diagnosis := step():
                return diagnosis
        return self._formula()

    def _with(self, change: str, **changes: Any) -> Outcome:
        options = {name: changes.pop(name) for name in list(changes) if hasattr(self.trial.options, name)}
        return self.lab.run(change, replace(self.trial, options=replace(self.trial.options, **options), **changes))

    def _first_right(self, change: str, candidates: Iterable[Sizes]) -> str | None:
        right = (sizes for sizes in candidates if self._with(change, sizes=sizes).right)
        return next((shown(sizes, self.trial.sizes) for sizes in right), None)

    @cached_property
    def _aligned(self) -> str | None:
        return self._first_right("whole tiles", self.sizer.aligned())

    @cached_property
    def _equal(self) -> str | None:
        return self._first_right("two sizes equal", self.sizer.equal())

    @cached_property
    def _cheap(self) -> tuple[Trial, float]:
        """A smaller trial that fails too, since a search runs it hundreds of times."""
        trial, outcome = self.trial, self.outcome
        while outcome.seconds > _CHEAP_S or outcome.elements > _CHEAP_ELEMENTS:
            smaller = (replace(trial, sizes=sizes) for sizes in Sizer(trial.sizes, outcome).halved())
            tried = ((one, self.lab.run("smaller sizes", one)) for one in smaller)
            if not (failing := next((pair for pair in tried if _alike(pair[1], outcome)), None)):
                break
            trial, outcome = failing
        return trial, outcome.seconds

    def _search(self, kind: str) -> Mend | None:
        if not self.interpreted:
            return None
        trial, seconds = self._cheap
        return self.lab.search(kind, trial, seconds, None if trial == self.trial else self.trial)

    def _stopped(self) -> Diagnosis:
        status, message, site = self.outcome.status, self.outcome.message.rstrip("."), self.outcome.site
        if status in ("deadlock", "timeout"):
            return found("hang", f"It hangs: {message}.", site, confirmed=status == "deadlock")
        too_large = any(sign in message for sign in ("exceeds triton maximum", "OutOfResources"))
        if status == "compile" or too_large:
            layer = "capacity" if too_large else "implementation"
            return found("compile-error", f"It does not compile: {message}.", site, layer=layer)
        if status == "crashed":
            return found("crash", f"It {message}.", site)
        return found("raised", f"It raises {message}.", site, layer="layout" if "descriptor" in message else "contract")

    def _autotune(self) -> Diagnosis | None:
        if self.outcome.configurations < 2 or not self._with("no autotune trial run", rehearse=False).right:
            return None
        loaded = {(one.kernel, one.argument) for one in self.outcome.accesses if one.kind != "store"}
        writes = [one for one in self.outcome.accesses if one.kind != "load" and (one.kernel, one.argument) in loaded]
        name = f"`{writes[0].argument}`" if writes else "its output"
        message = f"The autotuner runs the kernel again and again, and each run builds on what the last left in {name}."
        return found("autotune-repeats", f"{message} Run once, it is right.", self._site(writes))

    def _strides(self) -> Diagnosis | None:
        strided = [(one.kernel, name) for one in self.outcome.launches for name in one.strided]
        for index in self.outcome.strided:
            if self._with(f"input {index} contiguous", layout="contiguous", only=index).right:
                given = [
                    (one.kernel, name) for one in self.outcome.launches for name, i in one.inputs.items() if i == index
                ]
                return self._misread(f"input {index}", given, strided)
        if self.outcome.strided[1:] and self._with("inputs contiguous", layout="contiguous", only=None).right:
            return self._misread("the inputs", strided, strided)
        if strided and self._with("kernel arguments contiguous", dense_arguments=True).right:
            return self._misread(f"`{strided[0][1]}`", strided, strided)
        return None

    def _misread(self, what: str, given: list[tuple[str, str]], strided: list[tuple[str, str]]) -> Diagnosis:
        touches = [one for one in self.outcome.accesses if (one.kernel, one.argument) in (given or strided)]
        mend = self._search("strides")
        message = f"The strides of {what} are not followed. With a contiguous copy, it is right."
        misplaced = (Site(one.file, one.line) for one in self.seen if one.layer in ("layout", "sync"))
        site = mend.site if mend else next(misplaced, self._site(touches))
        return found("ignores-strides", message + _mended(mend), site)

    def _grids(self) -> Diagnosis | None:
        """The number of programs may also be passed to a kernel, and is then changed along with the grid."""
        if not self.interpreted or self.outcome.status != "wrong":
            return None
        launches = self.outcome.launches[:4]
        passed = {value for one in launches for value in one.integers.values()} - {*self.trial.sizes.values()}
        axes = [(number, one, axis) for number, one in enumerate(launches) for axis in range(len(one.grid))]
        axes = [(number, one, axis) for number, one, axis in axes if (one.kernel, axis) not in self.outcome.elastic]
        # A grid that was sized for a larger tile is short by a factor.
        times = (2, 4, 8) if any(one.id == "short-grid" for one in self.seen) else ()
        for (factor, step), (number, launch, axis) in product([(1, 1), (1, -1), *product(times, [0])], axes):
            old, new = launch.grid[axis], launch.grid[axis] * factor + step
            for recount in (None, (old, new))[: 1 + (old in passed)] if new > 0 else ():
                change, fault = f"{counted(new, 'program')} on axis {axis}", "short" if new > old else "long"
                if self._with(change, regrid=(number, axis, new - old), recount=recount).right:
                    if new < old and self._aligned:
                        return None  # That only left out the partly filled tile.
                    message = f"The grid of {launch.kernel} is {fault}: with {change}, it is right."
                    return found(f"{fault}-grid", message, launch.grid_origin(axis))
        # A tensor may be larger than what is used of it.
        self.seen = [replace(one, confirmed=False) if one.id == "short-grid" else one for one in self.seen]
        return None

    def _observed(self) -> Diagnosis | None:
        """What the accesses showed may be only the effect of a wrong size, stride or tile."""
        fault = self.outcome.status == "fault"
        if not self.seen and not fault:
            return None
        first = self.seen[0] if self.seen else found("stray-access", f"{self.outcome.message}.", self.outcome.site)
        if first.layer == "capacity" or "beyond CUDA's limit" in self.outcome.message:
            return replace(first, layer="capacity")
        if first.id == "offset-left-out":
            return first
        if self._aligned:
            self.when = "only where a tile is partly filled"
            mend = None if fault else self._search("tails")
            if (
                (mend and mend.whole)
                or first.id == "never-written"
                or not (first.confirmed or first.id == "short-grid")
            ):
                return self._tail(mend)
            return replace(first, layer="tail", confirmed=True, details=(*first.details, f"Right at {self._aligned}."))
        if self._equal:
            return self._swapped(Site(first.file, first.line))
        if first.layer in ("sync", "lifetime") and not fault and not self._unwritten():
            return first
        if capacity := self._past_one_tile(search=False):
            return capacity
        mend = self._search("layouts")
        slips = ("operand",) if first.layer == "lifetime" else ("operand", "transpose", "index", "bound")
        if mend and mend.kind in slips:
            return self._by_mend(mend, "wrong-tail" if mend.kind == "bound" else "wrong-index")
        return first if first.confirmed else None

    def _unwritten(self) -> bool:
        return any("written" in one.id for one in self.seen[:1])

    def _order(self) -> Diagnosis | None:
        if not self.interpreted:
            if self._with("five runs", repeats=5).varies and self.outcome.excess > 10:
                self.when = "and differently from run to run"
                return found("varies", "The same inputs give other outputs on another run.", self._site([]))
            return None
        other = self._with(
            "programs in reverse", order="reversed" if self.trial.options.order == "forward" else "forward"
        )
        if other.right and self.outcome.excess > 10:
            self.when = "depending on the order in which programs run"
            return self.racing()
        return None

    def racing(self) -> Diagnosis:
        stores = [one for one in self.outcome.accesses if one.kind == "store"]
        return found("depends-on-order", "The result depends on the order in which programs run.", self._site(stores))

    def _number_types(self) -> Diagnosis | None:
        """Wider types mend nothing else, so what they mend comes before anything that the accesses only suggest."""
        if not self.interpreted or any(one.id == "int32-overflow" for one in self.seen):
            return None
        if self.outcome.status == "wrong" and (precision := self._precision()):
            return precision
        if mend := self.lab.search("integers", self.trial, self.outcome.seconds):
            message = "A value here does not fit its integer type, and wraps. With wider integers, it is right."
            return found("narrow-integer", message, mend.site, evidence=mend.evidence)
        return None

    def _precision(self) -> Diagnosis | None:
        mend = self.lab.search("precision", self.trial, self.outcome.seconds)
        if mend is None:
            return None
        kind, message = _PRECISION[mend.kind]
        lines = mend.evidence.get("lines", [])
        change = f"lines {', '.join(map(str, lines))} in fp32" if lines[1:] else mend.change
        return found(kind, f"{message} With {change}, it is right.", mend.site, evidence=mend.evidence)

    def _tails(self) -> Diagnosis | None:
        if not self._aligned:
            return None
        self.when = "only where a tile is partly filled"
        return self._tail(self._search("tails"))

    def _tail(self, mend: Mend | None) -> Diagnosis:
        right = f"It is right with whole tiles, at {self._aligned}."
        if mend and mend.kind == "padding":
            return found("wrong-padding", f"This load's padding reaches the result. {right}{_mended(mend)}", mend.site)
        if mend and mend.kind == "unmasked":
            message = f"Lanes past the end stop being neutral here, and reach the result. {right}{_mended(mend)}"
            return found("unmasked-lanes", message, mend.site)
        if mend and mend.kind == "operand" and self._equal:
            return self._by_mend(mend, "swapped-sizes")
        masked = [one for one in self.outcome.accesses if one.masked]
        site = mend.site if mend else self._site(masked) if masked or not self.outcome.loops else self.outcome.loops[0]
        return found("wrong-tail", f"A partly filled tile goes wrong. {right}{_mended(mend)}", site)

    def _sizes(self) -> Diagnosis | None:
        if self._equal:
            return self._swapped(self._site([one for one in self.outcome.accesses if one.kind == "load"]))
        return self._past_one_tile(search=True)

    def _swapped(self, fallback: Site) -> Diagnosis:
        self.when = "only where two sizes differ"
        mend = self._search("layouts")
        message = f"One axis is given another's size or stride: it is right at {self._equal}.{_mended(mend)}"
        return found("swapped-sizes", message, mend.site if mend else fallback)

    def _past_one_tile(self, *, search: bool) -> Diagnosis | None:
        fitting = ((n, s) for n, s in self.sizer.within_a_tile() if self._with("within one tile", sizes=s).right)
        name, sizes = next(fitting, ("", {}))
        if not name:
            return None
        self.when, right = f"only where {name} is large", f"It is right at {name}={sizes[name]}."
        for launch in self.outcome.launches if not self.outcome.loops else ():
            for tile in (tile for tile, length in launch.constants.items() if length == sizes[name]):
                mend = self._search("layouts") if self.outcome.status == "wrong" else None
                if mend and mend.kind != "formula":
                    return self._by_mend(mend, "wrong-index")
                if search and (mend := self._search("steps")) and mend.whole:
                    return self._by_mend(mend, _BY_EDIT.get(mend.kind, "wrong-formula"))
                message = f"{name}={self.trial.sizes[name]} does not fit one tile of {tile}={sizes[name]}. {right}"
                return found("past-one-tile", message, launch.argument_origin(tile))
        if not search:
            return None
        mend = self._search("steps")
        if mend and mend.kind in _BY_EDIT:
            return self._by_mend(mend, _BY_EDIT[mend.kind])
        unread = [one for one in self.seen if one.evidence.get("access") == "load" and one.layer in ("tail", "layout")]
        if unread and self.outcome.loops and not (mend and mend.whole):
            message = f"This load does not follow the loop, and misses part of its tensor. {right}"
            return found("wrong-index", message, Site(unread[0].file, unread[0].evidence["access_line"]))
        if not self.outcome.loops and not mend:
            return found("past-one-tile", f"It goes wrong once {name} is large. {right}", self._site([]))
        site = mend.site if mend else self.outcome.loops[0]
        return found("across-tiles", f"One tile is right, and several are not. {right}{_mended(mend)}", site)

    def _formula(self) -> Diagnosis:
        if mend := self._search("any"):
            return self._by_mend(mend, _BY_EDIT.get(mend.kind, "wrong-formula"))
        if self.seen and self.seen[0].layer in ("tail", "layout"):
            message = "This access misses elements of its tensor, even with whole tiles."
            return found("wrong-index", message, Site(self.seen[0].file, self.seen[0].line), confirmed=False)
        if misplaced := self._misplaced():
            return misplaced
        message = "It computes something else than the reference: no change of sizes, strides or precision mends it."
        touched = {(one.kernel, one.argument) for one in self.outcome.accesses}
        passed = {name: (one.kernel, name) for one in self.outcome.launches for name in one.inputs}
        if unread := [name for name, key in passed.items() if touched and key not in touched]:
            message += f" Nothing that it stores depends on `{unread[0]}`."
        stores = [one for one in self.outcome.accesses if one.kind != "load"][::-1]
        return found("wrong-formula", message, self._site(stores), confirmed=False)

    def _misplaced(self) -> Diagnosis | None:
        """Where all of an input's elements are equal, it does not matter which are read. A formula still matters."""
        for index in [*self.outcome.tensors, None]:
            name = "every input" if index is None else f"input {index}"
            first = self._with(f"{name} uniform", values="uniform", only=index)
            if not first.right:
                continue
            # If the result does not depend on that one value, it passed for nothing.
            second = self._with(f"{name} uniform", values="uniform again", only=index)
            if second.right and not math.isclose(first.magnitude, second.magnitude, rel_tol=0.01):
                launches = self.outcome.launches
                given = {(one.kernel, name) for one in launches for name, i in one.inputs.items() if index in (i, None)}
                loads = [one for one in self.outcome.accesses if one.kind == "load"]
                site = self._site([one for one in loads if (one.kernel, one.argument) in given] or loads)
                message = f"It takes the wrong elements: with one value throughout {name}, it is right."
                return found("wrong-index", message, self.outcome.addresses.get(site, site), confirmed=False)
        return None

    def _by_mend(self, mend: Mend, kind: str) -> Diagnosis:
        opening = _OPENINGS.get(kind, "This line takes the wrong elements.")
        return found(kind, opening + _mended(mend), mend.site, confirmed=mend.whole, evidence=mend.evidence)

    def _site(self, touches: list[Touch]) -> Site:
        """The first that fed a wrong element, or else the nearest thing known."""
        sites = [one.site for one in touches]
        launches = [one.site for one in self.outcome.launches]
        ranked = [*(one for one in sites if one in self.outcome.behind), *sites, *self.outcome.behind, *launches]
        return next(iter(ranked), Site(str(self.lab.path)))

    def _allocation(self) -> Site:
        return self.outcome.allocations[-1] if self.outcome.allocations else self._site([])


def _alike(smaller: Outcome, outcome: Outcome) -> bool:
    """A failure that has become slight could be mended by chance."""
    return smaller.status == outcome.status and smaller.excess >= min(outcome.excess / 2, 20)


def _mended(mend: Mend | None) -> str:
    if mend is None or mend.kind == "guess":
        return ""
    if mend.kind == "not-finite":
        return " The first NaN or infinity is made here."
    if mend.evidence.get("by_chance"):
        return f" With {mend.change}, it passes on some inputs and not on others."
    return f" With {mend.change}, {'it passes' if mend.whole else 'most of the error goes'}."
