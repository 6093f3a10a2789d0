"""What a shard holds and what it cost. It lies beside the shard, and is how a collection resumes."""

import json
import os
import time
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import asdict, dataclass, field
from pathlib import Path

import msgspec

from kernelsight.core.errors import InputError
from kernelsight.core.files import replacing
from kernelsight.core.formats import check_version

VERSION = 1
FOLDER = "receipts"
LOGS = "logs"


@dataclass
class Receipt:
    file: str
    """The shard's name."""
    traces: dict[str, int] = field(default_factory=dict)
    """How many each job gave."""
    failures: dict[str, str] = field(default_factory=dict)
    kernels: dict[str, int] = field(default_factory=dict)
    """How many were `measured`, `reused` from other shards, `missed` by the probes, or past the budget (`left`)."""
    seconds: dict[str, float] = field(default_factory=dict)
    """By stage."""
    warnings: list[str] = field(default_factory=list)

    @contextmanager
    def timing(self, stage: str) -> Iterator[None]:
        """Adds the time that no stage inside this one takes."""
        began, counted = time.monotonic(), sum(self.seconds.values())
        try:
            yield
        finally:
            inner = sum(self.seconds.values()) - counted
            self.seconds[stage] = self.seconds.get(stage, 0) + time.monotonic() - began - inner

    def save(self, folder: Path) -> None:
        (folder / FOLDER).mkdir(exist_ok=True)
        with replacing(folder / FOLDER / f"{Path(self.file).stem}.json", overwrite=True) as file:
            file.write(json.dumps({"version": VERSION, **asdict(self)}, indent=1).encode())


def log_of(folder: Path, receipt: Receipt) -> Path:
    return folder / LOGS / f"{Path(receipt.file).stem}.log"


def read_receipts(folder: Path) -> list[Receipt]:
    """Of the shards that are there. So deleting a shard has its jobs collected again."""
    receipts = map(_read, sorted((folder / FOLDER).glob("[!.]*.json")))
    return [receipt for receipt in receipts if os.path.isfile(folder / receipt.file)]


def _read(path: Path) -> Receipt:
    try:
        stored = msgspec.json.decode(path.read_bytes(), type=dict)
        check_version(stored.get("version"), VERSION)
        return msgspec.convert(stored, Receipt)
    except (OSError, ValueError, RecursionError, msgspec.DecodeError) as error:
        raise InputError(f"{path} is not a readable receipt: {error}. Delete it and its shard.") from error
