"""`shrink`: reduces a failing case to a small test that stands alone."""

import re
from collections.abc import Callable
from contextlib import closing, nullcontext
from dataclasses import dataclass, field, replace
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

from kernelsight.core.errors import InputError
from kernelsight.core.files import check_output, replacing
from kernelsight.core.progress import Progress, silent
from kernelsight.debug.diagnose import LIMIT_S, diagnose
from kernelsight.debug.result import Diagnosis, Result
from kernelsight.debug.shrink import subjects, writing
from kernelsight.debug.shrink.confirming import confirmed
from kernelsight.debug.shrink.gathering import gatherings
from kernelsight.debug.shrink.reducing import Reducer
from kernelsight.debug.shrink.runner import Budget, ShrinkRunner
from kernelsight.debug.shrink.signature import reproduce
from kernelsight.problem.lock import gpu_lock

BUDGET_S, TRIALS = 120.0, 1000


@dataclass(frozen=True)
class ShrinkResult:
    ok: bool | None
    """Nothing is wrong with the case. None if no fault was found, but not all of it could be checked."""
    cause: Diagnosis | None = None
    output: str | None = None
    """The test. It is written only once it has been seen to fail as it says."""
    failure: str | None = None
    """How the test fails."""
    reason: str | None = None
    """Why a faulty case has no test."""
    line: int | None = None
    """The cause's line in the test."""
    launch: dict[str, Any] | None = None
    """The first wrong launch, if it could be told."""
    sizes_before: dict[str, int] = field(default_factory=dict)
    sizes: dict[str, int] = field(default_factory=dict)
    conditions: list[str] = field(default_factory=list)
    steps: list[str] = field(default_factory=list)
    kept: list[str] = field(default_factory=list)
    """What was checked at every step, besides the manner of failing."""
    trials: int = 0
    cut_short: bool = False
    not_checked: list[str] = field(default_factory=list)

    def to_json(self) -> dict[str, Any]:
        return {**vars(self), "cause": self.cause and self.cause.to_json()}


def shrink(
    path: Path,
    candidate: Path | None = None,
    output: Path | None = None,
    *,
    device: str = "cpu",
    budget_s: float = BUDGET_S,
    trials: int = TRIALS,
    limit_s: float = LIMIT_S,
    overwrite: bool = False,
    progress: Progress = silent,
    say: Callable[[str], None] = lambda message: None,
) -> ShrinkResult:
    """The budget is for reducing. Finding the cause before, and confirming the test after, are never cut short."""
    stem = re.sub(r"[^0-9A-Za-z]+", "_", (candidate or path).stem).removeprefix("test_")
    output = output or Path(f"test_{stem}_shrunk.py")
    if not budget_s > 0 or trials < 1:
        raise InputError("--budget and --trials must be more than 0.")
    if any(output.exists() and one.exists() and output.samefile(one) for one in (path, candidate or path)):
        raise InputError(f"{output} is the file to shrink. Choose another name for the test.")
    check_output(output, overwrite=overwrite)
    result = diagnose(path, candidate, device=device, limit_s=limit_s, progress=progress, say=say)
    if result.ok is not False:
        return ShrinkResult(result.ok, not_checked=[*(one.message for one in result.findings), *result.not_checked])
    cause = result.findings[0]
    lock = nullcontext() if result.device == "cpu" else gpu_lock(say)
    with lock, TemporaryDirectory() as folder, closing(ShrinkRunner(Path(folder), limit_s)) as runner:
        devices = ["cpu"] if result.device == "cpu" or cause.id == "hang" else ["cpu", result.device]
        fault = Path(cause.file) if cause.file else None
        reason = "No run of its source, taken out of its file, ends in a failure that a test could assert."
        shrunk = ShrinkResult(False, cause, reason=reason)
        for gathered, packages in gatherings(path, candidate, writing.RESERVED | subjects.RESERVED, fault):
            listing = subjects.comparing(gathered, result, candidate is not None)
            reproduced = reproduce(runner, listing, cause, _failing_sizes(result), devices, bool(result.symptom))
            if reproduced is None:
                continue
            reducer = Reducer(runner, *reproduced, Budget(runner, budget_s, trials), progress)
            reducer.run()
            progress("Confirming the test", 1.0)
            shrunk = _saved(reducer, output, overwrite)
            if shrunk.output:
                imports = [f"The test still imports {name}, so it needs that package." for name in sorted(packages)]
                return replace(shrunk, not_checked=shrunk.not_checked + imports)
        return replace(shrunk, trials=runner.trials)


def _failing_sizes(result: Result) -> list[dict[str, int]]:
    every = [result.sizes, *(one["sizes"] for one in result.trials if one["outcome"] in ("wrong", "fault"))]
    return [sizes for number, sizes in enumerate(every) if sizes not in every[:number]]


def _saved(reducer: Reducer, output: Path, overwrite: bool) -> ShrinkResult:
    """If the smallest does not fail on its own as it did in trials, earlier ones are tried."""
    runner, signature, history = reducer.runner, reducer.signature, reducer.history
    for steps in sorted({len(history) - 1, max(len(history) - 2, 0), len(history) // 2, 0}, reverse=True):
        reproducer, observation, fills = reducer.settled(history[steps][1])
        test = writing.written(reproducer, observation, signature, fills)
        if failure := confirmed(test, signature, reproducer.trial.device, runner.folder, runner.limit_s):
            break
    else:
        reason = "The test that was drafted does not fail for that reason when it runs alone."
        return ShrinkResult(False, signature.cause, reason=reason, trials=runner.trials)
    with replacing(output, overwrite=overwrite) as file:
        file.write(test.text.encode())
    launch = None
    if reducer.wrong_launch is not None:
        step = reducer.launches[reducer.wrong_launch]
        line = step.called_at and step.called_at.line
        launch = {"number": reducer.wrong_launch + 1, "kernel": step.kernel, "line": line}
    return ShrinkResult(
        False,
        signature.cause,
        str(output),
        failure.summary,
        line=test.line_of(signature.site),
        launch=launch,
        sizes_before=history[0][1].trial.sizes,
        sizes=reproducer.trial.sizes,
        conditions=writing.conditions(reproducer),
        steps=[what for what, _ in history[1 : steps + 1]],
        kept=signature.reasons,
        trials=runner.trials,
        cut_short=reducer.cut_short,
        not_checked=writing.caveats(reproducer, signature),
    )
