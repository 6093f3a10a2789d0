"""Samples running GPUs in turn, at random times and within a budget of CPU time."""

import random
import time
from collections import deque

from kernelsight.core.errors import InputError
from kernelsight.phases.model import Model
from kernelsight.record import driver
from kernelsight.record.options import Sampling
from kernelsight.watch.counters import Counters
from kernelsight.watch.gpu import Gpu, Waitable
from kernelsight.watch.nvml import Nvml, Vitals

SHORTEST_CYCLE_S = 0.1
LONGEST_REST_S = 30
POLL_S = 1.0


def rest_after(cpu_s: float, took_s: float, budget: float, chance: random.Random) -> float:
    """On average it brings the CPU share down to `budget`. It is random, or bursts could keep step with the job."""
    mean = max(cpu_s / budget - took_s, SHORTEST_CYCLE_S - took_s, SHORTEST_CYCLE_S / 4)
    return chance.uniform(0, 2 * min(mean, LONGEST_REST_S))


def chosen_gpus(wanted: list[str]) -> list[driver.Gpu]:
    gpus = driver.visible_gpus()
    chosen = set()
    for text in wanted:
        found = [g for g in gpus if text == str(g.ordinal) or (len(text) > 4 and f"GPU-{g.uuid}".startswith(text))]
        if len(found) != 1:
            known = ", ".join(f"{gpu.ordinal} (GPU-{gpu.uuid})" for gpu in gpus)
            raise InputError(f"--gpu {text} does not name one visible GPU. They are: {known}.")
        chosen.add(found[0])
    return [gpu for gpu in gpus if gpu in chosen or not wanted]


class Live:
    def __init__(self, gpus: list[driver.Gpu], sampling: Sampling, budget: float, model: Model | None) -> None:
        self.title, self.ended = "live", False
        self.epoch_offset_ns: int | None = time.time_ns() - time.monotonic_ns()
        self.gpus = [Gpu(gpu.ordinal, f"GPU-{gpu.uuid}", driver.describe(gpu), model) for gpu in gpus]
        self.nvml = Nvml()
        self._turns = deque(Counters(ours, gpu.uuid, sampling) for ours, gpu in zip(self.gpus, gpus, strict=True))
        self._budget, self._chance = budget, random.Random()
        self._due, self._spent = 0.0, self._cpu_s()
        self._began: float | None = None

    def advance(self) -> float:
        for counters in self._turns:
            counters.attend()
        now = time.monotonic()
        if any(counters.bursting for counters in self._turns):
            return POLL_S
        if self._began is not None:
            before, self._spent = self._spent, self._cpu_s()
            self._due = now + rest_after(self._spent - before, now - self._began, self._budget, self._chance)
            self._began = None
        if not any(counters.ready for counters in self._turns):
            self._spent = self._cpu_s()
            return POLL_S
        if now < self._due:
            return min(self._due - now, POLL_S)
        self._turns.rotate(-1)
        while not self._turns[0].ready:
            self._turns.rotate(-1)
        self._turns[0].begin_burst()
        self._began = now
        return POLL_S

    def waitables(self) -> list[Waitable]:
        return [waitable for counters in self._turns for waitable in counters.waitables()]

    def vitals(self, gpu: Gpu) -> Vitals | None:
        return self.nvml.read(gpu.uuid or "")

    def close(self) -> None:
        for counters in self._turns:
            counters.close()
        self.nvml.close()

    def _cpu_s(self) -> float:
        """The model, the view and the exporters come out of the same budget as decoding."""
        return time.process_time() + sum(counters.cpu_s for counters in self._turns)
