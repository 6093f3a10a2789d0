"""The proposer that needs no language model: it picks among the files that the generator can write."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from kernelsight.optimize.proposers.interface import Proposal, Request, TrialSummary

NO_KERNEL = "PyTorch's own operators, with no generated kernel"
"""The strategy of such a file."""
# What a finding asks of one field of the Strategy: more of it (1) or less (-1).
HINTS = {
    "register-spill": ("tile", -1),
    "low-occupancy": ("tile", -1),
    "layout-conversion": ("channels_last", 1),
    "no-tensor-cores": ("fuse_gemm", 1),
    "async-copy": ("descriptors", 1),
    "xpu-register-spills": ("tile", -1),
    "xpu-idle": ("tile", -1),
    "xpu-low-occupancy": ("tile", 1),
    "xpu-stalled": ("descriptors", 1),
    "xpu-l3-misses": ("descriptors", 1),
    "xpu-load-store-misses": ("descriptors", 1),
    "xpu-overhead-kernels": ("fuse_gemm", 1),
}


@dataclass(frozen=True, slots=True)
class Option:
    proposal: Proposal
    choices: Mapping[str, object]
    """The fields of its Strategy."""

    def changes_from(self, other: "Option") -> set[tuple[str, object]]:
        return {(name, value) for name, value in self.choices.items() if other.choices.get(name) != value}


class BuiltinProposer:
    def __init__(self, options: Sequence[Option]) -> None:
        """`options` has the most promising first, and that order settles every tie."""
        self._options = options

    def __call__(self, request: Request) -> Proposal | None:
        used = {trial.source for trial in request.trials} | {rejected.source for rejected in request.rejected}
        left = [option for option in self._options if option.proposal.source not in used]
        known = {trial.id: option for trial in request.trials if (option := self._option_of(trial))}
        parent = request.parent_trial
        if not left or parent is None or parent.id not in known:
            return left[0].proposal if left else None
        if request.step == "explore":
            return max(left, key=lambda option: min(len(option.changes_from(o)) for o in known.values())).proposal
        base, losing = known[parent.id], _losing_changes(request, known)
        hints = [HINTS[finding.id] for finding in parent.findings if finding.id in HINTS]

        def cost(option: Option) -> tuple[int, int, int]:
            changes = option.changes_from(base)
            return len(changes & losing), -sum(_follows(option, base, *hint) for hint in hints), len(changes)

        return min(left, key=cost).proposal

    def _option_of(self, trial: TrialSummary) -> Option | None:
        """Failing its source, by description: a rewritten graph starts from the choices that suited the plain one."""
        alike = [option for option in self._options if option.proposal.strategy == trial.strategy]
        return max(alike, key=lambda option: option.proposal.source == trial.source, default=None)


def _losing_changes(request: Request, known: Mapping[str, Option]) -> set[tuple[str, object]]:
    """Those that alone made a correct trial wrong, or slower."""
    trials, losing = {trial.id: trial for trial in request.trials}, set()
    for key, option in known.items():
        child = trials[key]
        if child.parent and child.parent in known and (parent := trials[child.parent]).correct:
            changes = option.changes_from(known[parent.id])
            if len(changes) == 1 and (not child.correct or (child.speedup or 0) < (parent.speedup or 0)):
                losing |= changes
    return losing


def _follows(option: Option, base: Option, name: str, direction: int) -> bool:
    after, before = option.choices.get(name), base.choices.get(name)
    return isinstance(after, int) and isinstance(before, int) and (after - before) * direction > 0
