"""One GPU's counters, as the watcher sees them: held through a worker, denied, or lent to a recording."""

import math
import os
import socket
import time
from pathlib import Path
from uuid import UUID

from kernelsight.core.process.protocol import WorkerFailure
from kernelsight.core.process.spawned import SpawnedWorker
from kernelsight.record import lock
from kernelsight.record.denial import Denial
from kernelsight.record.options import Sampling
from kernelsight.record.samplers import sampler_environment
from kernelsight.watch.burst_sampler import Burst, BurstSampler
from kernelsight.watch.gpu import Gpu, Waitable

ANSWER_LIMIT_S = 60
STOP_LIMIT_S = 5
HANDOVER_S = 3
"""For the asker to take the lock, before this tries to again."""
RETRY_S = {"shared": 1, "busy": 30, "dcgm": 30, "failed": 60}
"""By cause. Any other lasts until someone changes the machine."""


class GpuCounters:
    def __init__(self, gpu: Gpu, uuid: UUID, sampling: Sampling) -> None:
        self._gpu, self._uuid, self._sampling = gpu, uuid, sampling
        self._lock: socket.socket | None = None
        self._worker: SpawnedWorker | None = None
        self._retry_at, self._answer_by = 0.0, math.inf
        self._lent_to: int | None = None
        self._deep_run: int | None = None
        self.ready = self.bursting = False
        self.off_until = 0.0
        self.cpu_s = 0.0
        """What its bursts have cost."""

    def waitables(self) -> list[Waitable]:
        return [self._lock, self._worker] if self._lock and self._worker else []

    def begin_burst(self) -> None:
        self.bursting, self._answer_by = True, time.monotonic() + ANSWER_LIMIT_S
        self._ask("burst")

    def switch_off(self, until: float) -> None:
        """The next burst switches them on again."""
        self.off_until = until
        self._ask("switch_off")

    def _ask(self, method: str, *arguments: object) -> None:
        assert self._worker
        try:
            self._worker.post("attempt", method, *arguments)
        except WorkerFailure as failure:
            self._deny(_died(failure))

    def attend(self) -> None:
        if not self._worker:
            if time.monotonic() >= self._retry_at and not (self._deep_run and _is_deep_run(self._deep_run)):
                self._acquire()
        elif self._is_lent():
            return
        elif self._worker.poll():
            self._receive(self._worker)
        elif time.monotonic() > self._answer_by:
            self._deny(_failure(f"The sampler did not answer for {ANSWER_LIMIT_S} s."))

    def close(self) -> None:
        if self._worker:
            self._worker.close()
        if self._lock:
            self._lock.close()
        self._worker = self._lock = None
        self.ready = self.bursting = False

    def _acquire(self) -> None:
        self._lock = lock.take(self._uuid)
        if not self._lock:
            self._deny(_held_by(self._lent_to))
            return
        self._lock.listen()
        self._lock.setblocking(False)
        self._lent_to = self._deep_run = None
        log = Path(os.devnull)  # its output would be written over the view
        self._worker = SpawnedWorker(BurstSampler, sampler_environment(), log=log, exit_limit_s=STOP_LIMIT_S)
        self._answer_by = time.monotonic() + ANSWER_LIMIT_S
        self._ask("open", self._uuid, self._sampling)

    def _is_lent(self) -> bool:
        """Answers one request. Its end tells the asker to try the lock."""
        assert self._lock
        try:
            request = self._lock.accept()[0]
        except BlockingIOError:
            return False
        with request:
            if (sampler := lock.asker(request)) is not None:
                self._lend(sampler)
        return sampler is not None

    def _lend(self, sampler: int) -> None:
        self._lent_to = _parent(sampler)
        # Its later passes need the counters too, and take no lock.
        self._deep_run = self._lent_to
        self._deny(_held_by(self._lent_to))
        self._retry_at = time.monotonic() + HANDOVER_S

    def _receive(self, worker: SpawnedWorker) -> None:
        try:
            answer = worker.receive()
        except WorkerFailure as failure:
            answer = _died(failure)
        if answer is None:  # to `switch_off`, after which a burst may have been asked for already
            return
        self.bursting, self._answer_by = False, math.inf
        if isinstance(answer, Denial):
            self._deny(answer)
        elif isinstance(answer, Burst):
            self.cpu_s += answer.cpu_s
            self._gpu.add(answer.samples)
        else:
            self._gpu.metrics, self._gpu.denial, self.ready = answer, None, True

    def _deny(self, denial: Denial) -> None:
        self.close()
        self._gpu.denial = denial
        self._retry_at = time.monotonic() + RETRY_S.get(denial.cause, math.inf)


def _failure(reason: str) -> Denial:
    return Denial("failed", reason, "It is tried again each minute. `kernelsight doctor` may say why.")


def _died(failure: WorkerFailure) -> Denial:
    return _failure(f"The sampler ended unexpectedly. {failure.reason}")


def _held_by(pid: int | None) -> Denial:
    who = f"KernelSight process {pid}" if pid else "Another KernelSight process"
    return Denial("shared", f"{who} has this GPU's counters.", "Sampling starts when it lets go of them.")


def _parent(pid: int) -> int | None:
    try:
        return int(Path(f"/proc/{pid}/stat").read_bytes().rpartition(b")")[2].split()[1])
    except OSError:
        return None


def _is_deep_run(pid: int) -> bool:
    try:
        return b"--deep" in Path(f"/proc/{pid}/cmdline").read_bytes().split(b"\0")
    except OSError:
        return False
