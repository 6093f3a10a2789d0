"""The folder that a recording grows in. Each process and sampler appends to files of its own.

The layouts mirror native/collector/records.h.
"""

import json
import os
import shutil
import struct
import time
from collections.abc import Iterable, Iterator
from contextlib import suppress
from dataclasses import dataclass
from enum import IntEnum
from pathlib import Path
from typing import Any, NamedTuple
from uuid import UUID

import numpy as np
from numpy.lib.recfunctions import require_fields
from numpy.typing import NDArray

from kernelsight.core.channels import CHANNEL_NAMES
from kernelsight.core.errors import InputError, MachineError
from kernelsight.core.formats import check_version

VERSION = 2
HEADER = "recording.json"
MEMSET = 255
CHUNK_RECORDS = 1 << 20


class SpanKind(IntEnum):
    RANGE = 0
    OPERATOR = 1
    MODULE = 2
    CALL = 3
    LAUNCH = 4
    WINDOW = 5
    THREAD_NAME = 6
    NOTE = 7
    ATTEMPT = 8
    """A launch that is owed no record of work."""
    OBSERVED = 9
    """A time in which operators were observed, which slows the host."""


def fields(dtype: str, names: str) -> list[tuple[str, str]]:
    return [(name, dtype) for name in names.split()]


_TIMES = fields("<i8", "start end")
_WORK = [*_TIMES, *fields("<u4", "correlation stream graph device origin")]
Layout = np.dtype[Any]
LAYOUTS: dict[str, Layout] = {
    "spans": np.dtype([*_TIMES, *fields("<u4", "name thread detail kind origin unused")]),
    "shapes": np.dtype(
        fields("<u4", "name symbol")
        + fields("3<u4", "grid block cluster")
        + fields("<u4", "registers static dynamic local")
    ),
    "launches": np.dtype([*_WORK, ("shape", "<u4")]),
    "transfers": np.dtype([*_WORK, ("bytes", "<i8"), *fields("<u4", "kind pageable")]),
    "devices": np.dtype(
        [*fields("<u4", "ordinal name"), ("uuid", "V16"), *fields("<i4", "sms major minor memory_khz bus_bits")]
    ),
    "samples": np.dtype([*_TIMES, *((name, "<f4") for name in CHANNEL_NAMES)]),
}
_NOT_IN_VERSION_1 = ("origin", "unused")
STATE = struct.Struct("<5Q3I2i4?1024s")


class State(NamedTuple):
    """What a recorded process last said of itself. Times are on CLOCK_MONOTONIC."""

    started: int
    flushed: int
    launches: int
    dropped: int
    unwritten: int
    version: int
    pid: int
    cupti_version: int
    rank: int
    """Only in version 1, which has no `placement`."""
    write_error: int
    tracing: bool
    waiting: bool
    drained: bool
    finished: bool
    cupti_path: bytes


@dataclass(frozen=True, slots=True)
class Folder:
    """The files of one process or one sampler."""

    path: Path

    def chunks(self, name: str, limit: int | None = None, layout: Layout | None = None) -> Iterator[NDArray[Any]]:
        """The whole records in a file, up to `limit`. A torn last one is left out.

        `layout` is for a file that is not in LAYOUTS.
        """
        wanted, stored = layout or LAYOUTS[name], layout or self._stored_layout(name)
        with suppress(FileNotFoundError), (self.path / name).open("rb") as file:
            left = self.count(name, layout) if limit is None else limit
            while left > 0 and (data := file.read(min(left, CHUNK_RECORDS) * stored.itemsize)):
                records = np.frombuffer(data, stored, len(data) // stored.itemsize)
                yield records if stored == wanted else require_fields(records, wanted)
                left -= CHUNK_RECORDS

    def count(self, name: str, layout: Layout | None = None) -> int:
        try:
            return (self.path / name).stat().st_size // (layout or self._stored_layout(name)).itemsize
        except FileNotFoundError:
            return 0

    def records(self, name: str, layout: Layout | None = None) -> NDArray[Any]:
        return np.concatenate([np.empty(0, layout or LAYOUTS[name]), *self.chunks(name, layout=layout)])

    def strings(self) -> dict[int, str]:
        data, offset, strings = self._bytes("strings"), 0, {0: ""}
        while offset + 8 <= len(data):
            number, size = struct.unpack_from("<II", data, offset)
            offset += 8 + size
            strings[number] = data[offset - size : offset].decode(errors="replace")
        return strings

    def state(self) -> State | None:
        data = self._bytes("state")
        return State(*STATE.unpack(data)) if len(data) == STATE.size else None

    def placement(self) -> dict[str, str]:
        """The variables by which a launcher placed the process in a job and on a GPU."""
        lines = self._bytes("placement").decode(errors="replace").splitlines()
        return {name: value for name, _, value in (line.partition("=") for line in lines)}

    def gpus(self) -> list[UUID]:
        """Those that have run work of this process."""
        return [UUID(bytes=device["uuid"].tobytes()) for device in self.records("devices")]

    def status(self) -> dict[str, Any]:
        """A sampler's: `metrics` once it is sampling, `failure` if it cannot, `lost` bursts."""
        with suppress(ValueError):
            return dict(json.loads(self._bytes("status.json")))
        return {}

    def set_status(self, **changes: Any) -> None:
        with suppress(OSError):
            self.path.mkdir(exist_ok=True)
            _write_json(self.path / "status.json", {**self.status(), **changes})

    def count_loss(self) -> None:
        self.set_status(lost=self.status().get("lost", 0) + 1)

    def add_samples(self, samples: NDArray[Any]) -> None:
        with (self.path / "samples").open("ab") as file:
            file.write(samples.tobytes())

    def _stored_layout(self, name: str) -> Layout:
        state, layout = self.state(), LAYOUTS[name]
        if state and state.version == 1:
            return np.dtype([field for field in layout.descr if field[0] not in _NOT_IN_VERSION_1])
        return layout

    def _bytes(self, name: str) -> bytes:
        try:
            return (self.path / name).read_bytes()
        except FileNotFoundError:
            return b""


@dataclass(frozen=True, slots=True)
class Spool:
    path: Path
    only: frozenset[Folder] | None = None
    """The processes that count, if not all do."""

    @classmethod
    def create(cls, path: Path, *, title: str, counters: bool, ops: bool) -> "Spool":
        spool = cls(path.absolute())
        clock = {"started": time.monotonic_ns(), "epoch_offset": time.time_ns() - time.monotonic_ns()}
        try:
            path.mkdir(mode=0o700)
        except FileExistsError:
            raise InputError(
                f"{path} belongs to a recording that is running, or was cut short. "
                "`kernelsight report` opens it; delete it, or choose another output."
            ) from None
        except OSError as error:
            raise MachineError(f"Cannot create {path}: {error.strerror}. Choose another output.") from error
        try:
            _write_json(path / HEADER, {"version": VERSION, "title": title, "counters": counters, "ops": ops, **clock})
            (path / "gate").write_bytes(b"0")
        except OSError as error:
            spool.remove()
            raise MachineError(f"Cannot write in {path}: {error.strerror}. Choose another output.") from error
        return spool

    def header(self) -> dict[str, Any]:
        try:
            header = json.loads((self.path / HEADER).read_bytes())
            check_version(header["version"], VERSION)
            kinds = {"title": str, "counters": bool, "ops": bool, "started": int, "epoch_offset": int}
            return {key: kind(header[key]) for key, kind in kinds.items()}
        except (OSError, ValueError, KeyError, TypeError) as error:
            raise InputError(f"{self.path} is not a readable spool: {error}") from error

    def set_gate(self, is_open: bool) -> None:
        """Tells every process whether to record."""
        with suppress(OSError), (self.path / "gate").open("r+b") as gate:
            gate.write(b"1" if is_open else b"0")

    def of(self, processes: Iterable[Folder]) -> "Spool":
        return Spool(self.path, frozenset(processes))

    def processes(self) -> list[Folder]:
        found = map(Folder, sorted(self.path.glob("process-*")))
        return [process for process in found if self.only is None or process in self.only]

    def states(self) -> list[tuple[Folder, State]]:
        return [(process, state) for process in self.processes() if (state := process.state())]

    def sampler(self, gpu: UUID) -> Folder:
        return Folder(self.path / f"gpu-{gpu}")

    def overflows(self) -> dict[Folder, int]:
        """The records that each process has dropped so far, and the batches that each sampler has lost."""
        samplers = {folder: folder.status().get("lost", 0) for folder in map(Folder, self.path.glob("gpu-*"))}
        return samplers | {process: state.dropped for process, state in self.states()}

    def remove(self) -> None:
        shutil.rmtree(self.path, ignore_errors=True)


def sample_columns(samples: NDArray[Any], origin: int) -> dict[str, NDArray[Any]]:
    """As a capture keeps them."""
    # A tenth of a percent is finer than the counters' own error, and compresses several times better.
    values = {channel: samples[channel].round(1) for channel in CHANNEL_NAMES}
    return {"start": samples["start"] - origin, "duration": samples["end"] - samples["start"], **values}


def is_running(pid: int) -> bool:
    try:
        return Path(f"/proc/{pid}/stat").read_bytes().rpartition(b") ")[2][:1] not in (b"Z", b"X")
    except OSError:
        return False


def _write_json(path: Path, data: dict[str, Any]) -> None:
    draft = path.with_suffix(f".{os.getpid()}")
    draft.write_text(json.dumps(data))
    draft.replace(path)
