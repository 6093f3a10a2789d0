"""The launches of one process on one GPU, in the order in which the host asked for them."""

from collections import Counter
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from kernelsight.capture.capture import MAX_TIME_NS, Capture
from kernelsight.capture.rows import Array, Rows, distinct, groups, look_up, sum_by

KEPT_LAUNCHES = 2_000_000
"""A shorter lane is read once. A longer one is read again for each pass."""
PROBED_SLICES = 5
MAX_EARLY, MIN_BACKLOG_NS, BACKLOG_FACTOR = 32, 10_000_000, 100

_COLUMNS = ("start", "duration", "stream", "graph", "call_start", "call_duration")
_TABLES = ("launches", "graphs")


@dataclass(frozen=True, slots=True)
class Cuts:
    """Where steps begin and end on the host. A launch belongs to the step in which it was asked for."""

    source: str
    """`range`, `optimizer`, `graph` or `kernels`."""
    edges: Array
    range: str | None = None


def busiest_lanes(capture: Capture, every_slice: bool = False) -> list[tuple[int, int]]:
    """Each process and GPU that launched anything, the busiest first. A few slices tell which that is."""
    slices, times = _filled_slices(capture), Counter[tuple[int, ...]]()
    for index in slices if every_slice or not slices else slices[:: -(-len(slices) // PROBED_SLICES)]:
        for table in _TABLES:
            work = capture.read(table, index, "process", "device", "duration")
            codes, lanes = distinct(work.process, work.device)
            times.update(dict(zip(lanes, sum_by(codes, work.duration, len(lanes)).tolist(), strict=True)))
    return [(lane[0], lane[1]) for lane in sorted(times, key=lambda lane: (-times[lane], lane))]


def _filled_slices(capture: Capture) -> list[int]:
    return [index for index, piece in enumerate(capture.manifest.slices) if piece["launches"] + piece["graphs"]]


class Lane:
    """A graph that was timed whole is a launch like any other."""

    def __init__(self, capture: Capture, name_of_kernel: Array, process: int, device: int) -> None:
        self.process, self.device = process, device
        self.capture = capture
        self.graph_name = int(name_of_kernel.max(initial=-1)) + 1
        """The number that stands for the name of such a graph."""
        self._name_of_kernel = name_of_kernel
        self._slices = _filled_slices(capture)
        self._kept: list[Rows] | None = None
        self._kept_times: list[Array] | None = None
        if capture.count("launches") + capture.count("graphs") <= KEPT_LAUNCHES:
            self._kept = list(self.pieces())

    def pieces(self) -> Iterator[Rows]:
        """With `asked`, `kernel` and `name`, and without what was asked for before the recording began."""
        return iter(self._kept) if self._kept is not None else self._pieces_of(self._slices)

    def pieces_near(self, position: int) -> tuple[int, Iterator[Rows]]:
        """The pieces from one that begins at or before this launch, and that piece's own position."""
        if self._kept is not None:
            return 0, self.pieces()
        parts = self._parts
        # Reading can begin at a slice if all earlier ones were asked for before all later ones.
        is_apart = np.maximum.accumulate(parts.last)[:-1] < np.minimum.accumulate(parts.first[::-1])[::-1][1:]
        before = np.cumsum(parts.launches) - parts.launches
        at = np.flatnonzero(np.append(True, is_apart & (before[1:] <= position)))[-1]
        return int(before[at]), self._pieces_of(self._slices[at:])

    def asked_at(self, positions: Array) -> Array:
        """When the launches at these positions were asked for. Just after the last, for a position past it."""
        times, total = np.empty(len(positions), np.int64), 0
        for work in _in_order(Rows(asked=asked) for asked in self._asked()):
            here = (positions >= total) & (positions < total + len(work))
            times[here] = work.asked[positions[here] - total]
            total += len(work)
            times[positions >= total] = work.asked[-1] + 1
        return times

    def keep_times(self) -> None:
        """Holds eight bytes for each launch, however long the lane, so that counting reads nothing again."""
        self._kept_times = list(self._asked())

    def release(self) -> None:
        """Frees the launches that are kept. Further passes read them again."""
        self._kept = None

    def own(self, work: Rows, index: int) -> Rows:
        """This lane's rows of a slice's work, with `asked`: when the host called for each."""
        return self._with_asked(self._here(work), index)

    def _with_asked(self, work: Rows, index: int) -> Rows:
        known = work.call_duration >= 0
        if known.all() or 2 * known.sum() < len(work):
            return work.having(asked=work.call_start)
        # A launch whose call was not seen goes with the one before it on its stream.
        earlier = np.maximum.accumulate(np.where(known, np.arange(len(work)), -1))
        for stream in groups(work.stream):
            if known[stream].any():
                earlier[stream] = np.maximum.accumulate(np.where(known[stream], stream, -1))
        earliest = -MAX_TIME_NS if index == self._slices[0] else work.call_start[known].min()
        return work.having(asked=look_up(work.call_start, earlier, earliest))

    @cached_property
    def launches(self) -> int:
        return int(self._parts.launches.sum()) if self._kept is None else sum(map(len, self._kept))

    def count_before(self, times: Array) -> Array:
        """For each time on the host, how many launches were asked for before it."""
        order = np.argsort(times, kind="stable")
        rising, before = times[order], np.zeros(len(times) + 1, np.int64)
        for asked in filter(len, self._asked()) if len(times) else ():
            # Only the times within a piece need a search. Each entry is kept as its rise over the one before.
            first, last = np.searchsorted(rising, asked[[0, -1]], side="right")
            before[first : last + 1] += np.diff(
                np.searchsorted(asked, rising[first:last]), prepend=0, append=len(asked)
            )
        counts = np.empty(len(times), np.int64)
        counts[order] = np.cumsum(before[:-1])
        return counts

    def fills(self, edges: Array, count: int) -> bool:
        """Whether so many of the steps between these times launch anything."""
        filled = np.zeros(len(edges) - 1, bool)
        for asked in self._asked():
            filled |= np.diff(np.searchsorted(asked, edges)) > 0
            if np.count_nonzero(filled) >= count:
                return True
        return False

    def lost_between(self, edges: Array) -> Array:
        """Marks the steps between these times that launched something of which there is no record."""
        lost = self.capture.numbers("lost", "start", "duration", "process")
        lost = lost[lost.process == self.process]
        begun = np.searchsorted(np.sort(lost.start), edges[1:])
        return begun > np.searchsorted(np.sort(lost.end), edges[:-1], side="right")

    def copied_until(self, edges: Array) -> Array:
        """For each step between these times, when the last copy or memset that it asked for ended."""
        until = np.full(len(edges) + 1, -MAX_TIME_NS)
        for index in range(len(self.capture.manifest.slices)):
            copies = self._read_table("transfers", index, "start", "duration", "call_start")
            np.maximum.at(until, np.searchsorted(edges, copies.call_start, side="right"), copies.end)
        return until[1:-1]

    def steps_among(self, edges: Array, launches: Array) -> tuple[Array, Array]:
        """The positions of the steps between these times, and their edges. A range that launches nothing is none."""
        number = np.flatnonzero((launches > 0) | self.lost_between(edges))
        return number, edges[np.append(number, number[-1] + 1)]

    @cached_property
    def _parts(self) -> Rows:
        """For each slice, its launches, and when the `first` and the `last` were asked for."""
        rows = [(len(each), each.min(initial=MAX_TIME_NS), each.max(initial=-MAX_TIME_NS)) for each in self._asked()]
        launches, first, last = np.array(rows, np.int64).reshape(-1, 3).T
        return Rows(launches=launches, first=first, last=last)

    def _pieces_of(self, slices: list[int]) -> Iterator[Rows]:
        columns = ("start", "duration", "asked", "kernel", "name", "graph")
        return _in_order(self._own_slice(index).only(*columns) for index in slices)

    def _asked(self) -> Iterator[Array]:
        """When each launch was asked for: in order within each kept piece, or else each slice. It reads little."""
        if self._kept is not None:
            yield from (work.asked for work in self._kept)
            return
        if self._kept_times is not None:
            yield from self._kept_times
            return
        for index in self._slices:
            work = Rows.concat([self._read_table(table, index, "call_start", "call_duration") for table in _TABLES])
            is_plain = index != self._slices[0] and (work.call_duration >= 0).all()
            asked = work.call_start if is_plain else self._own_slice(index).asked
            yield Rows(asked=asked).sorted_by("asked").asked

    def _own_slice(self, index: int) -> Rows:
        work = self._with_asked(self._read(index), index)
        return _after_backlog(work[work.asked > -MAX_TIME_NS]) if index == self._slices[0] else work

    def _read_table(self, table: str, index: int, *columns: str) -> Rows:
        """This lane's rows."""
        if self.capture.count("processes") == self.capture.count("devices") == 1:
            return self.capture.read(table, index, *columns)
        return self._here(self.capture.read(table, index, *columns, "process", "device")).only(*columns)

    def _here(self, work: Rows) -> Rows:
        return work[(work.process == self.process) & (work.device == self.device)]

    def _read(self, index: int) -> Rows:
        launches = self._read_table("launches", index, *_COLUMNS, "kernel")
        graphs = self._read_table("graphs", index, *_COLUMNS)
        graphs = graphs.having(
            kernel=len(self._name_of_kernel) + np.abs(graphs.graph), name=np.full(len(graphs), self.graph_name)
        )
        return Rows.concat([launches.having(name=self._name_of_kernel[launches.kernel]), graphs]).by_start()


def _in_order(slices: Iterable[Rows]) -> Iterator[Rows]:
    """Slices are in the GPU's order, so each may begin with what was asked for before the last one's end."""
    held: Rows | None = None
    for work in filter(len, slices):
        if held:
            if settled := int(np.searchsorted(held.asked, work.asked.min())):
                yield held[:settled]
            work = Rows.concat([held[settled:], work])
        held = work.sorted_by("asked")
    if held:
        yield held


def _after_backlog(work: Rows) -> Rows:
    """A recording may open on a GPU that is busy with work of which it has no record.

    The first step's launches then wait in the queue, after the few that other streams ran at once. It begins with them.
    """
    head = work[:MAX_EARLY]
    reach = np.maximum.accumulate(head.end)[:-1]
    # A kernel's first launch loads it, and that wait is inside the call.
    waited = head.start[1:] - np.maximum(reach, (head.asked + head.call_duration)[1:])
    is_backlog = waited > np.maximum(MIN_BACKLOG_NS, BACKLOG_FACTOR * np.cumsum(head.duration)[:-1])
    return work[int(np.argmax(is_backlog)) + 1 :] if is_backlog.any() else work
