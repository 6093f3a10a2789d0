"""Turns the events of an xplane or of its trace into tables of numbers, on the profile's own clock."""

import re
from collections.abc import Iterable
from typing import Any

import numpy as np

from kernelsight.capture.builder import NO_TIME, CaptureBuilder
from kernelsight.capture.durations import MAX_WORK_NS
from kernelsight.capture.rows import Catalog, Rows
from kernelsight.capture.schema import TransferKind
from kernelsight.importers.torch.events import count
from kernelsight.importers.torch.memo import Memo
from kernelsight.importers.torch.spill import Spill
from kernelsight.importers.xla import events as xla_events
from kernelsight.importers.xla.events import Event, Plane, Source

MAX_NS = 2**62
MAX_HOST_NS = 365 * MAX_WORK_NS
BATCH_ROWS = 1 << 14
STEP = "ProfilerStep#{}"
"""The range that the analysis takes for a step."""
COMPILING = "XlaCompile"

_TIME = {"start": "int64", "duration": "int64"}
_WORK = {**_TIME, "plane": "int32", "stream": "int32", "graph": "int32", "correlation": "int64", "source": "int32"}
_DETAILS = frozenset({"kernel_details", "memcpy_details", "memset_details", "context_id"})
"""Work has one of these, and what the profiler derives from work has none."""
_ALLOCATOR = re.compile(r"GPU_(\d{1,4})_bfc")
_TRANSFER = re.compile(r"Mem(?:cpy|set)(?:[A-Z]\w*)?|Copy(?:Host|Device)To\w+|FillBuffer")
_NO_WORK = re.compile(r"Memory[A-Z]\w*|Host(?:Register|Unregister)|UnifiedMemory.*|<UNKNOWN>")


class Table(Spill):
    """Takes one row at a time."""

    def __init__(self, **columns: str) -> None:
        super().__init__(**columns)
        self._rows: list[tuple[int, ...]] = []

    def append(self, *row: int) -> None:
        self._rows.append(row)
        if len(self._rows) >= BATCH_ROWS:
            self.flush()

    def flush(self) -> None:
        values = np.array(self._rows, np.int64).reshape(-1, len(self._columns))
        self.add(Rows(**dict(zip(self._columns, values.T, strict=True))))
        self._rows.clear()


class Tables:
    """Kernels are numbered by the builder. All else is numbered here, as much of it is not kept."""

    def __init__(self, builder: CaptureBuilder) -> None:
        self.launches = Table(**_WORK, kernel="int32")
        self.transfers = Table(**_WORK, kind="int8", bytes="int64", pageable="bool")
        self.calls = Table(**_TIME, thread="int32", name="int32", correlation="int64")
        self.ranges = Table(**_TIME, thread="int32", name="int32")
        self.waits = Table(**_TIME, thread="int32", name="int32")
        self.python = Table(**_TIME, thread="int32", name="int32")
        self.grouped = Table(**_TIME, plane="int32", name="int32")
        """When each GPU ran the work that the profiler grouped as one step."""
        self.python_names = Catalog[str]()
        self.allocations = Table(start="int64", plane="int32", address="int64", bytes="int64", allocated="int64")
        self.planes, self.names, self.sources = Catalog[Plane](), Catalog[str](), Catalog[Source]()
        self.threads = Catalog[tuple[str, int]]()
        """Each one's host and id."""
        self.thread_names: dict[int, str] = {}
        self.steps: set[int] = set()
        """The names that were made up for steps."""
        self.kinds: set[str] = set()
        """Of the planes that have events."""
        self.work_events = self.untimed = 0
        self._kernels = Memo[Any, int](lambda key: builder.kernels.id(xla_events.kernel_of(*key)))
        self._transfers = Memo[Any, tuple[int, int, bool] | None](_transfer, limit=100_000)
        self._places = Memo[str, list[tuple[Table, int]]](self._places_of, limit=100_000)
        self._gpus = Memo[tuple[str, str], int](lambda key: self.planes.id(Plane(key[0], "GPU", int(key[1]))))
        self._call_names = Memo[Any, str | None](lambda key: xla_events.call_name(*key), limit=100_000)
        self._all = [table for table in vars(self).values() if isinstance(table, Table)]

    def add(self, plane: Plane, line: int, line_name: str, events: Iterable[Event]) -> None:
        """Some or all of one line's events."""
        self.kinds.add(plane.kind)
        if plane.kind == "CPU":
            thread = self.threads.id((plane.host, line))
            self.thread_names[thread] = line_name
            self._add_host(plane.host, thread, events)
        elif plane.kind == "GPU" and (stream := xla_events.stream_of(line_name)) is not None:
            self._add_work(plane, stream, events)
        elif plane.kind == "GPU" and line_name == "Steps":
            for name, start, duration, _ in events:
                if abs(start) < MAX_NS and 0 <= duration <= MAX_HOST_NS:
                    self.grouped.append(start, duration, self.planes.id(plane), self.names.id(name))
        elif plane.kind == "GPU":
            # The profiler renames a stream that has any of its own overhead on it.
            self._add_work(plane, line % 2**31, (event for event in events if not _DETAILS.isdisjoint(event[3])))

    def flush(self) -> None:
        for table in self._all:
            table.flush()

    def close(self) -> None:
        for table in self._all:
            table.close()

    def _add_work(self, plane: Plane, stream: int, events: Iterable[Event]) -> None:
        number = self.planes.id(plane)
        for name, start, duration, stats in events:
            if _NO_WORK.fullmatch(name):
                continue
            self.work_events += 1
            if not (abs(start) < MAX_NS and 0 <= duration <= MAX_WORK_NS):
                start, duration = NO_TIME, 0
            graph = max(_whole(stats.get("cuda_graph_id", 0), 2**31), 0)
            source = self.sources.id(xla_events.source_of(stats))
            row = (start, duration, number, stream, graph, _whole(stats.get("correlation_id"), MAX_NS), source)
            copy = stats.get("memcpy_details") or stats.get("memset_details") or stats.get("details", "")
            if transfer := "kernel_details" not in stats and self._transfers[name, str(copy)]:
                self.transfers.append(*row, *transfer)
            else:
                self.launches.append(*row, self._kernels[name, str(stats.get("kernel_details", copy))])

    def _add_host(self, host: str, thread: int, events: Iterable[Event]) -> None:
        for name, start, duration, stats in events:
            if not (abs(start) < MAX_NS and 0 <= duration <= MAX_HOST_NS):
                self.untimed += 1
            elif "correlation_id" in stats:
                if call := self._call_names[name, str(stats.get("memcpy_details", ""))]:
                    correlation = _whole(stats["correlation_id"], MAX_NS)
                    self.calls.append(start, duration, thread, self.names.id(call), correlation)
            elif "allocator_name" in stats:
                self._add_allocation(host, name, start, stats)
            elif "step_num" in stats and (step := _whole(stats["step_num"], MAX_NS)) >= 0:
                self.steps.add(named := self.names.id(STEP.format(step)))
                self.ranges.append(start, duration, thread, named)
            elif duration:
                for table, number in self._places[str(stats.get("long_name") or name)]:
                    table.append(start, duration, thread, number)

    def _places_of(self, name: str) -> list[tuple[Table, int]]:
        """The tables that a host event of this name goes to, and the number of its name in each."""
        wait = xla_events.wait_name(name)
        places = [(self.waits, self.names.id(wait))] if wait else []
        if name.startswith("$"):
            places.append((self.python, self.python_names.id(name)))
        elif xla_events.is_compiling(name):
            places.append((self.ranges, self.names.id(COMPILING)))
        elif not (wait or xla_events.is_internal(name)):
            places.append((self.ranges, self.names.id(name)))
        return places

    def _add_allocation(self, host: str, name: str, start: int, stats: xla_events.Stats) -> None:
        allocator = _ALLOCATOR.fullmatch(str(stats["allocator_name"]))
        address, size = _whole(stats.get("addr"), 2**56), _whole(stats.get("allocation_bytes"), 2**56)
        total = _whole(stats.get("bytes_allocated"), 2**56)
        if allocator and address > 0 and size > 0 and total >= 0:
            plane = self._gpus[host, allocator[1]]
            self.allocations.append(start, plane, address, -size if name == "MemoryDeallocation" else size, total)


def _whole(value: Any, limit: int) -> int:
    """-1 for what is no count below the limit. An xplane has numbers where its trace has text."""
    number = value if type(value) is int and 0 <= value < limit else count(value, limit)
    return -1 if number is None else number


def _transfer(key: tuple[str, str]) -> tuple[int, int, bool] | None:
    """Its kind, its bytes, and whether the host's side is pageable. None for a kernel."""
    name, described = key
    if not _TRANSFER.fullmatch(name):
        return None
    found = xla_events.details(described)
    size = count(found.get("size", found.get("num_bytes")), 2**48)
    return TransferKind.of_name(name), -1 if size is None else size, "pageable" in found.values()
