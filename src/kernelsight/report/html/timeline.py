"""The timeline as the report's script wants it. Past a million launches: an overview, and detail where it matters."""

from collections import defaultdict
from collections.abc import Callable
from dataclasses import asdict
from typing import Any

import numpy as np

from kernelsight.analysis.context import is_amd
from kernelsight.analysis.inferred.splits import Segment, Split
from kernelsight.analysis.regions import label_of
from kernelsight.analysis.steps.loop import Loop
from kernelsight.analysis.summary import Summary
from kernelsight.analysis.usage import grown
from kernelsight.capture.capture import Capture, Slice
from kernelsight.capture.intervals import Intervals
from kernelsight.capture.rows import Array, Rows, argmax_by, factorize
from kernelsight.core.channels import CHANNELS
from kernelsight.core.progress import Progress
from kernelsight.report.html.code import CodePositions
from kernelsight.report.html.items import CLASSES, Items
from kernelsight.report.html.memory_track import memory_tracks
from kernelsight.report.html.packing import pack, pack_json
from kernelsight.report.html.shape_counters import ShapeCounters
from kernelsight.report.tracks import Tracks, host_spans, merged

MAX_LAUNCHES = 1_100_000
"""Counting transfers, so that a million kernels with their copies still show whole."""
DETAIL_LAUNCHES = 300_000
MAX_HOST_SPANS = 300_000
MAX_SAMPLES = 150_000
MAX_REGIONS = 500_000
MAX_REGION_LANES = 32
OVERVIEW_BINS = 1 << 15
MISSING = 255

MIN_LAUNCHING = 0.05
"""A thread starts unfolded if it makes this share of its process's launches."""

_BUSY = -1
"""In the overview, in place of a colour."""


class Timeline:
    def __init__(self, capture: Capture, summary: Summary) -> None:
        self._capture, self._summary = capture, summary
        self._tracks = Tracks(capture)
        self._items = Items(capture, summary)
        self._first = min((device.first_ns for device in summary.devices.values()), default=0)
        self._last = max((device.last_ns for device in summary.devices.values()), default=0)
        work = sum(capture.count(table) for table in ("launches", "transfers", "graphs"))
        self._detail = self._detail_windows(work) if work > MAX_LAUNCHES else None
        self._bin_ns = (self._last - self._first) // OVERVIEW_BINS + 1
        self._overview: dict[tuple[int, int], Array] = defaultdict(lambda: np.zeros(OVERVIEW_BINS, np.int64))
        self._memory = list(memory_tracks(capture))
        self._counters = ShapeCounters(len(capture.kernels))
        self._work: list[Rows] = []
        self._host: list[Rows] = []
        self._samples: list[Rows] = []
        self._regions: list[Rows] = []
        self._shortest_host = 0

    def to_json(self, progress: Progress, code: CodePositions) -> dict[str, Any] | None:
        """None for a capture with no timeline."""
        if not self._summary.devices:
            return None
        for index, piece in enumerate(self._capture.slices()):
            progress("Drawing the HTML report", index / len(self._capture.manifest.slices))
            self._add_work(piece)
            self._add_host(piece)
            if self._capture.count("samples"):
                self._counters.add(piece.launches, piece.samples)
            self._add_samples(piece.samples)
            self._regions.append(piece.regions[: MAX_REGIONS - sum(map(len, self._regions))])
        work, samples = Rows.concat(self._work), Rows.concat(self._samples)
        if self._detail:
            work = work[self._in_detail(work) | (work.duration == self._items.longest[work.item])]
        steps, regions = self._summary.steps, Rows.concat(self._regions)
        return {
            "first": self._first,
            "earliest": int(Rows.concat(self._host).start.min(initial=self._first)),
            "last": self._last,
            "detail": self._detail and np.column_stack([self._detail.starts, self._detail.ends]).tolist(),
            "steps": steps and _steps(steps),
            "steadyFrom": self._summary.breakdowns.steady_from_ns,
            "observed": self._summary.breakdowns.observed,
            "path": [asdict(part) for part in self._summary.verdict.path] if self._summary.verdict else [],
            "windowStarts": pack(np.sort(self._capture.numbers("windows", "start").start)[1:], rising=True),
            **self._items.to_json(self._counters, code),
            "regionsUntil": int(regions.start[-1]) if len(regions) < self._capture.count("regions") else None,
            "devices": [
                self._device(device, *(rows[rows.device == device] for rows in (work, samples, regions)))
                for device in self._summary.devices
            ],
            **self._host_json(Rows.concat(self._host)),
        }

    def _detail_windows(self, work: int) -> Intervals:
        summary = self._summary
        centres = [finding.place.start_ns for finding in summary.findings if finding.place]
        centres += [
            (self._first + self._last) // 2,
            summary.steps.start_edges[summary.steps.warm_up] if summary.steps else self._first,
        ]
        reach = sum(device.busy_ns for device in summary.devices.values()) * DETAIL_LAUNCHES // work
        reach //= 2 * len(centres) * len(summary.devices)
        starts = np.sort(centres) - reach
        return Intervals(starts, starts + 2 * reach + 1).merged()

    def _in_detail(self, rows: Rows) -> Array:
        assert self._detail
        return self._detail.last_reaching(np.searchsorted(self._detail.starts, rows.end) - 1, rows.start) >= 0

    def _add_work(self, piece: Slice) -> None:
        known = self._items.longest
        work = self._items.work(piece)
        if self._detail and len(work):
            self._add_to_overview(work.only("start", "duration", "device", "colour"))
            kept = self._in_detail(work)
            kept &= np.cumsum(kept) <= MAX_LAUNCHES - sum(map(len, self._work))
            # A row of a table leads to its slowest launch, wherever that is.
            slower = np.flatnonzero(work.duration > grown(known, len(self._items.longest))[work.item])
            slowest = argmax_by(work.item[slower], work.duration[slower], len(self._items.longest))
            kept[slower[slowest[slowest >= 0]]] = True
            work = work[kept]
        self._work.append(work)

    def _add_to_overview(self, work: Rows) -> None:
        first, last = (np.array([work.start[0], work.end.max()]) - self._first) // self._bin_ns
        bins = slice(max(first, 0), min(last + 1, OVERVIEW_BINS))
        edges = self._first + self._bin_ns * np.arange(bins.start, bins.stop + 1)
        for own in work.split("device"):
            parts = {int(rows.colour[0]): Intervals(rows.start, rows.end) for rows in own.split("colour")}
            parts[_BUSY] = Intervals(own.start, own.end).merged()
            for colour, spans in parts.items():
                self._overview[int(own.device[0]), colour][bins] += np.diff(spans.time_before(edges))

    def _add_host(self, piece: Slice) -> None:
        spans = Rows.concat([*self._host, host_spans(piece)])
        if len(spans) > MAX_HOST_SPANS:
            rank = spans.duration + (self._in_detail(spans) * (1 << 60) if self._detail else 0)
            kept = np.zeros(len(spans), bool)
            kept[np.argpartition(-rank, MAX_HOST_SPANS)[:MAX_HOST_SPANS]] = True
            self._shortest_host = max(self._shortest_host, int(spans.duration[~kept].max()))
            spans = spans[kept]
        self._host = [spans]

    def _add_samples(self, samples: Rows) -> None:
        """Neighbours in a burst are averaged where there are too many."""
        merge = -(-self._capture.count("samples") // MAX_SAMPLES)
        self._samples.append(samples if merge <= 1 else samples[:0])
        for rows in samples.split("device") if merge > 1 else ():
            ends = rows.end
            begins = np.arange(len(rows)) % merge == 0
            begins[1:] |= rows.start[1:] - ends[:-1] > rows.duration[1:]
            firsts = np.flatnonzero(begins)
            counts = np.diff(firsts, append=len(rows))
            means = {c.name: np.add.reduceat(rows.columns[c.name], firsts) / counts for c in CHANNELS}
            self._samples.append(rows[firsts].having(duration=ends[firsts + counts - 1] - rows.start[firsts], **means))

    def _device(self, device: int, work: Rows, samples: Rows, regions: Rows) -> dict[str, Any]:
        processes = np.unique(work.process).tolist()
        by_time = sorted(work.split("process", "stream"), key=lambda rows: -rows.duration.sum())
        streams = [self._stream(rows, is_shared=len(processes) > 1) for rows in by_time]
        manifest = self._capture.manifest
        title, short_title = self._tracks.gpu_title(device), f"GPU {manifest.gpu_numbers[device]}"
        if len(processes) == 1 < len(manifest.processes):
            owner = self._tracks.process_title(processes[0])
            title += f", {owner}"
            short_title = short_title if manifest.processes[processes[0]].rank is None else owner
        lost = self._tracks.lost
        counters = {
            channel.name: pack(np.where(np.isnan(values), MISSING, np.clip(np.nan_to_num(values), 0, 100).round()))
            for channel in CHANNELS
            if not np.isnan(values := samples.columns[channel.name]).all()
        }
        overview = {
            colour: pack(np.minimum(times * 1000 // self._bin_ns, 60_000))
            for (owner, colour), times in self._overview.items()
            if owner == device
        }
        return {
            "number": device,
            "title": title,
            "shortTitle": short_title,
            "processes": processes,
            "first": self._summary.devices[device].first_ns,
            "last": self._summary.devices[device].last_ns,
            "streams": streams,
            "memory": [self._memory_lane(rows) for rows in self._memory if rows.device[0] == device],
            "lost": _spans(merged(lost[np.isin(lost.process, work.process)])),
            "regions": [self._region_lane(rows) for rows in _longest_regions(regions)],
            "inferred": self._segments(device, lambda split: split.segments),
            "marked": self._segments(device, lambda split: split.marked),
            "samples": {**_spans(samples), "values": counters},
            "overview": self._detail and {"binNs": self._bin_ns, "busy": overview.pop(_BUSY), "perMille": overview},
        }

    def _stream(self, rows: Rows, *, is_shared: bool) -> dict[str, Any]:
        owner = f", {self._tracks.process_title(rows.process[0])}" if is_shared else ""
        return {
            "title": f"stream {rows.stream[0]}{owner}",
            "ordered": bool(rows.stream[0] >= 0),
            **_spans(rows),
            "item": pack(rows.item),
            "lag": pack(rows.lag),
        }

    def _segments(self, device: int, of: Callable[[Split], list[Segment]]) -> list[dict[str, Any]]:
        found = [
            {**asdict(segment), "colour": CLASSES.index(segment.l1), "agreement": split.agreement}
            for split in self._summary.splits
            if split.place.device == device
            for segment in of(split)
        ]
        return sorted(found, key=lambda segment: segment["start_ns"])

    def _memory_lane(self, rows: Rows) -> dict[str, Any]:
        return {
            "title": self._tracks.memory_title(int(rows.process[0])),
            "start": pack(rows.start, rising=True),
            "highest": pack(rows.highest),
            "reserved": pack(rows.reserved),
        }

    def _region_lane(self, rows: Rows) -> dict[str, Any]:
        name = self._capture.names[rows.name[0]]
        label, sms = label_of(name), [Intervals(sm.start, sm.end).merged() for sm in rows.split("sm")]
        return {
            "title": name[:300],
            "colour": label and CLASSES.index(label.l1),
            "warps": _edges([Intervals(rows.start, rows.end)]),
            "sms": _edges(sms),
        }

    def _host_json(self, spans: Rows) -> dict[str, Any]:
        codes, examples = factorize(spans.name)
        texts = [self._capture.names[name][:300] for name in spans.name[examples]]
        threads = self._capture.numbers("threads", "process", "tid")
        launches = self._items.launches_by_thread(len(threads))
        lanes = []
        for process, title, rows in self._tracks.threads(spans.having(text=codes)):
            number = int(rows.thread[0])
            is_main = threads.tid[number] == self._capture.manifest.processes[process].pid
            is_launching = launches[number] > MIN_LAUNCHING * launches[threads.process == process].sum()
            lane: dict[str, Any] = {"number": number, "process": process, "open": bool(is_main or is_launching)}
            lane["title"] = f"{self._tracks.process_title(process)}: {title}"
            lane |= {**_spans(rows), "text": pack(rows.text), "kind": pack(rows.kind)}
            lanes.append(((not is_main, -launches[number], -len(rows)), lane))
        lanes.sort(key=lambda pair: pair[0])
        if lanes:
            lanes[0][1]["open"] = True
        return {
            "threads": [lane for _, lane in lanes],
            "texts": pack_json(texts),
            "callsTitle": "HIP calls" if is_amd(self._capture) else "CUDA calls",
            "shortestHost": self._shortest_host,
        }


def _steps(steps: Loop) -> dict[str, Any]:
    start, end = np.array(steps.start_edges), np.array(steps.end_edges)
    return {**_spans(Rows(start=start, duration=end - start)), "warmUp": steps.warm_up, "device": steps.device}


def _spans(rows: Rows) -> dict[str, Any]:
    return {"start": pack(rows.start, rising=True), "duration": pack(rows.duration)}


def _longest_regions(regions: Rows) -> list[Rows]:
    """By name, in order of first appearance."""
    longest = sorted(regions.split("name"), key=lambda rows: -rows.duration.sum())[:MAX_REGION_LANES]
    return sorted(longest, key=lambda rows: (rows.start[0], rows.name[0]))


def _edges(parts: list[Intervals]) -> dict[str, Any]:
    """Counting what is open needs no pairs, and sorted times pack best."""
    return {
        side: pack(np.sort(np.concatenate([getattr(part, side) for part in parts])), rising=True)
        for side in ("starts", "ends")
    }
