"""A capture can carry its own summary, so that reporting an hour of training again takes no time."""

import hashlib
from contextlib import suppress
from functools import cache
from pathlib import Path

import msgspec

from kernelsight.analysis.evidence import Evidence
from kernelsight.analysis.summary import Summary, summary_of
from kernelsight.capture.capture import Capture
from kernelsight.core.progress import Progress, silent


def summarize(capture: Capture, progress: Progress = silent) -> Summary:
    """Reads the capture once, in bounded memory. Saving the capture afterwards stores the summary in it."""
    if stored := capture.derived(_code_version()):
        with suppress(msgspec.DecodeError, RecursionError):
            return msgspec.json.decode(stored, type=Summary)
    summary = summary_of(Evidence(capture, progress))
    capture.keep_derived(_code_version(), msgspec.json.encode(summary))
    return summary


@cache
def _code_version() -> str:
    """Changes with any rule or label, so that an upgrade never shows an old verdict."""
    digest, root = hashlib.sha256(), Path(__file__).parents[1]
    for package in ("core", "capture", "sass", "phases", "analysis"):
        for path in sorted((root / package).rglob("*.py")):
            digest.update(path.read_bytes())
    return digest.hexdigest()[:16]
