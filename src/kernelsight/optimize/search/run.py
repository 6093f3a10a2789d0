"""Joins the loop to the real analysis, generator, validator, judge and profilers."""

import re
import time
from collections.abc import Callable
from dataclasses import asdict, dataclass, replace
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory

from kernelsight.core.errors import InputError
from kernelsight.core.findings import Finding
from kernelsight.core.process.worker import run_in_worker
from kernelsight.optimize.analyze import Analysis, analyze
from kernelsight.optimize.config import DEFAULT_TRIALS, Config
from kernelsight.optimize.generate import Strategy, generate, strategies
from kernelsight.optimize.generate.planner import stock
from kernelsight.optimize.graph import Traced
from kernelsight.optimize.graph.modes import as_judged
from kernelsight.optimize.judge import Settings, judge
from kernelsight.optimize.judge.profile import profile_findings
from kernelsight.optimize.proposers.builtin import BuiltinProposer, Option
from kernelsight.optimize.proposers.interface import Proposal, Proposer
from kernelsight.optimize.rewrites import rewritten
from kernelsight.optimize.search.compiled import COMPILED, compiled
from kernelsight.optimize.search.loop import Extras, FileCheck, Search, Track
from kernelsight.optimize.search.outcome import SearchOutcome
from kernelsight.optimize.search.own_code import measured_by_text
from kernelsight.optimize.trials.measuring import Judge, check_destination, copy_out, measurement_of
from kernelsight.optimize.trials.state import Measurement, Trial
from kernelsight.optimize.trials.tree import TrialTree
from kernelsight.optimize.validate import validate
from kernelsight.problem.files import Problem, load_problem, read_source
from kernelsight.problem.lock import gpu_lock, waited_ns
from kernelsight.problem.tensors import torch_dtype
from kernelsight.toolchain.triton.release import require_split_dots, require_triton

RANKING_ROUNDS = 15
# `validate` runs a model in the problem's own types, for which a file that was generated for others has no kernels.
_CASTING = """
ModelNew.__call__ = lambda self, *inputs: self.to(torch.{0}).forward(
    *(x.to(torch.{0}) if torch.is_tensor(x) and x.is_floating_point() else x for x in inputs)
)
"""


@dataclass(frozen=True, slots=True, kw_only=True)
class SearchJob:
    problem: Path
    out: Path
    root: Path
    name: str | None
    settings: Settings
    max_trials: int | None
    rewrites: bool
    proposer: Proposer | None
    """In place of the generator."""
    config: Config
    overwrite: bool
    profile: bool = True


def optimize(job: SearchJob, say: Callable[[str], None]) -> SearchOutcome:
    began, waited_before, dtype = time.monotonic_ns(), waited_ns(), job.settings.dtype
    stem = re.sub(r"\W", "_", job.problem.stem)[:100]
    tree = TrialTree(job.root, job.name or (f"{stem}-{dtype}" if dtype else stem))
    check_destination(tree, job.problem, job.out, overwrite=job.overwrite)
    problem = load_problem(job.problem)
    # In a worker, so that this process never holds a part of the GPU.
    device = run_in_worker("kernelsight.problem.device:resolve", job.settings.device)
    analysis, warnings = _analysed(job, problem)
    tracks = _tracks(job, analysis, device)
    require_triton()
    tree.create(job.problem)
    settings = replace(job.settings, device=device, triton_baseline=tree.read().baseline_type == "triton")
    extras: dict[str, Extras] = {}
    quick_judge = _judge(replace(settings, brief=True, rounds=RANKING_ROUNDS), extras, say)
    search = Search(
        tree=tree,
        tracks=tracks,
        validate=lambda path: _errors(path, job.problem, device, dtype),
        judge=_judge(settings, extras, say),
        # An outside proposer needs to hear of every fault, and on a CPU the first correct candidate is the winner.
        ranker=None if job.proposer or device == "cpu" else quick_judge,
        profile=_profiler(job, settings, say) if job.profile else None,
        device=device,
        dtype=dtype,
        max_trials=job.max_trials or job.config.max_trials or DEFAULT_TRIALS,
        rewrites=job.rewrites,
        extras=extras,
        holds_out=job.proposer is None,
        analysis=analysis.to_json() if analysis else None,
        say=say,
        warnings=warnings,
    )
    winners = search.run()
    if winners.best:
        copy_out(tree, winners.best, job.out, overwrite=job.overwrite)
    return SearchOutcome(
        tree=tree,
        state=tree.read(),
        winners=winners,
        output=job.out if winners.best else None,
        device=device,
        dtype=dtype,
        degenerate=analysis.degenerate if analysis else None,
        time_ns=time.monotonic_ns() - began,
        waited_ns=waited_ns() - waited_before,
        warnings=search.warnings,
        extras=extras,
    )


def _analysed(job: SearchJob, problem: Problem) -> tuple[Analysis | None, list[str]]:
    """With warnings. An outside proposer can do without a trace."""
    try:
        analysis = analyze(problem, dtype=torch_dtype(job.settings.dtype))
    except InputError as error:
        if job.proposer is None:
            raise
        return None, [f"The problem was not analysed. {error}"]
    return analysis, [f"{finding.id}: {finding.message}" for finding in analysis.findings]


def _tracks(job: SearchJob, analysis: Analysis | None, device: str) -> list[Track]:
    if job.proposer:
        return [Track(job.proposer, lambda trial: job.rewrites or not trial.rewrites)]
    assert analysis is not None
    traced = as_judged(analysis.traced)
    tracks = [Track(_generator(traced, [], device), partial(_is_generated, False), weight=2)]
    changed, rewrites = rewritten(traced) if job.rewrites else (traced, [])
    if rewrites:
        tracks.append(Track(_generator(changed, rewrites, device), partial(_is_generated, True)))
    if device.startswith("cuda"):
        whole = BuiltinProposer([Option(compiled(traced, rewrites), {})])
        tracks.append(Track(whole, lambda trial: trial.strategy == COMPILED))
    return tracks


def _is_generated(with_rewrites: bool, trial: Trial) -> bool:
    return trial.strategy != COMPILED and bool(trial.rewrites) == with_rewrites


def _generator(traced: Traced, rewrites: list[str], device: str) -> BuiltinProposer:
    files = [(generate(traced, strategy), asdict(strategy)) for strategy in strategies(traced)]
    if device == "cpu":
        # Nothing is timed, so the order is fixed: the most promising kernels, and then the plainest.
        kernels = [(file, choices) for file, choices in files if file.has_kernels]
        plainest = [file for file, choices in kernels if not (choices["fuse_gemm"] or choices["fuse_attention"])]
        files = [(file, {}) for file in [*(file for file, _ in kernels[:1]), *plainest[:1]]] or files
    if not rewrites and all(file.has_kernels for file, _ in files):
        files.append((stock(traced), {} if device == "cpu" else dict.fromkeys(asdict(Strategy()))))
    if not device.startswith("xpu") and any(re.search("bf16x[36]", file.source) for file, _ in files):
        require_split_dots()
    return BuiltinProposer(
        [Option(Proposal(file.source, file.description, tuple(rewrites)), choices) for file, choices in files]
    )


def _judge(settings: Settings, extras: dict[str, Extras], say: Callable[[str], None]) -> Judge:
    """It adds to `extras`. KernelBench's test is made on new inputs each time, and one failure stands."""

    def measured(baseline: Path, candidate: Path) -> Measurement:
        verdict = judge(baseline, candidate, settings, say=say)
        failed = extras.get(candidate.name, Extras()).kernelbench_allclose is False
        tf32_us = verdict.timing.tf32_us if verdict.timing else None
        extras[candidate.name] = Extras(not failed and verdict.kernelbench_allclose, tf32_us)
        unproven = verdict.correct is None and settings.device == "cpu"
        by_text = measured_by_text(baseline, candidate, settings.dtype) if unproven else None
        return by_text or measurement_of(verdict, settings.dtype)

    return measured


def _errors(path: Path, problem: Path, device: str, dtype: str | None) -> tuple[Finding, ...]:
    """On a GPU the judge is about to compile it, for the chip that is really there."""
    target, source = "xpu" if device.startswith("xpu") else "cuda", read_source(path)
    if not (device == "cpu" and dtype and b"\nguard = Guard(" in source):
        return tuple(validate(path, target, problem, compiling=device == "cpu").errors)
    with TemporaryDirectory(prefix="kernelsight-") as folder:
        cast = Path(folder, path.name)
        cast.write_bytes(source + _CASTING.format(dtype).encode())
        return tuple(validate(cast, target, problem).errors)


def _profiler(job: SearchJob, settings: Settings, say: Callable[[str], None]) -> FileCheck | None:
    def profile(path: Path) -> tuple[Finding, ...]:
        with gpu_lock(say):
            return tuple(profile_findings(job.problem, path, settings, job.config))

    device = settings.device
    return profile if device.startswith("cuda") or (device.startswith("xpu") and job.config.vtune_enabled) else None
