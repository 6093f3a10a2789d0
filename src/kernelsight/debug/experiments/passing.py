"""A trial that passes, and what the probes make of a variant of it that does not."""

from contextlib import suppress
from dataclasses import replace

from kernelsight.debug.experiments.baseline import Baseline
from kernelsight.debug.experiments.causes import CauseSearch
from kernelsight.debug.experiments.runner import OutOfBudget
from kernelsight.debug.experiments.trial import Outcome, Trial
from kernelsight.debug.result import Diagnosis, finding

_SLIGHT_EXCESS, _SLIGHT_SHARE = 3, 0.01
_SLIGHT_REMEDY = "If that matters, give the case these inputs to have it explained."
_EMPTY_SEQUENCE = "These sizes leave a sequence empty, which the case as given does not."


def as_admitted(tf32: Diagnosis) -> Diagnosis:
    """For a case whose tolerance allows for TF32, and whose own result is within it."""
    return replace(tf32, standing="limit", remedy='If that matters, pass input_precision="ieee" or "tf32x3".')


class PassingTrial(Baseline):
    failure: tuple[str, Trial, Outcome] | None = None
    """The first change under which it failed."""

    def cause_search(self, change: str, trial: Trial, outcome: Outcome) -> CauseSearch:
        if self.interpreted and outcome.status in ("wrong", "fault") and not trial.batched:
            with suppress(OutOfBudget):
                outcome = self.runner.run(f"{change}, watched", replace(trial, watch=True))
        return CauseSearch(self.runner, trial, outcome)

    def explain(self, change: str, trial: Trial, outcome: Outcome) -> Diagnosis:
        if outcome.status == "wrong" and outcome.excess < _SLIGHT_EXCESS and 0 < outcome.share < _SLIGHT_SHARE:
            message = "A few elements are slightly past the tolerance, as rounding can leave them."
            return finding("early-cast", message, self.runner.whole_file, confirmed=False, remedy=_SLIGHT_REMEDY)
        return self.cause_search(change, trial, outcome).cause()

    def blame(self, change: str, trial: Trial, outcome: Outcome, diagnosis: Diagnosis | None = None) -> Diagnosis:
        """The finding for a variant that fails: `diagnosis`, or else its cause."""
        diagnosis = diagnosis or self.explain(change, trial, outcome)
        marginal = outcome.status == "wrong" and outcome.marginal
        if marginal and (diagnosis.layer == "precision" or not diagnosis.confirmed):
            diagnosis = replace(diagnosis, standing="limit")
        if diagnosis.id == "tf32" and outcome.admits_tf32:
            diagnosis = as_admitted(diagnosis)
        if outcome.empty_sequences and not self.outcome.empty_sequences:
            diagnosis = replace(diagnosis, standing="limit", details=(_EMPTY_SEQUENCE, *diagnosis.details))
        if diagnosis.standing != "limit" and not self.runner.acceptance.accepts(diagnosis):
            self.failure = change, trial, outcome
        return replace(diagnosis, details=(f"With {change}: {outcome.message}.", *diagnosis.details))
