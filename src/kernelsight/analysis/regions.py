"""Adds up the regions that device markers timed inside kernels."""

from collections import Counter, defaultdict
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from kernelsight.capture.capture import MAX_TIME_NS, Capture, Slice
from kernelsight.capture.intervals import Intervals
from kernelsight.capture.rows import Array, Catalog, Rows, factorize, groups
from kernelsight.core.findings import Place
from kernelsight.core.taxonomy import Label
from kernelsight.phases.labels import marker_of


@dataclass(frozen=True, slots=True)
class RegionTotal:
    """The regions of one name in one kernel."""

    name: str
    kernel: str
    l1: str | None
    l2: str | None
    count: int
    mean_ns: int
    longest_ns: int
    time_ns: int
    """How long an SM had a warp in it, averaged over the SMs that wrote any marker in the launch."""
    kernel_time_ns: int
    """Of the launches that have it."""
    overlap: float
    """The share of `time_ns` in which the same SM also had a warp in a region of another name."""
    place: Place
    """The launch that has its longest."""

    @property
    def share(self) -> float:
        return self.time_ns / self.kernel_time_ns if self.kernel_time_ns else 0.0


def label_of(name: str) -> Label | None:
    """For a region named `phase:CLASS`."""
    marker = marker_of([name])
    return Label.of(marker, "marker") if marker else None


class Regions:
    def __init__(self, capture: Capture) -> None:
        self._capture, self._kernel_names = capture, Catalog[str]()
        self._wanted = capture.count("regions") > 0
        self._name_of = self._kernel_names.ids(kernel.name for kernel in (capture.kernels if self._wanted else ()))
        self._launches: list[Rows] = []
        self._waiting: list[Rows] = []
        self._sums: dict[tuple[int, int], Counter[str]] = defaultdict(Counter)
        self._longest: dict[tuple[int, int], tuple[int, Place]] = {}

    def add(self, piece: Slice, last: bool) -> None:
        """A launch's regions may run on into later slices, and wait here until it is over."""
        if not self._wanted:
            return
        launches = Rows.concat([*self._launches, piece.launches.only("start", "duration", "device", "kernel")])
        regions = Rows.concat([*self._waiting, piece.regions])
        seen = max(int(rows.start.max(initial=-MAX_TIME_NS)) for rows in (launches, regions))
        until = MAX_TIME_NS if last else seen
        regions = regions.having(launch=self._owners(regions, launches))
        regions = regions[regions.launch >= 0]
        over = launches.end[regions.launch] < until
        for rows in regions[over].having(kernel=self._name_of[launches.kernel[regions.launch[over]]]).split("kernel"):
            self._add(rows, launches)
        self._launches = [launches[launches.end >= until]]
        self._waiting = [regions[~over].only(*piece.regions.columns)]

    @cached_property
    def totals(self) -> list[RegionTotal]:
        """Once every slice has been added."""
        return sorted(map(self._total, self._sums), key=lambda total: -total.time_ns)

    def _owners(self, regions: Rows, launches: Rows) -> Array:
        """The launch around each region, or -1. Of several, that of the kernel which is around most of its name."""
        pairs = [np.empty((2, 0), np.int64)]
        for members in groups(regions.device):
            here = np.flatnonzero(launches.device == regions.device[members[0]])
            around = Intervals(launches.start[here], launches.end[here] + 1)
            for at, found in around.outwards(regions.start[members]) if len(here) else ():
                pairs.append(np.stack([members[at], here[found]]))
        region, launch = np.concatenate(pairs, axis=1)
        whole = regions.end[region] <= launches.end[launch]
        region, launch = region[whole], launch[whole]
        codes, _ = factorize(regions.name[region], self._name_of[launches.kernel[launch]])
        order = np.lexsort((launches.duration[launch], -np.bincount(codes)[codes]))
        owned, best = np.unique(region[order], return_index=True)
        owners = np.full(len(regions), -1)
        owners[owned] = launch[order[best]]
        return owners

    def _add(self, regions: Rows, launches: Rows) -> None:
        # Every SM's part of every launch is laid end to end, so that one merge of intervals serves them all.
        track, examples = factorize(regions.launch, regions.sm)
        launch_of = regions.launch[examples]
        bases = np.concatenate([[0], np.cumsum(launches.duration[launch_of] + 1)])
        weights = 1 / np.bincount(launch_of)[launch_of]
        laid = regions.having(start=regions.start - launches.start[regions.launch] + bases[track]).by_start()

        def time_in(rows: Rows) -> float:
            merged = Intervals(rows.start, rows.end).merged()
            return float((merged.ends - merged.starts) @ weights[np.searchsorted(bases, merged.starts, "right") - 1])

        in_any = time_in(laid)
        for rows in laid.split("name"):
            key, own = (int(rows.kernel[0]), int(rows.name[0])), time_in(rows)
            alone = in_any - time_in(laid[laid.name != rows.name[0]])
            self._sums[key].update(
                count=len(rows),
                warp_time=int(rows.duration.sum()),
                time=round(own),
                shared=round(own - alone),
                kernel_time=int(launches.duration[np.unique(rows.launch)].sum()),
            )
            longest = int(np.argmax(rows.duration))
            if key not in self._longest or rows.duration[longest] > self._longest[key][0]:
                start, length, device = (
                    int(column[rows.launch[longest]]) for column in (launches.start, launches.duration, launches.device)
                )
                self._longest[key] = int(rows.duration[longest]), Place(start, start + length, device)

    def _total(self, key: tuple[int, int]) -> RegionTotal:
        name, sums, (longest, place) = self._capture.names[key[1]], self._sums[key], self._longest[key]
        label = label_of(name)
        return RegionTotal(
            name=name,
            kernel=self._kernel_names[key[0]],
            l1=label.l1 if label else None,
            l2=label.l2 if label else None,
            count=sums["count"],
            mean_ns=sums["warp_time"] // sums["count"],
            longest_ns=longest,
            time_ns=sums["time"],
            kernel_time_ns=sums["kernel_time"],
            overlap=sums["shared"] / sums["time"] if sums["time"] else 0.0,
            place=place,
        )
