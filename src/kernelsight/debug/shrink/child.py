"""Runs specimens, inside a worker process. Lines are reported as those of the user's own files."""

import ast
import inspect
import linecache
import sys
import traceback
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import replace
from pathlib import Path
from typing import Any
from unittest.mock import patch

import torch

from kernelsight.debug.case import Case
from kernelsight.debug.experiments.child import Bench, Refused
from kernelsight.debug.experiments.grading import Answer, tensors_in
from kernelsight.debug.experiments.host import Host
from kernelsight.debug.experiments.inputs import copied
from kernelsight.debug.experiments.trial import Site, Trial
from kernelsight.debug.result import Diagnosis
from kernelsight.debug.shrink import stages, values
from kernelsight.debug.shrink.listing import Listing, read_by
from kernelsight.debug.shrink.specimen import Sighting, Specimen, Step
from kernelsight.problem.compare import OWN_ERROR_MARGIN, compare
from kernelsight.toolchain import interpreter

_TAKEN = ("made", "device", "torch", "random_inputs")


class Table(Bench):
    def __init__(self, folder: Path, device: str) -> None:
        super().__init__(folder / "case.py", None, device)
        self.folder = folder.resolve()
        self.listing, self.most_launches = Listing(), sys.maxsize
        self.answer: Answer | None = None
        self._warnings_heard = 0
        self.calls: list[tuple[Any, list[int], Any]] = []
        """Each launch's kernel, the case's lines that led to it, and its autotuner."""

    def prepare(self, trial: Trial, seed: int = 0) -> tuple[Case, list[Any], Answer]:
        case, inputs, self.answer = super().prepare(trial, seed)

        def run(*given: Any) -> Any:
            self.calls = []
            with self._counting():
                return case.run(*given)

        return replace(case, run=run), inputs, self.answer

    def sight(self, specimen: Specimen) -> Sighting:
        self.answer, self.calls = None, []
        outcome = self.run(self._put(specimen))
        outcome.site, outcome.behind = self._site(outcome.site), list(map(self._site, outcome.behind))
        outcome.seen, outcome.warnings = self._placed(outcome.seen), self._placed(outcome.warnings)
        self._warnings_heard += len(outcome.warnings)
        sighting = Sighting(outcome, [self._step(kernel, lines) for kernel, lines, _ in self.calls])
        for kernel, _, tuner in self.calls:
            if source := _source_of(getattr(tuner, "best_config", None)):
                sighting.configurations[kernel.__name__] = source
        if answer := self.answer:
            for one in answer.allowed.values():
                floor = max(one.tolerance * one.scale, OWN_ERROR_MARGIN * one.own_error)
                sighting.allowed.append((one.tolerance, floor))
            sighting.updated = list(answer.updated)
            sighting.telling = answer.finite and any(bool((one != 0).any()) for one in answer.expected.values())
        return sighting

    def seen_within(self, specimen: Specimen, launches: int) -> list[Diagnosis]:
        """What the accesses of the first few launches show."""
        with patch.object(self, "most_launches", launches):
            return self.sight(replace(specimen, trial=replace(specimen.trial, watch=True))).outcome.seen

    def mended_at(self, specimen: Specimen, search: str, seconds: float) -> tuple[str, Site] | None:
        try:
            mend = self.search(search, self._put(specimen), seconds)
        except Refused:
            return None
        return (mend.kind, self._site(mend.site)) if mend else None

    def over_budget(self, specimen: Specimen) -> list[Diagnosis]:
        return self._placed(self.compiled("budgets", self._put(specimen))[0])

    def spellings(self, specimen: Specimen) -> list[tuple[str, list[tuple[str, str]]]]:
        """For each input, its name and the ways to write it."""
        case, inputs, _ = super().prepare(self._put(specimen))
        parameters = inspect.signature(case.run).parameters.values()
        names = [one.name for one in parameters if one.kind == one.POSITIONAL_OR_KEYWORD][: len(inputs)]
        if len(names) < len(inputs) or set(names) & set(_TAKEN):
            names = [f"x{index}" for index in range(len(inputs))]
        return [(name, values.spellings(inputs[index], index, specimen.trial)) for index, name in enumerate(names)]

    def spoils_nothing(self, before: Specimen, after: Specimen) -> bool:
        """Whether each element is as it was, or else right: a smaller block must bring no fault of its own."""
        try:
            (old, _), (new, answer) = (self._outputs(one) for one in (before, after))
            for name, got in new.items():
                want, allowed = answer.expected[name], answer.allowed[name]
                as_before = got.double().isclose(old[name].double(), allowed.tolerance, 0, equal_nan=True)
                if not compare(torch.where(as_before, want, got), want, allowed).ok:
                    return False
        except Exception:  # With no output, nothing vouches for the change.
            return False
        return True

    def stopped(self, specimen: Specimen, step: int) -> Listing | None:
        """With nothing after the statement that makes this launch."""
        self.sight(specimen)
        ours = self._body(specimen, "run", ("ModelNew", "Model_"))
        number = ours.holding(self.calls[step][1]) if ours and step < len(self.calls) else None
        return None if ours is None or number is None else ours.listing.edited([ours.ending(number, "")])

    def spliced(self, specimen: Specimen) -> Listing | None:
        trial = self._put(specimen)
        ours, theirs = (
            self._body(specimen, "run", ("ModelNew", "Model_")),
            self._body(specimen, "reference", ("Model",)),
        )
        case, inputs, answer = self.prepare(trial)

        def right() -> bool:
            given = [copied(value, self.device) for value in inputs]
            with suppress(Exception), interpreter.using(trial.options), Host(trial, given).active():
                return answer.grade(case.run(*given), given, drawn=False).right
            return False

        def refer() -> Any:
            return case.reference(*(copied(value, self.device) for value in inputs))

        return stages.spliced(ours, theirs, right, refer, lambda: len(self.calls)) if ours and theirs else None

    def _body(self, specimen: Specimen, name: str, classes: tuple[str, ...]) -> stages.Body | None:
        return stages.Body.find(specimen.code, str(self.path), name, classes)

    def _outputs(self, specimen: Specimen) -> tuple[dict[str, torch.Tensor], Answer]:
        trial = self._put(specimen)
        case, inputs, answer = self.prepare(trial)
        given = [copied(value, self.device) for value in inputs]
        with interpreter.using(replace(trial.options, check_bounds=False)), Host(trial, given).active():
            return {name: one.cpu() for name, one in tensors_in(case.run(*given)).items()}, answer

    def _put(self, specimen: Specimen) -> Trial:
        """Compiled kernels are kept by their file's name, text and line, so the name stays, unless compiling warns."""
        self.listing, self.path = specimen.case, self.folder / f"case_{self._warnings_heard}.py"
        self.path.write_text(self.listing.text, encoding="utf-8")
        linecache.cache.pop(str(self.path), None)
        if specimen.inputs is None:
            return specimen.trial
        return replace(specimen.trial, sizes={}, values=None, layout=None, only=None)

    def _site(self, site: Site) -> Site:
        return Site(*self.listing.origin(site.line) or ()) if site.file == str(self.path) else site

    def _placed(self, findings: list[Diagnosis]) -> list[Diagnosis]:
        sites = (self._site(Site(one.file, one.line)) for one in findings)
        return [replace(one, file=site.file, line=site.line) for one, site in zip(findings, sites, strict=True)]

    def _step(self, kernel: Any, lines: list[int]) -> Step:
        parts = {
            node.name: (node, part) for node, part in self.listing.statements() if isinstance(node, ast.FunctionDef)
        }
        names = [kernel.__name__] if kernel.__name__ in parts else []
        for name in names:
            names += sorted(read_by(parts[name][0]) & parts.keys() - set(names))
        origins = tuple(origin for name in names for _, origin in parts[name][1].lines if origin)
        return Step(kernel.__name__, self.listing.origin(lines[0] if lines else None), origins)

    @contextmanager
    def _counting(self) -> Iterator[None]:
        """Notes each `kernel[grid](...)`, however often an autotuner then runs it."""
        if not (jit := sys.modules.get("triton.runtime.jit")):
            yield
            return
        subscript = jit.KernelInterface.__getitem__

        def noting(launched: Any, grid: Any) -> Any:
            def launch(*args: Any, **kwargs: Any) -> Any:
                if len(self.calls) >= self.most_launches:
                    raise InterruptedError("enough launches")
                wrappers = [launched]
                while not isinstance(wrappers[-1], jit.JITFunction):
                    wrappers.append(wrappers[-1].fn)
                tuner = next((one for one in wrappers if hasattr(one, "configs")), None)
                self.calls.append((wrappers[-1], self._stack(), tuner))
                return subscript(launched, grid)(*args, **kwargs)

            return launch

        with patch.object(jit.KernelInterface, "__getitem__", noting):
            yield

    def _stack(self) -> list[int]:
        stack = traceback.walk_stack(sys._getframe())
        return [line for frame, line in stack if frame.f_code.co_filename == str(self.path)]


def _source_of(config: Any) -> str | None:
    if config is None or config.pre_hook or not all(type(one) in (int, bool, str) for one in config.kwargs.values()):
        return None
    settings = {"num_warps": config.num_warps, "num_stages": config.num_stages, "maxnreg": config.maxnreg}
    settings["num_ctas"] = None if config.num_ctas == 1 else config.num_ctas
    options = ", ".join(f"{name}={value}" for name, value in settings.items() if value is not None)
    return f"triton.Config({config.kwargs!r}, {options})".replace("'", '"')
