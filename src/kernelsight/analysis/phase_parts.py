"""Divides the time of a kernel that has several phases among them."""

from collections import Counter, defaultdict

from kernelsight.analysis.evidence import Evidence
from kernelsight.core.taxonomy import UNKNOWN

Parts = dict[str, float]
"""Shares of a kernel's time by phase. They add up to 1."""


def phase_parts(evidence: Evidence) -> dict[int, Parts]:
    """By group. Device markers divide any kernel, and the model only one that nothing stronger has labelled."""
    marked, inferred = _marked(evidence), _inferred(evidence)
    found = {}
    for number, group in enumerate(evidence.groups if marked or inferred else ()):
        name, own = group.kernel.name, group.label.l1
        if name in marked:
            # Regions that overlap share the time, and what none covers keeps the kernel's phase.
            covered = sum(marked[name].values())
            parts = {phase: share / max(covered, 1) for phase, share in marked[name].items()}
            found[number] = parts | {own: parts.get(own, 0) + max(1 - covered, 0)}
        elif name in inferred and (group.label.source == "model" or own == UNKNOWN):
            found[number] = {phase: time / inferred[name].total() for phase, time in inferred[name].items()}
    return found


def _marked(evidence: Evidence) -> dict[str, Parts]:
    shares: dict[str, Parts] = defaultdict(lambda: defaultdict(float))
    for region in evidence.regions.totals:
        if region.l1:
            shares[region.kernel][region.l1] += region.share
    return shares


def _inferred(evidence: Evidence) -> dict[str, Counter[str]]:
    """The launches that were split stand for all of their kernel's."""
    times: dict[str, Counter[str]] = defaultdict(Counter)
    for split in evidence.inference.splits if evidence.inference else ():
        for segment in split.segments if split.has_phases else ():
            times[split.kernel][segment.l1] += segment.end_ns - segment.start_ns
    return times
