"""The recorder stands between a user and their program, and must not change what signals do to it."""

import math
import signal
import subprocess
import threading
import time
from collections import deque
from contextlib import suppress
from types import FrameType
from typing import Any, Self

ENDING = ("SIGINT", "SIGTERM", "SIGHUP", "SIGQUIT")
PASSED_ON = (*ENDING, "SIGUSR1", "SIGUSR2")
GRACE_S = 2


class Relay:
    """Catches signals, and passes on to the program those that it was not sent as well."""

    def __init__(self, toggle: bool) -> None:
        """With `toggle`, SIGUSR1 is the recorder's own."""
        self.toggles = 0
        self.interrupted_by: str | None = None
        self._toggle = toggle
        self._abort_after = math.inf
        self._caught: deque[signal.Signals] = deque()
        self._before: dict[signal.Signals, Any] = {}

    def __enter__(self) -> Self:
        if threading.current_thread() is threading.main_thread():
            for number in (signal.Signals[name] for name in PASSED_ON):
                # What `nohup` ignores, the program must inherit ignored.
                if signal.getsignal(number) != signal.SIG_IGN:
                    self._before[number] = signal.signal(number, self._catch)
        self._witness = _witness()
        return self

    def __exit__(self, *_: object) -> None:
        for number, handler in self._before.items():
            signal.signal(number, handler)
        self._witness.kill()
        self._witness.communicate()

    def deliver(self, program: subprocess.Popen[bytes]) -> None:
        while self._caught:
            number = self._caught.popleft()
            with suppress(subprocess.TimeoutExpired):
                self._witness.wait(0.05)
            if self._witness.returncode != -number:
                program.send_signal(number)
            if self._witness.returncode is not None:
                self._witness.communicate()
                self._witness = _witness()

    def program_ended(self) -> None:
        """From shortly after now, Ctrl-C stops the recorder. A launcher that ends its ranks sends several at once."""
        self._abort_after = time.monotonic() + GRACE_S

    def _catch(self, number: int, _: FrameType | None) -> None:
        caught = signal.Signals(number)
        if caught.name == "SIGINT" and time.monotonic() > self._abort_after:
            raise KeyboardInterrupt
        if self._toggle and caught.name == "SIGUSR1":
            self.toggles += 1
            return
        if caught.name in ENDING:
            self.interrupted_by = caught.name
        self._caught.append(caught)


def _witness() -> subprocess.Popen[bytes]:
    """A process that dies of any signal sent to the whole group, as Ctrl-C is. Then the program has it already."""
    return subprocess.Popen(["/bin/sh", "-c", "ulimit -c 0; read _"], stdin=subprocess.PIPE, stdout=subprocess.DEVNULL)
