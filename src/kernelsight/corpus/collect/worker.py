"""The process that runs jobs, one after another, with the collector or a deep probe injected."""

import ctypes
import gc
import os
import sys
import time
from collections.abc import Callable, Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any

from kernelsight.corpus.collect.child import CallError, Child
from kernelsight.corpus.collect.plan import Settings, load_family
from kernelsight.corpus.job import Job, Workshop

START_PATIENCE_S = 120
CACHED_BYTES = 3 << 30
_NO_FAULT = (0, 3, 201)
"""CUresults: success, and the two for a thread that has not used the GPU yet."""


class Workbench:
    """The worker's side."""

    def __init__(self) -> None:
        self._runs: list[Callable[[], None]] = []
        self._cuda = ctypes.CDLL("libcuda.so.1")

    def prepare(self, job: Job, workshop: Workshop, beside_the_last: bool = False) -> int:
        """The first run compiles, tunes and loads code. Returns how long it took."""
        print(f"== {job.name} at {time.strftime('%X')}", flush=True)
        if not beside_the_last:
            self._runs.clear()
            _release_memory()
        run = load_family(job.family).prepare(job, workshop)
        began = time.monotonic_ns()
        self._finish(run)
        self._runs.append(run)
        return time.monotonic_ns() - began

    def rehearse(self, job: Job, workshop: Workshop) -> None:
        """Leaves the process warm, and the GPU's memory to others."""
        try:
            self.prepare(job, workshop)
        finally:
            self._runs.clear()
            _release_memory()

    def run(self, held_until: int = 0) -> tuple[int, int]:
        """When the GPU could begin and when it had ended. All three are on CLOCK_MONOTONIC."""
        gc.disable()  # a collection would leave a long gap in the trace
        try:
            began = time.monotonic_ns()
            if began < held_until:
                microseconds = ctypes.c_void_p((held_until - began) // 1000)
                if self._cuda.cuLaunchHostFunc(None, ctypes.CDLL(None).usleep, microseconds) == 0:
                    began = held_until
            for run in self._runs:
                self._finish(run)
            return began, time.monotonic_ns()
        finally:
            gc.enable()

    def replay(self) -> None:
        """Runs the jobs once for each pass of the probe that is injected."""
        errors = list[BaseException]()

        def run() -> bool:
            try:
                self.run()
            except BaseException as error:
                errors.append(error)
            return not errors

        ctypes.CDLL(os.environ["CUDA_INJECTION64_PATH"]).ks_repeat(ctypes.CFUNCTYPE(ctypes.c_bool)(run))
        if errors:
            raise errors[0]

    def fault(self) -> int:
        """After a fault, every later call in the process fails."""
        status = int(self._cuda.cuCtxSynchronize())
        return 0 if status in _NO_FAULT else status

    def _finish(self, run: Callable[[], None]) -> None:
        run()
        if status := self.fault():
            raise RuntimeError(f"a kernel faulted, with CUDA error {status}")


def _release_memory() -> None:
    """Several workers may share the GPU."""
    torch = sys.modules.get("torch")
    if torch and torch.cuda.is_initialized() and torch.cuda.memory_reserved() > CACHED_BYTES:
        gc.collect()
        gc.freeze()  # No job is left, and walking PyTorch's own objects takes longer than a trace does.
        torch.cuda.empty_cache()


class Worker:
    """The caller's side. After a crash, a hang or a fault, `start` makes a new process."""

    def __init__(self, environment: Mapping[str, str], settings: Settings, log: Path) -> None:
        self._environment, self._patience_s, self._log = environment, settings.patience_s, log
        self._child: Child | None = None

    @property
    def alive(self) -> bool:
        return self._child is not None and self._child.alive

    def spawn(self) -> Child:
        if not (self._child and self._child.alive):
            self._child = Child(Workbench, self._environment, self._log)
        return self._child

    def start(self) -> int:
        """Returns the process's id, once it answers."""
        child = self.spawn()
        child.call("fault", patience_s=START_PATIENCE_S)
        return child.pid

    def call(self, method: str, *arguments: Any, longer_s: float = 0) -> Any:
        assert self._child
        try:
            return self._child.call(method, *arguments, patience_s=self._patience_s + longer_s)
        except CallError:
            with suppress(CallError):
                if self.alive and self._child.call("fault", patience_s=self._patience_s):
                    self.close()
            raise

    def kill(self) -> None:
        """Another thread may call this."""
        if self._child:
            self._child.kill()

    def close(self) -> None:
        if self._child:
            self._child.close()
