"""The process that runs jobs, one after another, with the collector or a deep probe injected."""

import ctypes
import gc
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
LEFT_OVER_BYTES = 128 << 20
_NO_FAULT = (0, 3, 201)
"""CUresults: success, and the two for a thread that has not used the GPU yet."""


class Workbench:
    """The worker's side."""

    def __init__(self) -> None:
        self._run: Callable[[], None] | None = None
        self._cuda = ctypes.CDLL("libcuda.so.1")

    def prepare(self, job: Job, workshop: Workshop) -> None:
        """The first run compiles, tunes and loads code."""
        print(f"== {job.name}", flush=True)
        self._run = None
        _release_memory()
        self._run = load_family(job.family).prepare(job, workshop)
        self.run()

    def run(self) -> tuple[int, int]:
        """When it began and ended, on CLOCK_MONOTONIC."""
        assert self._run
        gc.disable()  # a collection would leave a long gap in the trace
        try:
            began = time.monotonic_ns()
            self._run()
            if status := self.fault():
                raise RuntimeError(f"a kernel faulted, with CUDA error {status}")
            return began, time.monotonic_ns()
        finally:
            gc.enable()

    def shrink(self) -> None:
        _release_memory()

    def fault(self) -> int:
        """After a fault, every later call in the process fails."""
        status = int(self._cuda.cuCtxSynchronize())
        return 0 if status in _NO_FAULT else status


def _release_memory() -> None:
    """Replay saves and restores all that is allocated, PyTorch's cache included."""
    torch = sys.modules.get("torch")
    if torch and torch.cuda.is_initialized():
        if torch.cuda.memory_allocated() > LEFT_OVER_BYTES:
            gc.collect()
        torch.cuda.empty_cache()


class Worker:
    """The caller's side. After a crash, a hang or a fault, `start` makes a new process."""

    def __init__(self, environment: Mapping[str, str], settings: Settings, log: Path) -> None:
        self._environment, self._patience_s, self._log = environment, settings.patience_s, log
        self._child: Child | None = None

    @property
    def alive(self) -> bool:
        return self._child is not None and self._child.alive

    def start(self) -> int:
        """Returns the process's id."""
        if not (self._child and self._child.alive):
            self._child = Child(Workbench, self._environment, self._log)
            self._child.call("fault", patience_s=START_PATIENCE_S)
        return self._child.pid

    def call(self, method: str, *arguments: Any, longer_s: float = 0) -> Any:
        assert self._child
        try:
            return self._child.call(method, *arguments, patience_s=self._patience_s + longer_s)
        except CallError:
            with suppress(CallError):
                if self.alive and self._child.call("fault", patience_s=self._patience_s):
                    self.close()
            raise

    def close(self) -> None:
        if self._child:
            self._child.close()
