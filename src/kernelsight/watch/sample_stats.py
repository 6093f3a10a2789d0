"""Reduces a burst of samples to a few sums, and many bursts to the figures that are shown."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from kernelsight.analysis.sampled import IDLE_BELOW_PERCENT
from kernelsight.core.channels import CHANNEL_NAMES, COMPUTE_PIPES
from kernelsight.core.chips import Device
from kernelsight.core.rows import TABLE
from kernelsight.core.taxonomy import L1, UNKNOWN
from kernelsight.phases.model import Model
from kernelsight.phases.shares import expected_mistakes, model_margins

Samples = NDArray[Any]
"""In the spool's layout: start, end, and each channel."""

IDLE, BUSY = "idle", "busy"
STATES = (*L1, UNKNOWN, BUSY, IDLE)
"""Time that is not idle is `busy` without a model, and has a phase with one."""
FIGURES = (*CHANNEL_NAMES, "dram")
FEWEST_FOR_A_MARGIN = 5
BOUNDS = (IDLE, "host", "memory", "compute")
"""The last two are those of busy time. A GPU that waits for its host or its input looks the same from here."""
UNUSED = 0.995
"""Idle for this share of the time, a GPU has no job to speak of."""

_ROWS = {row.name: row for row in TABLE}


@dataclass(frozen=True, slots=True)
class BurstSums:
    ns: NDArray[np.float64]
    """For each of STATES."""
    sums: NDArray[np.float64]
    """[STATES, FIGURES]: percent of peak times nanoseconds."""
    measured_ns: NDArray[np.float64]
    """[STATES, FIGURES]: the time in which the figure was there."""
    bound_ns: NDArray[np.float64]
    """For each of the BOUNDS of busy time."""
    mistaken_ns: NDArray[np.float64]
    """The model's `expected_mistakes`."""

    @classmethod
    def of(cls, samples: Samples, model: Model | None, device: Device | None = None) -> "BurstSums":
        busy = samples["sm_active"] >= IDLE_BELOW_PERCENT
        state, ns = np.full(len(samples), STATES.index(BUSY)), (samples["end"] - samples["start"]).astype(float)
        mistaken_ns = np.zeros((2, len(L1)))
        if model and busy.any():
            found = model.predict(model_input(samples, model.rows), device=device)
            state = np.where(found.l1 < 0, STATES.index(UNKNOWN), found.l1)
            mistaken_ns = expected_mistakes(found.l1, found.probabilities, ns * busy)
        state[~busy] = STATES.index(IDLE)
        weights = (state == np.arange(len(STATES))[:, None]) * ns
        columns = [*(samples[name] for name in CHANNEL_NAMES), samples["dram_read"] + samples["dram_write"]]
        values = np.column_stack(columns)
        there = np.isfinite(values)
        bound_ns = _bounds(samples, busy, columns[-1]) @ ns
        return cls(weights.sum(1), weights @ np.where(there, values, 0), weights @ there, bound_ns, mistaken_ns)


def _bounds(samples: Samples, busy: NDArray[np.bool_], dram: NDArray[Any]) -> NDArray[np.bool_]:
    """As `report` judges a kernel by its counters. A sample that lacks them has no bound."""
    busiest = np.fmax.reduce([samples[pipe] for pipe in COMPUTE_PIPES])
    return np.array([busy & (busiest <= dram), busy & (busiest > dram)])


def model_input(samples: Samples, rows: Sequence[str]) -> NDArray[np.float32]:
    data = np.full((len(rows), len(samples)), np.nan, np.float32)
    for index, name in enumerate(rows):
        if (row := _ROWS.get(name)) and row.live:
            data[index] = samples[row.live] / row.divisor
    return data


@dataclass(frozen=True, slots=True)
class WindowStats:
    """Shares are of sampled time, from 0 to 1. Channels are percentages of peak, and absent if not sampled."""

    bursts: int
    sampled_ns: int
    shares: dict[str, float]
    """Largest first."""
    margins: dict[str, float]
    """Of each share, from how the bursts differ and how sure the model is. Empty while there are few."""
    channels: dict[str, float]
    while_busy: dict[str, float]
    by_state: dict[str, dict[str, float]]
    bound: str | None
    """One of BOUNDS. None if the GPU is mostly busy, and the counters do not say with what."""

    @classmethod
    def of(cls, bursts: Sequence[BurstSums]) -> "WindowStats":
        ns = np.array([burst_sums.ns for burst_sums in bursts])
        sums, measured = np.sum([one.sums for one in bursts], 0), np.sum([one.measured_ns for one in bursts], 0)
        shares, count = ns.sum(0) / ns.sum(), len(bursts)
        present = [int(index) for index in np.argsort(-shares, kind="stable") if shares[index]]
        # Samples of one burst are much alike, so it is bursts that count as independent draws.
        residuals = ns - ns.sum(1, keepdims=True) * shares
        margins = 2 * np.sqrt((residuals**2).sum(0) * count / max(count - 1, 1))
        mistaken = model_margins(np.sum([one.mistaken_ns for one in bursts], 0))
        margins[: len(L1)] = np.hypot(margins[: len(L1)], mistaken)

        def means(states: list[int]) -> dict[str, float]:
            pairs = zip(FIGURES, sums[states].sum(0), measured[states].sum(0), strict=True)
            return {name: round(float(total / time), 2) for name, total, time in pairs if time}

        return cls(
            bursts=count,
            sampled_ns=int(ns.sum()),
            shares={STATES[index]: float(shares[index]) for index in present},
            margins={STATES[i]: float(margins[i] / ns.sum()) for i in present if count >= FEWEST_FOR_A_MARGIN},
            channels=means(present),
            while_busy=means([index for index in present if STATES[index] != IDLE]),
            by_state={STATES[index]: means([index]) for index in present},
            bound=_bound(float(shares[STATES.index(IDLE)]), np.sum([one.bound_ns for one in bursts], 0)),
        )

    @property
    def idle(self) -> float:
        return self.shares.get(IDLE, 0.0)


def _bound(idle: float, bound_ns: NDArray[np.float64]) -> str | None:
    """As in `report`, memory and compute count together against the host."""
    if idle > 0.5:
        return IDLE if idle >= UNUSED else "host"
    memory, compute = bound_ns
    return None if not memory + compute else "memory" if memory > compute else "compute"
