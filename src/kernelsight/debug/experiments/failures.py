"""Reads the exceptions and warnings of a run. Runs inside a trial's process."""

import dis
import gc
import re
import traceback
import warnings
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from types import CodeType
from typing import Any

import torch

from kernelsight.debug.experiments.trial import Outcome
from kernelsight.debug.result import Diagnosis, finding
from kernelsight.debug.source_lines import SourceLine, is_users
from kernelsight.problem.files import cause_chain, described
from kernelsight.toolchain import interpreter
from kernelsight.toolchain.triton.release import definition

_NOT_ABOUT_RESULTS = (DeprecationWarning, PendingDeprecationWarning, FutureWarning, ResourceWarning, ImportWarning)
_OF_THE_FUTURE = re.compile(r"is deprecated|for backward compatibility")
"""Triton gives such notices as plain warnings."""
NEEDS_GPU = ("CUDA_HOME", "No CUDA runtime", "no NVIDIA driver", "not compiled with CUDA", "must be a CUDA tensor")


@contextmanager
def warnings_as_findings(folder: Path) -> Iterator[list[Diagnosis]]:
    """Those of code under `folder` are faults. A library's are limits, as are notices of what will change."""
    heard: list[Diagnosis] = []
    with warnings.catch_warnings(record=True, action="always") as caught:
        yield heard
    for one in caught or ():
        ours = "kernelsight" in Path(one.filename).parts and not is_users(one.filename)
        is_notice = issubclass(one.category, _NOT_ABOUT_RESULTS) or bool(_OF_THE_FUTURE.search(str(one.message)))
        if not ours and (is_users(one.filename) or not is_notice):
            at = SourceLine(one.filename, one.lineno) if is_users(one.filename) else SourceLine()
            message = f"Running it warns: {described(Warning(one.message)).removeprefix('Warning: ')}"
            is_fault = not is_notice and Path(at.file or "").is_relative_to(folder)
            heard.append(finding("warning", message, at, confirmed=False, standing="latent" if is_fault else "limit"))


def is_refusal(error: BaseException) -> bool:
    """Whether a `raise` statement of the case or its library made it, and no assertion or call that failed."""
    last = error.__traceback__
    while last and last.tb_next:
        last = last.tb_next
    if last is None or isinstance(error, AssertionError):
        return False
    code = last.tb_frame.f_code
    return is_users(code.co_filename) and dis.opname[code.co_code[last.tb_lasti]] == "RAISE_VARARGS"


def outcome_of(error: BaseException) -> Outcome:
    frames = [SourceLine(f.f_code.co_filename, line) for f, line in traceback.walk_tb(error.__traceback__)]
    site = next((one for one in frames[::-1] if is_users(one.file or "<")), SourceLine())
    if isinstance(error, interpreter.NotInterpretable | interpreter.KernelFault):
        site = SourceLine.of(error) if error.file else site
        if isinstance(error, interpreter.NotInterpretable):
            return Outcome("needs-gpu", error.reason, site)
        deliberate = error.reason.startswith("assertion") or "descriptor" in error.reason
        status: Any = "deadlock" if isinstance(error, interpreter.Deadlock) else "raised" if deliberate else "fault"
        return Outcome(status, error.reason, site)
    if any(kind.__name__ == "CompilationError" for kind in type(error).__mro__):
        return _compile_failure(error, site)
    if plain := _plain_function(error):
        message = f"the kernel calls `{plain.co_name}`, which lacks @triton.jit"
        return Outcome("compile", message, SourceLine(plain.co_filename, plain.co_firstlineno))
    if any(sign in str(error) for sign in NEEDS_GPU) and not torch.cuda.is_available():
        return Outcome("needs-gpu", described(error), site)
    if any(sign in str(error) for sign in ("illegal memory access", "misaligned address")):
        return Outcome("fault", described(error), site)
    return Outcome("raised", described(error), site)


def _plain_function(error: BaseException) -> CodeType | None:
    """Triton refuses one while it hashes the kernel, before it compiles anything."""
    if "Unsupported function referenced" not in str(error):
        return None
    frame, _ = list(traceback.walk_tb(error.__traceback__))[-1]
    return getattr(frame.f_locals.get("val"), "__code__", None)


def _compile_failure(error: BaseException, site: SourceLine) -> Outcome:
    """Triton wraps an error once for each call that it passed through, and counts lines from each `def`."""
    from triton.compiler.errors import CompileTimeAssertionFailure
    from triton.runtime.jit import JITFunction

    places = {}
    for kernel in (one for one in gc.get_objects() if issubclass(type(one), JITFunction)):
        with suppress(OSError, AttributeError):
            places[kernel.src] = definition(kernel)
    reason: str = type(error).__name__
    chain: list[Any] = cause_chain(error)
    for cause in chain:
        reason = (cause.error_message if hasattr(cause, "error_message") else str(cause)) or reason
        if (place := places.get(getattr(cause, "src", None))) and is_users(place[0]):
            site = SourceLine(place[0], place[1] + getattr(cause.node, "lineno", 1) - 1)
    asserted = any(isinstance(cause, CompileTimeAssertionFailure) for cause in chain)
    return Outcome("raised" if asserted else "compile", " ".join(reason.split())[:500], site)
