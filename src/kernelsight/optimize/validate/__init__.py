"""Checks a Triton file before it costs any GPU time."""

import ast
import warnings
from collections.abc import Callable
from pathlib import Path

from kernelsight.core.errors import InputError
from kernelsight.core.findings import Finding
from kernelsight.optimize.validate.building import add_builds
from kernelsight.optimize.validate.contract import model_class
from kernelsight.optimize.validate.result import Validation
from kernelsight.optimize.validate.rules import RULES
from kernelsight.optimize.validate.source import Source
from kernelsight.problem.files import read_source

__all__ = ["Validation", "validate"]


def validate(
    path: Path,
    target: str = "cuda",
    problem: Path | None = None,
    *,
    compiling: bool = True,
    configs: int = 8,
    limit_s: float = 300,
    announce: Callable[[str], None] = lambda _: None,
) -> Validation:
    """Compiling runs the file in a child process, for up to `configs` configurations of each launch."""
    if target not in ("cuda", "xpu"):
        raise InputError(f"{target!r} is not a target. Give cuda or xpu.")
    result, baseline = Validation(target), _problem(problem) if problem else None
    try:
        source = _parsed(path)
    except SyntaxError as error:
        remedy = "Nothing else can be checked until Python can read the file."
        result.errors.append(Finding("syntax-error", f"{error.msg}.", remedy, file=str(path), line=error.lineno or 1))
        return result
    try:
        _apply_rules(source, baseline, result)
    except RecursionError:
        result.not_checked.append("Some rules: an expression is nested too deeply to follow.")
    if not baseline:
        result.not_checked.append("Whether the model and its inputs match the problem: give --problem.")
    if target == "xpu":
        result.not_checked.append("Registers and spills: only cuda is compiled.")
    elif not compiling:
        result.not_checked.append("Whether it compiles, and its registers and shared memory: compiling is off.")
    elif not (baseline or (model_class(source) and "get_inputs" in source.functions)):
        result.not_checked.append("Whether it compiles: that needs a Model, and get_inputs here or in --problem.")
    elif all(finding.id not in ("model-missing", "model-class", "model-signature") for finding in result.errors):
        announce(f"Running {path} with no GPU, to record and compile its launches. --no-compile runs nothing.")
        add_builds(result, path, problem, configs, limit_s)
    for findings in (result.errors, result.warnings):
        findings.sort(key=lambda finding: finding.line or 0)
    return result


def _parsed(path: Path) -> Source:
    text = read_source(path)
    try:
        with warnings.catch_warnings(action="ignore"):
            # Some errors, such as a `return` outside a function, show only past the parser.
            compile(text, str(path), "exec", dont_inherit=True)
            return Source(path, ast.parse(text))
    except (ValueError, RecursionError, MemoryError) as error:
        raise SyntaxError(str(error) or "The code is nested too deeply") from error


def _problem(path: Path) -> Source:
    try:
        source = _parsed(path)
    except SyntaxError as error:
        raise InputError(f"{path}:{error.lineno or 1}: the problem is not valid Python: {error.msg}.") from error
    if "get_inputs" not in source.functions:
        raise InputError(f"{path} defines no get_inputs(). A problem has Model, get_inputs and get_init_inputs.")
    return source


def _apply_rules(source: Source, problem: Source | None, result: Validation) -> None:
    kernels = {kernel.node: kernel.name for kernel in source.kernels}
    for rule in RULES:
        if not (severity := getattr(rule, result.target)):
            continue
        findings = result.errors if severity == "error" else result.warnings
        for node, message in rule.faults(source, problem):
            kernel = next((name for each, name in kernels.items() if each in (node, *source.ancestors(node))), None)
            line = getattr(node, "lineno", None)
            finding = Finding(rule.id, message, rule.remedy, kernel=kernel, file=str(source.path), line=line)
            if finding not in findings:
                findings.append(finding)
