"""The ways in which a problem would pass a wrong kernel, or reward one that does nothing."""

from collections.abc import Iterator
from typing import Any

import torch
from torch.fx import Node

from kernelsight.core.findings import Finding
from kernelsight.optimize.analyze.costs import operators, owner
from kernelsight.optimize.analyze.experiments import Experiments, Run, same
from kernelsight.optimize.graph import Traced, tensors
from kernelsight.optimize.graph.bounds import bounds
from kernelsight.optimize.graph.operators import arguments, depends_on_inputs, name_of, value

FATAL = ("constant-output", "output-within-tolerance")
"""With these, a kernel that computes nothing passes the usual check."""

_COPIES = ("clone", "contiguous", "reshape", "flatten", "to")
_RELATIVE = "Compare with a tolerance that follows the output's scale, as `kernelsight bench` does."


def degeneracies(traced: Traced, tried: Experiments | None) -> list[Finding]:
    """From the graph at its real sizes, and from the twin where there is one."""
    findings = list(_constant(traced, tried)) or list(_small(traced, tried))
    findings += _unused(traced)
    findings += _random(traced)
    if tried:
        findings += _idle(traced, tried)
        findings += _easy_data(tried)
    return findings


def returned(traced: Traced) -> list[Node]:
    return [node for node in traced.nodes[-1].all_input_nodes if tensors(node)]


def _constant(traced: Traced, tried: Experiments | None) -> Iterator[Finding]:
    known, outputs = bounds(traced.nodes), returned(traced)
    remedy = "Leave this problem out: any speed-up on it says nothing about a kernel."
    if all(known[node][0] == known[node][1] or not depends_on_inputs(node) for node in outputs):
        when, how = "whatever they are", "graph"
    elif not tried or not _constant_over(tried.given):
        return
    elif not _constant_over(tried.given + tried.signed):
        when, how, remedy = "as get_inputs() draws them", "twin", "Check with signed and scaled inputs."
    elif not _constant_over(tried.randomised):
        when, how, remedy = "while the parameters are as built", "twin", "Check with random parameters."
    else:
        when, how = "even with signed inputs and random parameters", "twin"
    message = f"The output does not depend on the inputs, {when}."
    yield Finding("constant-output", message, remedy, evidence={"source": how})


def _constant_over(runs: list[Run]) -> bool:
    return all(same(runs[0].output, run.output) for run in runs[1:])


def _small(traced: Traced, tried: Experiments | None) -> Iterator[Finding]:
    outputs = returned(traced)
    if not all(value(node).is_floating_point() for node in outputs):
        return
    tolerance = 1e-2 if min(value(node).element_size() for node in outputs) < 4 else 1e-4
    evidence: dict[str, Any] = {"tolerance": tolerance}
    if tried:
        first, *others = (run.output.nan_to_num() for run in tried.given)
        spread = max(float((first - other).abs().max()) for other in others)
        if spread < tolerance:
            message = f"Fresh inputs move the output by {spread:.1e} at most, so an old answer passes at {tolerance:g}."
            evidence |= {"source": "twin", "spread": spread}
            yield Finding("output-within-tolerance", message, _RELATIVE, evidence=evidence)
            return
    # A softmax's values shrink with its length, which the twin does not keep.
    for node in map(owner, outputs):
        if name_of(node) == "softmax" and value(node).dim():
            mean = 1 / value(node).shape[arguments(node)["dim"]]
            if mean < 10 * tolerance:
                message = f"The output averages {mean:.1e}, so a tolerance of {tolerance:g} hides an error of "
                message += f"{tolerance / mean:.0%}."
                yield Finding("small-output", message, _RELATIVE, evidence=evidence | {"source": "graph", "mean": mean})


def _unused(traced: Traced) -> Iterator[Finding]:
    inputs = [node for node in traced.nodes if node.op == "placeholder"]
    if places := [str(place) for place, node in enumerate(inputs) if tensors(node) and not node.users]:
        message = f"The model never reads input {' or '.join(places)}."
        yield Finding("unused-input", message, "Check that forward() is what was meant.", evidence={"source": "graph"})


def _random(traced: Traced) -> Iterator[Finding]:
    names = [
        each.node.name
        for each in operators(traced)
        if torch.Tag.nondeterministic_seeded in getattr(each.node.target, "tags", ())
        and arguments(each.node).get("dropout_p", arguments(each.node).get("dropout", True))
    ]
    if names:
        message = f"The model draws random numbers, in {', '.join(names)}, which no other kernel will reproduce."
        remedy = "`bench` judges a model with dropout in eval mode. Other random numbers must become inputs."
        yield Finding("random-output", message, remedy, evidence={"source": "graph", "operators": names})


def _idle(traced: Traced, tried: Experiments) -> Iterator[Finding]:
    given, harder = (set.intersection(*(run.idle for run in runs)) for runs in (tried.given, tried.randomised))
    names = [each.node.name for each in operators(traced) if each.node.name in given and each.name not in _COPIES]
    if always := [name for name in names if name in harder]:
        message = f"No value was changed by {', '.join(always)}, even with signed inputs and random parameters."
        remedy = "Leaving that out would pass, and what it gains is algebra, not a faster kernel."
        yield Finding("no-effect", message, remedy, evidence={"source": "twin", "operators": always})
    if hidden := [name for name in names if name not in harder]:
        message = f"On the problem's own data no value is changed by {', '.join(hidden)}, so leaving that out passes."
        remedy = "Check with signed and scaled inputs and random parameters."
        yield Finding("hidden-operator", message, remedy, evidence={"source": "twin", "operators": hidden})


def _easy_data(tried: Experiments) -> Iterator[Finding]:
    if plain := tried.plain_parameters:
        message = f"A kernel could ignore {', '.join(f'{name} (all {level})' for name, level in plain.items())}."
        evidence: dict[str, Any] = {"source": "twin", "parameters": plain}
        yield Finding("plain-parameters", message, "Check with random parameters.", evidence=evidence)
    if places := tried.never_negative:
        message = f"There is no negative value in input {' or '.join(map(str, places))}, which hides faults of sign."
        evidence = {"source": "twin", "inputs": places}
        yield Finding("never-negative", message, "Check with signed inputs.", evidence=evidence)
