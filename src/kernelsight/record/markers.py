"""Reads the batches of device markers in a spool into the `regions` table.

The layouts mirror include/kernelsight/markers.cuh.
"""

import os
import struct
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from kernelsight.capture.builder import CaptureBuilder
from kernelsight.capture.intervals import Intervals
from kernelsight.capture.rows import Array, Rows, mapped
from kernelsight.core.formats import check_version
from kernelsight.core.units import counted, duration
from kernelsight.record.alignment import by_clock, by_order
from kernelsight.record.spool import Folder, SpanKind, Spool

MAGIC = b"KSMK"
VERSION = 1
HEADER = struct.Struct("<4s7I5q")
RECORD = np.dtype(
    [
        *(("start", "<i8"), ("end", "<i8"), ("block", "<u4"), ("launch", "<u4")),
        *(("sm", "<u2"), ("name", "<u2"), ("blocks", "<u2"), ("warps", "u1"), ("warp", "u1")),
    ]
)
WORTH_SAYING_NS = 5_000


@dataclass(frozen=True, slots=True)
class Batch:
    """One flush. Its records stay in the file until they are needed."""

    path: Path
    offset: int
    pid: int
    thread: int
    device: int
    count: int
    name_bytes: int
    since: int
    until: int
    launched: int
    clock: int
    dropped: int

    @property
    def end(self) -> int:
        return self.offset + self.name_bytes + self.count * RECORD.itemsize

    def read(self) -> tuple[list[str], Rows]:
        with self.path.open("rb") as file:
            file.seek(self.offset)
            names = file.read(self.name_bytes).decode(errors="replace").split("\0")[:-1]
            records = np.fromfile(file, RECORD, self.count)
        columns = {name: records[name].astype(np.int64) for name in RECORD.names or ()}
        shape = _shape(columns.pop("blocks"), columns.pop("warps"))
        length = columns.pop("end") - columns["start"]
        return names, Rows(**columns, duration=length, shape=shape)


def marker_files(spool: Spool, warn: Callable[[str], None]) -> dict[Folder, list[Batch]]:
    """The batches of each process."""
    found: dict[Folder, list[Batch]] = defaultdict(list)
    processes = sorted(spool.states(), key=lambda process: -process[1].started)
    for path in sorted(spool.path.glob("markers-*")):
        for batch in _batches(path, warn):
            # A pid is used again, and survives exec.
            owners = (folder for folder, state in processes if state.pid == batch.pid and state.started <= batch.until)
            if owner := next(owners, None):
                found[owner].append(batch)
            elif spool.only is None:
                warn(f"Process {batch.pid} wrote device markers but was not recorded, so they are left out.")
    return found


def _batches(path: Path, warn: Callable[[str], None]) -> Iterator[Batch]:
    with path.open("rb") as file:
        size = os.fstat(file.fileno()).st_size
        while file.tell() < size:
            header = file.read(HEADER.size)
            if len(header) < HEADER.size or not header.startswith(MAGIC):
                break
            _, version, *fields = HEADER.unpack(header)
            try:
                check_version(version, VERSION)
            except ValueError as error:
                warn(f"A file of device markers is left out, since {error}, or compile with `kernelsight include`.")
                return
            batch = Batch(path, file.tell(), *fields[:5], *fields[6:])
            if batch.end > size or not 0 <= batch.clock < 2**62:
                break
            yield batch
            file.seek(batch.end)
        else:
            return
    warn("A batch of device markers was not written whole, and is left out.")


class Markers:
    """One process's batches. Show it the process's calls, then its launches, and then `add_to` the capture."""

    def __init__(self, batches: list[Batch], origin: int) -> None:
        self._batches = [batch for batch in batches if batch.until >= origin]
        self._origin = origin
        self._launches: list[Rows] = []
        self.clock_calls: list[int] = []
        """For each batch, the correlation id of the launch that read the clock, or -1."""

    def see_calls(self, chunks: Iterable[Array]) -> None:
        """The host's clock says exactly which calls fall in a batch, where the GPU's converted times would not."""
        if not self._batches:
            return
        parts = [Rows(**{name: np.empty(0, np.int64) for name in ("start", "thread", "correlation")})]
        for chunk in chunks:
            calls = chunk[np.isin(chunk["kind"], (SpanKind.CALL, SpanKind.LAUNCH, SpanKind.ATTEMPT))]
            parts.append(Rows(start=calls["start"], thread=calls["thread"], correlation=calls["detail"]))
        self._calls = Rows.concat(parts).by_start()
        self.clock_calls = [self._clock_call(batch) for batch in self._batches]

    def without_clocks(self, launches: Array, shapes: Array) -> Array:
        """Takes note of the launches. Returns the program's own: all but those with which `flush` read the clock."""
        if not self._batches:
            return launches
        blocks, threads = (shapes[name].prod(axis=1, dtype=np.int64) for name in ("grid", "block"))
        columns = {name: launches[name].astype(np.int64) for name in ("start", "device", "correlation")}
        shape = _shape(blocks, (threads + 31) // 32)[launches["shape"]]
        rows = Rows(**columns, duration=launches["end"] - launches["start"], shape=shape)
        self._launches.append(rows[rows.start != 0])
        own: Array = launches[~np.isin(launches["correlation"], self.clock_calls)]
        return own

    def add_to(self, builder: CaptureBuilder, devices: dict[int, int]) -> None:
        if not self._batches or not self._launches:
            return
        launches, losses, doubt = Rows.concat(self._launches), Counter[str](), 0
        launches = launches.sorted_by("correlation")
        windows = Intervals(*np.array(sorted(builder.windows), np.int64).reshape(-1, 2).T)
        for batch, clock_call in zip(self._batches, self.clock_calls, strict=True):
            ours = _launched_by(launches, self._calls_between(batch.since, batch.until).correlation)
            ours = ours[ours.device == batch.device].by_start()
            since, until = batch.since - self._origin, batch.until - self._origin
            if not len(ours) and not windows.time_within(np.array([since]), np.array([until]))[0]:
                continue
            names, records = batch.read()
            if len(clock := _launched_by(launches, np.array([clock_call]))):
                regions = by_clock(records, ours, batch.clock, int(clock.start[0] + clock.duration[0] // 2))
            else:
                regions, unsure = by_order(records, ours)
                doubt = max(doubt, unsure)
            losses.update(overflow=batch.dropped, unplaced=len(records) - len(regions))
            if len(regions):
                self._add(builder, regions, names, devices[batch.device])
        _report(builder, losses, doubt)

    def _add(self, builder: CaptureBuilder, regions: Rows, names: list[str], device: int) -> None:
        name = mapped(regions.name, lambda n: builder.names.id(names[n] if n < len(names) else f"region {n}"))
        columns = regions.only("duration", "sm", "block", "warp").columns
        builder.add("regions", **columns, start=regions.start - self._origin, device=device, name=name)

    def _calls_between(self, start: int, end: int) -> Rows:
        first, last = np.searchsorted(self._calls.start, [start, end])
        return self._calls[first:last]

    def _clock_call(self, batch: Batch) -> int:
        """The last, because the first launch of a kernel also loads it."""
        calls = self._calls_between(batch.until, batch.launched)
        own = calls.correlation[calls.thread == batch.thread]
        return int(own[-1]) if batch.clock and len(own) else -1


def _launched_by(launches: Rows, correlations: Array) -> Rows:
    """From launches in order of correlation."""
    if not len(correlations):
        return launches[:0]
    first, last = np.searchsorted(launches.correlation, [int(correlations.min()), int(correlations.max()) + 1])
    near = launches[first:last]
    return near[np.isin(near.correlation, correlations)]


def _shape(blocks: Array, warps: Array) -> Array:
    """What a record says of its launch's size, as one number."""
    shape: Array = blocks % 65536 * 256 + warps
    return shape


def _report(builder: CaptureBuilder, losses: Counter[str], doubt: int) -> None:
    if losses["overflow"]:
        builder.manifest.dropped += losses["overflow"]
        builder.warn(
            f"A full buffer dropped {counted(losses['overflow'], 'device marker')}, so regions seem to stop early. "
            "Give Markers a larger capacity, flush more often, or mark fewer warps."
        )
    if losses["unplaced"]:
        builder.warn(
            f"{counted(losses['unplaced'], 'device marker')} could not be tied to a recorded launch, and are left out. "
            "Launch and flush inside the recording, on one stream."
        )
    if doubt > WORTH_SAYING_NS:
        builder.warn(
            f"Some regions are centred in their launch, and may truly be up to {duration(doubt)} earlier or later. "
            "To place them exactly, call flush inside the recording, from a file that nvcc compiles."
        )
