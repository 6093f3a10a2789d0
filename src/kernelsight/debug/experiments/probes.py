"""For a case that passes: the changes that a correct kernel would not mind."""

from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import partial
from typing import Any

from kernelsight.debug.experiments.passing import PassingTrial
from kernelsight.debug.experiments.runner import OutOfBudget, TrialRunner
from kernelsight.debug.experiments.size_probes import nearby_sizes, other_sizes
from kernelsight.debug.experiments.sizes import format_sizes
from kernelsight.debug.experiments.trial import MARGINAL, Layout, Outcome, Sign, Sizes
from kernelsight.debug.result import Diagnosis, finding
from kernelsight.debug.source_lines import SourceLine, having_run

MOST_CONFIGURATIONS = 16


def run_probes(base: PassingTrial) -> list[Diagnosis]:
    """A fault would show in the probes after it too, so they stop at the first."""
    signs = partial(_sign, sign="negative"), partial(_sign, sign="positive")
    probes: list[Callable[[PassingTrial], Iterator[Diagnosis]]] = [_fresh_memory, _second_call, _order, nearby_sizes]
    if base.trial.subject == "output":
        probes += [
            other_sizes,
            _configurations,
            _masked_lanes,
            *signs,
            _accumulators,
            _wide_outputs,
            _strides,
            _magnitudes,
        ]
    else:
        probes += [_configurations]
    found: list[Diagnosis] = []
    try:
        with having_run(base.outcome.lines_run):
            for one in (one for probe in probes for one in probe(base)):
                found.append(one if one.standing == "limit" else replace(one, standing="latent"))
                if one.standing != "limit" and not base.runner.acceptance.accepts(one):
                    break
    except OutOfBudget:
        base.runner.cut_short(f"The remaining probes of the {base.trial.subject}")
    return found


def changed_inputs(runner: TrialRunner, outcome: Outcome) -> Iterator[Diagnosis]:
    for index in outcome.changed:
        accesses = outcome.accesses_to(outcome.parameters_given(index))
        writes = [one.site for one in accesses if one.kind != "load"]
        if writes and all(one.kind == "store" for one in accesses):
            continue  # A buffer for the output.
        message = f"run() changes input {index}, which the reference leaves alone."
        site = writes[0] if writes else outcome.changed_at.get(index, runner.whole_file)
        yield finding("input-changed", message, site)


def _fresh_memory(base: PassingTrial) -> Iterator[Diagnosis]:
    change = "fresh memory poisoned"
    trial, outcome = base.vary(change, dirty=True, guards=not base.interpreted)
    if outcome.status == "fault" and not base.interpreted:
        yield base.blame("guard bands", trial, outcome, finding("out-of-bounds", f"{outcome.message}.", outcome.site))
    elif outcome.silent:
        alone = (at for at in base.outcome.allocations if base.run_with(change, dirty=True, dirty_at=at).silent)
        if site := next(alone, None):
            diagnosis = finding("uninitialised-read", "What this allocation happens to hold reaches the result.", site)
        else:
            diagnosis = finding("out-of-bounds", "What lies beside an input reaches the result.", outcome.site)
        yield base.blame(change, trial, outcome, diagnosis)


def _second_call(base: PassingTrial) -> Iterator[Diagnosis]:
    change = "a second call"
    trial, outcome = base.vary(change, second_call=True)
    if outcome.status == "raised":
        base.runner.not_checked.append(f"A second call: the case raises {outcome.message.rstrip('.')}.")
    if outcome.silent:
        loaded = {one.argument for one in outcome.accesses if one.kind != "store"}
        updates = [one.site for one in outcome.accesses if one.kind != "load" and one.argument in loaded]
        site = next(iter([*outcome.kept, *updates, *(one.site for one in outcome.launches)]), outcome.site)
        details = tuple(f"Line {one.line} builds on what is there." for one in updates[:1])
        message = "The first call is right and the second is not: something is kept from one to the next."
        yield base.blame(change, trial, outcome, finding("state-kept", message, site, details=details))


def _order(base: PassingTrial) -> Iterator[Diagnosis]:
    changes: dict[str, dict[str, Any]] = {"ten runs": {"repeats": 10}}
    if base.interpreted:
        changes = {"programs in reverse": {"order": "reversed"}, "programs shuffled": {"order": "shuffled"}}
    for change, how in changes.items():
        trial, outcome = base.vary(change, **how)
        if outcome.silent:
            search = base.cause_search(change, trial, outcome)
            races = [one for one in search.outcome.seen if one.layer == "sync"]
            diagnosis = races[0] if races else search.racing()
            if outcome.status == "wrong" and not races:
                diagnosis = replace(diagnosis, confirmed=outcome.excess >= MARGINAL)
            yield base.blame(change, trial, outcome, diagnosis)


def configuration_numbers(count: int, interpreted: bool) -> range:
    """Those still to try. The interpreter counts from 0, which has run. On a GPU, 0 is the autotuner's own choice."""
    tried = min(count, MOST_CONFIGURATIONS)
    return range(1, tried if interpreted else tried + 1)


def _configurations(base: PassingTrial) -> Iterator[Diagnosis]:
    """Each alone, and at ragged sizes too, since each has tails of its own."""
    count = base.outcome.configurations
    numbers = list(range(1, count + 1)) if count > 1 else []
    if base.interpreted:
        numbers = [number for number in base.outcome.distinct_configurations if 0 < number < count]
    if numbers[MOST_CONFIGURATIONS:]:
        base.runner.not_checked.append(f"{len(numbers) - MOST_CONFIGURATIONS} of {count} autotune configurations.")
    ragged = _ragged_sizes(base) if numbers else base.trial.sizes
    for number in numbers[:MOST_CONFIGURATIONS]:
        alone = f"autotune configuration {number + 1 if base.interpreted else number} of {count} alone"
        for sizes in (base.trial.sizes, ragged):
            change = alone if sizes == base.trial.sizes else f"{alone}, at {format_sizes(sizes, base.trial.sizes)}"
            trial, outcome = base.vary(change, configuration=number, dirty=True, sizes=sizes)
            if outcome.silent or (outcome.status == "compile" and base.interpreted and sizes == base.trial.sizes):
                yield base.blame(change, trial, outcome)


def _ragged_sizes(base: PassingTrial) -> Sizes:
    """As many sizes as the case lets be off a whole tile. Its own, if it refuses all others."""
    if _passes_at_odd_sizes(base):
        return base.variants.nudged(-1)
    sizes = base.trial.sizes
    for name in base.variants.free:
        nearby = (sizes | {name: base.variants.nudged(step, name)[name]} for step in (-1, -8))
        moved = (one for one in nearby if one != sizes and base.run_with(f"another {name}", sizes=one).right)
        sizes = next(moved, sizes)
    return sizes


def _masked_lanes(base: PassingTrial) -> Iterator[Diagnosis]:
    if not base.interpreted or any(one.id == "missing-other" for one in base.outcome.seen):
        return
    change = "masked lanes poisoned"
    trial, outcome = base.vary(change, poison=True)
    if outcome.right and _passes_at_odd_sizes(base):
        trial, outcome = base.vary(change, poison=True, sizes=base.variants.nudged(-1))
    if outcome.silent:
        fix = base.runner.search("undefined", trial, outcome.seconds)
        site = fix.site if fix else next((one.site for one in outcome.accesses if one.undefined), outcome.site)
        message = "This load has a mask and no `other`, and its masked lanes reach the result."
        yield as_limit(finding("missing-other", message, site))


def as_limit(missing_other: Diagnosis) -> Diagnosis:
    """For a result that is right with zeros in those lanes."""
    note = "Triton leaves them undefined, but its NVIDIA backend zeroes them, and with zeros the result is right."
    return replace(missing_other, standing="limit", details=(note,))


def _sign(base: PassingTrial, sign: Sign) -> Iterator[Diagnosis]:
    """Zero is harmless in a maximum until all else is below it, and in a minimum until all else is above it."""
    change = f"{sign} inputs"
    trial, outcome = base.vary(change, values=sign)
    if outcome.status == "skipped" and "domain" not in outcome.message:
        trial, outcome = base.vary(f"the first input {sign}", values=sign, only=0)
    if outcome.right and _passes_at_odd_sizes(base):
        trial, outcome = base.vary(change, values=sign, only=trial.only, sizes=base.variants.nudged(-1))
    if outcome.status == "skipped":
        reason = outcome.message if "domain" in outcome.message else "the reference has no answer for them"
        base.runner.not_checked.append(f"{change.capitalize()}: {reason}.")
    elif outcome.status == "wrong":
        diagnosis = base.explain(change, trial, outcome)
        if diagnosis.layer == "precision":
            diagnosis = replace(diagnosis, standing="limit")
        elif not diagnosis.confirmed and outcome.excess >= MARGINAL:
            message = f"It is right for the case's inputs, and wrong when they are {sign}."
            diagnosis = finding("depends-on-sign", message, SourceLine.of(diagnosis), confirmed=False)
        yield base.blame(change, trial, outcome, diagnosis)


def _accumulators(base: PassingTrial) -> Iterator[Diagnosis]:
    """A sum that a loop carries loses more with each step, so what is slight here shows in a longer loop.

    One within a tile does not, and is only a limit while the result is right.
    """
    if not base.outcome.narrow_sums:
        return
    for sizes in [base.trial.sizes, *(base.variants.longer() if base.outcome.loops else ())]:
        same = sizes == base.trial.sizes
        trial, outcome = (base.trial, base.outcome) if same else base.vary("a longer sum", sizes=sizes)
        if outcome.status not in ("right", "wrong"):
            continue
        if fix := base.runner.search("accumulators", trial, outcome.seconds):
            error, promoted = fix.evidence["error_in_eps"], fix.evidence["promoted"]
            where = "In" if same else f"At {format_sizes(sizes, base.trial.sizes)}, in"
            message = f"This sum is kept in a narrow type. {where} fp32 the error falls from {error} to {promoted} "
            standing = "latent" if outcome.carries_narrow_values or not outcome.right else "limit"
            yield finding(
                "narrow-accumulator", message + "epsilon.", fix.site, standing=standing, evidence=fix.evidence
            )


def _wide_outputs(base: PassingTrial) -> Iterator[Diagnosis]:
    """An fp32 output of 16-bit inputs may be only as exact as they are. Master weights are meant to be more."""
    if not (base.interpreted and base.outcome.mixed_types):
        return
    trial, outcome = base.vary("the tolerance of the outputs' own types", strict=True)
    if outcome.status == "wrong" and (fix := base.runner.search("precision", trial, outcome.seconds)):
        message = f"This line makes the result only as exact as the narrowest input: {outcome.message}."
        details = ("Set TOLERANCE to have that count as a fault.",)
        yield finding("early-cast", message, fix.site, standing="limit", details=details)


def _strides(base: PassingTrial) -> Iterator[Diagnosis]:
    """Code that asks an input for all its strides means to follow them. Other code may be for dense inputs only."""
    layouts: tuple[Layout, ...] = ("transposed", "sliced", "broadcast")
    meant: list[tuple[int, Layout]] = [(index, "transposed") for index in base.outcome.strides_read]
    meant += ((index, "padded") for index in base.outcome.strides_dropped)
    for index, layout in (pair for pair in meant if len(base.outcome.tensors[pair[0]]) > 1):
        change = f"input {index} {layout}"
        trial, outcome = base.vary(change, layout=layout, only=index)
        if outcome.silent:
            yield base.blame(change, trial, outcome)
    for layout in layouts:
        change = f"inputs {layout}"
        trial, outcome = base.vary(change, layout=layout)
        if not outcome.silent or outcome.marginal:
            continue
        if base.interpreted and not any(one.strided for one in outcome.launches) and layout == "broadcast":
            # It is not the strides, but that the values are all alike.
            diagnosis = base.explain(change, trial, outcome)
            yield base.blame(change, trial, outcome, replace(diagnosis, standing="limit"))
        else:
            message = f"It assumes contiguous inputs, as the case gives it. With {layout} ones: {outcome.message}."
            site = next((one.site for one in outcome.launches), base.runner.whole_file)
            yield finding("stride-ignored", message, site, standing="limit")
        return


def _magnitudes(base: PassingTrial) -> Iterator[Diagnosis]:
    trial, outcome = base.vary("inputs 100 times as large", values="large")
    if outcome.status == "wrong" and outcome.excess == float("inf"):
        fix = base.runner.search("precision", trial, outcome.seconds)
        message = f"With inputs 100 times as large, {outcome.message}."
        yield finding("overflow", message, fix.site if fix else base.runner.whole_file, standing="limit")


def _passes_at_odd_sizes(base: PassingTrial) -> bool:
    return base.run_with("odd, distinct sizes", sizes=base.variants.nudged(-1)).right
