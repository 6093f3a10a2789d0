"""Compute and communication for each process of a job."""

from dataclasses import dataclass

import numpy as np

from kernelsight.capture.intervals import Intervals
from kernelsight.capture.manifest import Process
from kernelsight.capture.rows import Rows
from kernelsight.core.findings import Place
from kernelsight.core.taxonomy import PHASES

_COMMUNICATION = PHASES.index("communication")


@dataclass(slots=True)
class RankTime:
    pid: int
    rank: int | None
    launches: int = 0
    compute_ns: int = 0
    communication_ns: int = 0
    """Time in which at least one communication kernel ran."""
    exposed_ns: int = 0
    """The part of that in which none of the process's compute kernels did."""
    longest_exposed: Place | None = None

    @property
    def title(self) -> str:
        return f"process {self.pid}" if self.rank is None else f"rank {self.rank}"


class Ranks:
    def __init__(self, processes: list[Process]) -> None:
        self._all = [RankTime(process.pid, process.rank) for process in processes]

    @property
    def active(self) -> list[RankTime]:
        return sorted((rank for rank in self._all if rank.launches), key=lambda rank: (rank.rank or 0, rank.pid))

    def add(self, launches: Rows) -> None:
        for own in launches.only("process", "duration", "phase").split("process"):
            rank = self._all[own.process[0]]
            rank.launches += len(own)
            rank.compute_ns += int(own.duration.sum(where=own.phase != _COMMUNICATION))

    def add_overlap(self, running: Rows, start: int, end: int) -> None:
        """`running` has every launch that overlaps the time from `start` to `end`."""
        if not (running.phase == _COMMUNICATION).any():
            return
        for own in running.only("start", "duration", "phase", "process", "device").split("process", "device"):
            talking, computing = (
                Intervals(np.clip(rows.start, start, end), np.clip(rows.end, start, end)).merged()
                for rows in (own[own.phase == _COMMUNICATION], own[own.phase != _COMMUNICATION])
            )
            if not len(talking.starts):
                continue
            lengths = talking.ends - talking.starts
            exposed = lengths - computing.time_within(talking.starts, talking.ends)
            rank, worst = self._all[own.process[0]], np.argmax(exposed)
            rank.communication_ns += int(lengths.sum())
            rank.exposed_ns += int(exposed.sum())
            place = Place(int(talking.starts[worst]), int(talking.ends[worst]), int(own.device[0]))
            rank.longest_exposed = max(rank.longest_exposed or place, place, key=lambda p: p.end_ns - p.start_ns)
