"""Writing a user's files without losing any."""

import os
import secrets
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import IO

from kernelsight.core.errors import InputError, MachineError


def check_output(path: Path, *, overwrite: bool) -> None:
    """Raises now whatever would stop `replacing` later, so that no long run is wasted."""
    if path.is_dir():
        raise InputError(f"{path} is a folder. Give the name of a file to write.")
    if os.path.lexists(path) and not overwrite:
        raise InputError(f"{path} exists. Choose another name, or pass --force to replace it.")
    if not path.parent.is_dir():
        raise InputError(f"Cannot write {path}: the folder {path.parent} does not exist.")
    if not os.access(path if _is_stream(path) else path.parent, os.W_OK):
        raise InputError(f"Cannot write {path}: permission denied.")


@contextmanager
def replacing(path: Path, *, overwrite: bool) -> Iterator[IO[bytes]]:
    """A file that takes the name `path` only once it is whole."""
    check_output(path, overwrite=overwrite)
    draft = path if _is_stream(path) else path.with_name(f".{path.name[:200]}.{secrets.token_hex(4)}")
    try:
        with draft.open("wb") as file:
            yield file
        check_output(path, overwrite=overwrite)
        if draft != path:
            draft.replace(path)
    except OSError as error:
        raise MachineError(f"Cannot write {path}: {error.strerror or error}.") from error
    finally:
        if draft != path:
            draft.unlink(missing_ok=True)


def _is_stream(path: Path) -> bool:
    return path.is_char_device() or path.is_fifo()
