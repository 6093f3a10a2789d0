"""What is known of one watched GPU. Everything in it is bounded, so that memory stays flat."""

import time
from collections import deque
from dataclasses import asdict, dataclass
from typing import Any, Protocol

import numpy as np

from kernelsight.core.chips import Device
from kernelsight.phases.model import Model
from kernelsight.record.denial import Denial
from kernelsight.watch.nvml import NvmlStatus
from kernelsight.watch.sample_stats import BUSY, IDLE, STATES, BurstSums, Samples, WindowStats

KEPT_SAMPLES = 100_000
KEPT_BURSTS = 4_000
KEPT_HISTORY = 400


class Waitable(Protocol):
    def fileno(self) -> int: ...


@dataclass(frozen=True, slots=True)
class Reading:
    """One GPU at one moment. The view and every exporter show these."""

    index: int
    uuid: str | None
    name: str
    figures: WindowStats | None
    has_model: bool
    denial: Denial | None
    nvml_status: NvmlStatus | None
    total_ns: dict[str, float]
    """Sampled time in each state, since the start."""
    lost_bursts: int

    def to_json(self) -> dict[str, Any]:
        return {
            "index": self.index,
            "uuid": self.uuid,
            "name": self.name,
            "counters": self.figures and self._counters(self.figures),
            "counters_missing": self.denial and asdict(self.denial),
            "lost_bursts": self.lost_bursts,
            "nvml": self.nvml_status and asdict(self.nvml_status),
        }

    def _counters(self, figures: WindowStats) -> dict[str, Any]:
        phases = [state for state in figures.shares if state not in (IDLE, BUSY)]
        return {
            "bursts": figures.bursts,
            "sampled_ns": figures.sampled_ns,
            "bound": figures.bound,
            "idle": round(figures.idle, 4),
            "phases": {phase: round(figures.shares[phase], 4) for phase in phases} if self.has_model else None,
            "margins": {state: round(margin, 4) for state, margin in figures.margins.items()},
            "channels": figures.channels,
            "while_busy": figures.while_busy,
            "by_phase": {phase: figures.by_state[phase] for phase in phases} if self.has_model else None,
        }


@dataclass(frozen=True, slots=True)
class HistoryPoint:
    """One column of history, in percent."""

    levels: dict[str, float]
    leader: str | None
    """The phase that took longest."""


class Gpu:
    def __init__(self, index: int, uuid: str | None, device: Device, model: Model | None) -> None:
        self.index, self.uuid, self.device, self._model = index, uuid, device, model
        self.metrics: dict[str, str] = {}
        self.denial: Denial | None = None
        self.recent: deque[Samples] = deque()
        self.history: deque[HistoryPoint] = deque(maxlen=KEPT_HISTORY)
        self._bursts: deque[tuple[float, BurstSums]] = deque(maxlen=KEPT_BURSTS)
        self._total_ns = np.zeros(len(STATES))
        self._recent_count = self._fresh = self._lost = 0

    def add(self, burst: Samples) -> None:
        burst = burst[np.isfinite(burst["sm_active"]) & (burst["end"] > burst["start"])]
        if not len(burst):
            self._lost += 1
            return
        burst_sums = BurstSums.of(burst, self._model, self.device)
        self._bursts.append((time.monotonic(), burst_sums))
        self._total_ns += burst_sums.ns
        self._fresh += 1
        self.recent.append(burst)
        self._recent_count += len(burst)
        while self._recent_count > KEPT_SAMPLES:
            self._recent_count -= len(self.recent.popleft())

    def read(self, window_s: float, nvml_status: NvmlStatus | None) -> Reading:
        """Over the last `window_s`. Any bursts since the last call become a column of history."""
        while self._bursts and self._bursts[0][0] < time.monotonic() - window_s:
            self._bursts.popleft()
        bursts = [burst_sums for _, burst_sums in self._bursts]
        if self._fresh or self.denial or not bursts:
            self._remember(bursts[-self._fresh :] if self._fresh else [], nvml_status)
        self._fresh = 0
        states = [*STATES[: STATES.index(BUSY)], IDLE] if self._model else [BUSY, IDLE]
        return Reading(
            self.index,
            self.uuid,
            self.device.name or "unnamed",
            WindowStats.of(bursts) if bursts and not self.denial else None,
            self._model is not None,
            self.denial,
            nvml_status,
            {state: float(self._total_ns[STATES.index(state)]) for state in states} if self.recent else {},
            self._lost,
        )

    def _remember(self, bursts: list[BurstSums], nvml_status: NvmlStatus | None) -> None:
        levels, leader = nvml_status.percentages() if nvml_status else {}, None
        if bursts:
            figures = WindowStats.of(bursts)
            levels |= {**figures.channels, BUSY: 100 * (1 - figures.idle)}
            leader = next((state for state in figures.shares if state != IDLE), None)
        self.history.append(HistoryPoint(levels, leader))


class SampleSource(Protocol):
    """Where samples come from: GPUs, or a capture."""

    title: str
    gpus: list[Gpu]
    epoch_offset_ns: int | None
    """From the samples' clock to Unix time."""
    ended: bool

    def advance(self) -> float:
        """Does what is due, without waiting. Returns the seconds until more is."""

    def waitables(self) -> list[Waitable]:
        """When one of these can be read, more is due."""

    def nvml_status(self, gpu: Gpu) -> NvmlStatus | None: ...

    def close(self) -> None: ...
