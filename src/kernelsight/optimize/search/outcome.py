"""What a search came to, as JSON and in words."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from rich.console import Console

from kernelsight.core.text import plain
from kernelsight.core.units import counted, duration
from kernelsight.optimize.proposers.builtin import NO_KERNEL
from kernelsight.optimize.search.compiled import COMPILED
from kernelsight.optimize.search.loop import Extras, Winners
from kernelsight.optimize.search.own_code import BY_TEXT
from kernelsight.optimize.trials.state import Measurement, TreeState
from kernelsight.optimize.trials.terminal import print_findings, print_tree
from kernelsight.optimize.trials.tree import TrialTree


@dataclass(frozen=True, slots=True, kw_only=True)
class SearchOutcome:
    tree: TrialTree
    state: TreeState
    winners: Winners
    output: Path | None
    device: str
    dtype: str | None
    degenerate: bool | None
    time_ns: int
    waited_ns: int = 0
    """The part of `time_ns` in which other jobs had the GPU."""
    warnings: list[str]
    extras: Mapping[str, Extras] = field(default_factory=dict)
    """By the name of each trial's file."""

    def extras_of(self, key: str | None) -> Extras:
        return self.extras.get(self.state.trials[key].file, Extras()) if key else Extras()

    @property
    def has_kernels(self) -> bool | None:
        """Whether the judge saw the winner launch a kernel of its own."""
        measurement = self.state.trials[self.winners.best].measurement if self.winners.best else None
        if measurement is None:
            return None
        return not any(finding.id in ("no-kernel", "never-launched") for finding in measurement.findings)

    def measured(self, key: str | None) -> Measurement | None:
        measurement = self.state.trials[key].measurement if key else None
        return measurement if self.device != "cpu" else None

    @property
    def beats_baseline(self) -> bool | None:
        """Only if its whole interval does. None where nothing was timed."""
        if self.device == "cpu":
            return None
        measurement = self.measured(self.winners.best)
        trial = self.state.trials.get(self.winners.best or "")
        if trial and trial.strategy == NO_KERNEL and not trial.rewrites:  # The baseline again, whatever noise says.
            return False
        return measurement is not None and (measurement.speedup_low or measurement.speedup or 0) > 1

    @property
    def scaled_down(self) -> bool:
        measurement = self.state.trials[self.winners.best].measurement if self.winners.best else None
        return measurement is not None and measurement.scaled_down

    @property
    def unjudged(self) -> list[str]:
        return [key for key, trial in self.state.trials.items() if trial.status == "saved"]

    @property
    def exit_code(self) -> int:
        """3 if what stood in the way may be the machine."""
        if self.winners.best:
            return 0
        return 3 if self.unjudged else 1

    def to_json(self) -> dict[str, Any]:
        best = self.winners.best
        return {
            "correct": None if best is None and self.unjudged else best is not None,
            "output": str(self.output) if self.output else None,
            **self._figures(best),
            "beats_baseline": self.beats_baseline,
            "has_kernels": self.has_kernels,
            "rewrites": self.state.trials[best].rewrites if best else (),
            "without_rewrites": self._figures(self.winners.without_rewrites),
            "device": self.device,
            "dtype": self.dtype,
            "scaled_down": self.scaled_down,
            "degenerate": self.degenerate,
            "tree": str(self.tree.folder),
            "trials": [self.tree.describe(self.state, key) for key in self.state.trials],
            "time_ns": self.time_ns,
            "waited_ns": self.waited_ns,
            "message": " ".join(self.sentences()),
            "warnings": self.warnings,
        }

    def print(self, console: Console) -> None:
        print_tree(console, self.state)
        console.print()
        for sentence in self.sentences():
            console.print(plain(sentence), soft_wrap=True)
        if key := self.winners.best or next(reversed(self.state.trials), None):
            print_findings(console, self.state.trials[key])

    def sentences(self) -> list[str]:
        best, unrewritten = self.winners.best, self.winners.without_rewrites
        if best is None and self.unjudged:
            return [
                f"No candidate was shown to be correct, but {', '.join(self.unjudged)} could not be judged here.",
                f"Nothing was written. The trials stay in {self.tree.folder}, and the next search judges them first.",
            ]
        if best is None:
            return [f"No correct candidate in {counted(len(self.state.trials), 'trial')}. Nothing was written."]
        measurement = self.state.trials[best].measurement
        if measurement and BY_TEXT in measurement.not_checked:
            lines = [f"{best} is correct only in being the problem's own code: a CPU could not check it in full."]
        elif self.device == "cpu":
            doubt = ", so it may be slower than the baseline" if self.has_kernels else ""
            lines = [f"{best} is correct on the CPU. Nothing was timed{doubt}."]
        elif self.beats_baseline:
            lines = [f"{best} runs at {self._speed(best)}."]
        else:
            lines = [f"Nothing beat the baseline, so keep it. The closest, {best}, runs at {self._speed(best)}."]
        if self.state.trials[best].strategy == COMPILED:
            lines.append(f"It is the model under {COMPILED}, which tunes it at its first call.")
        elif not self.has_kernels:
            lines.append("It launches no kernel of its own: PyTorch's operators do all the work.")
        if self.unjudged:
            lines.append(f"{', '.join(self.unjudged)} could not be judged here. The next search judges them first.")
        lines += self._on_allclose(best)
        if rewrites := self.state.trials[best].rewrites:
            lines += ["It rests on algebraic rewrites:", *(f"  {rewrite}" for rewrite in rewrites)]
            if unrewritten and self.device != "cpu":
                lines.append(f"Without them, {unrewritten} runs at {self._speed(unrewritten)}.")
        if self.degenerate:
            lines.append("The problem is degenerate, so this proves little: see `kernelsight analyze`.")
        if self.scaled_down:
            lines.append("Its values were checked at scaled-down sizes, and its addresses at the real ones.")
        return [*lines, f"Wrote {self.output}, after {duration(self.time_ns)}."]

    def _on_allclose(self, best: str) -> list[str]:
        if self.extras_of(best).kernelbench_allclose is False:
            return ["It fails KernelBench's own allclose, and no correct candidate was found that passes it."]
        trials = self.state.trials
        failing = [key for key in trials if trials[key].correct and self.extras_of(key).kernelbench_allclose is False]
        ahead = [key for key in failing if (trials[key].speedup or 0) >= (trials[best].speedup or 0)]
        return [f"Passed over, as correct but failing KernelBench's own allclose: {', '.join(ahead)}."] if ahead else []

    def _speed(self, key: str) -> str:
        measurement = self.measured(key)
        if measurement is None or measurement.speedup is None:
            return "a speed that could not be measured"
        speed = f"{measurement.speedup:.2f}x the baseline's speed"
        if measurement.speedup_over_compiled:
            speed += f", and {measurement.speedup_over_compiled:.2f}x torch.compile's"
        if measurement.speedup_over_best_stock:
            speed += f" ({measurement.speedup_over_best_stock:.2f}x the best stock PyTorch's)"
        return speed

    def _figures(self, key: str | None) -> dict[str, Any]:
        names = ("speedup", "speedup_over_compiled", "speedup_over_best_stock", "baseline_us", "candidate_us")
        measured = {name: getattr(self.measured(key), name, None) for name in names}
        return {"best_trial": key, **measured, **self.extras_of(key)._asdict()}
