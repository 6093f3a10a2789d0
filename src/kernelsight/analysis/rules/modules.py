"""How much of a step is inside the model's modules, and so within reach of `torch.compile(model)`."""

import numpy as np

from kernelsight.analysis.evidence import Evidence
from kernelsight.capture.rows import Array, look_up
from kernelsight.core.taxonomy import PHASES

MIN_IN_MODULES = 0.7


def in_model(evidence: Evidence) -> Array:
    """Marks the rows of work that compiling the model takes in. Outside PyTorch, that is all."""
    work = evidence.graph.work
    if not evidence.context.is_torch or work.graph.any():
        return np.ones(len(work), bool)
    others: Array = work.phase != PHASES.index("optimizer")
    if evidence.context.compiles or not _has_modules(evidence) or is_mostly_outside_modules(evidence):
        return others
    return _in_modules(evidence) & others


def is_mostly_outside_modules(evidence: Evidence) -> bool:
    """As in a small network whose loss takes more launches than its layers. False where modules are unknown."""
    others = evidence.graph.work.phase != PHASES.index("optimizer")
    return _has_modules(evidence) and bool(_in_modules(evidence)[others].sum() < MIN_IN_MODULES * others.sum())


def _has_modules(evidence: Evidence) -> bool:
    return any(group.operator and group.operator.module for group in evidence.groups)


def _in_modules(evidence: Evidence) -> Array:
    operators = [group.operator for group in evidence.groups]
    inside = np.array([bool(each and (each.module or each.is_backward)) for each in operators], bool)
    return look_up(inside, evidence.graph.work.group, True)
