"""Tells formats apart by content."""

from os import PathLike
from pathlib import Path

from kernelsight.capture.capture import Capture
from kernelsight.core.errors import InputError
from kernelsight.core.progress import Progress, silent
from kernelsight.record.finalize import ABANDONED, read_spool
from kernelsight.record.outputs import spool_beside
from kernelsight.record.spool import HEADER, Spool


def load(path: str | PathLike[str], progress: Progress = silent) -> Capture:
    """Opens a capture, or the spool of a recording that was cut short."""
    path = Path(path)
    try:
        if path.name and not path.exists() and spool_beside(path).is_dir():
            path = spool_beside(path)
        if (path / HEADER).is_file():
            return read_spool(Spool(path), ABANDONED, None, progress).build(str(path), progress)
        return Capture.open(path)
    except OSError as error:
        raise InputError(f"Cannot read {path}: {error.strerror or error}.") from error
