"""An object in a process of its own, which may crash or hang without harm to its caller."""

import ctypes
import importlib
import os
import signal
import socket
import subprocess
import sys
import traceback
from collections.abc import Callable, Mapping
from contextlib import suppress
from multiprocessing.connection import Connection
from pathlib import Path
from typing import Any

from kernelsight.core.errors import KernelSightError

EXIT_PATIENCE_S = 20
_SET_PARENT_DEATH_SIGNAL = 1


class CallError(Exception):
    """A call raised, or its process crashed or hung. The child's `alive` tells which."""

    def __init__(self, reason: str, error: KernelSightError | None = None) -> None:
        super().__init__(reason)
        self.error = error


class Child:
    def __init__(self, kind: type, environment: Mapping[str, str], log: Path | None = None) -> None:
        """Makes `kind()` there. Its output goes to the end of `log`, or else to standard error."""
        paths = [*environment.get("PYTHONPATH", "").split(os.pathsep), *sys.path]
        environment = {**environment, "PYTHONPATH": os.pathsep.join(dict.fromkeys(filter(None, paths)))}
        ours, theirs = socket.socketpair()
        with theirs, log.open("ab") if log else open(2, "wb", closefd=False) as output:
            self._process = subprocess.Popen(
                [sys.executable, "-P", "-m", __name__, kind.__module__, kind.__name__, str(theirs.fileno())],
                env=environment,
                stdin=subprocess.DEVNULL,
                stdout=output,
                stderr=output,
                pass_fds=[theirs.fileno()],
                start_new_session=True,
            )
        self._connection = Connection(ours.detach())
        self.pid = self._process.pid
        self.alive = True

    def call(
        self, method: str, *arguments: Any, patience_s: float | None, listener: Callable[..., None] | None = None
    ) -> Any:
        """With a `listener`, the method gets one more argument: a function whose calls reach it."""
        try:
            self._connection.send((method, arguments, listener is not None))
            while self._connection.poll(patience_s):
                kind, value = self._connection.recv()
                if kind == "raised":
                    raise CallError(*value)
                if kind == "returned":
                    return value
                assert listener
                listener(*value)
        except (EOFError, OSError):
            status = self.close()
            how = signal.strsignal(-status) if status < 0 else f"exit code {status}"
            raise CallError(f"Its process ended: {how}.") from None
        except (KeyboardInterrupt, SystemExit):
            self.kill()
            self.close()
            raise
        self.kill()
        self.close()
        raise CallError(f"It did not finish in {patience_s:g} s, and was stopped.")

    def interrupt(self) -> None:
        """Has it tidy up and exit. Another thread may call this."""
        self._process.terminate()

    def kill(self) -> None:
        """With whatever it started, such as compilers."""
        if self.alive:
            with suppress(ProcessLookupError):
                os.killpg(self.pid, signal.SIGKILL)

    def close(self) -> int:
        """Lets it exit in order, and returns its status."""
        if self.alive:
            with suppress(OSError):
                self._connection.send(None)
            self._connection.close()
            try:
                with suppress(subprocess.TimeoutExpired):
                    self._process.wait(EXIT_PATIENCE_S)
            finally:
                self.kill()
                self.alive = False
        return self._process.wait()


def _serve(module: str, name: str, descriptor: str) -> None:
    # A hung job must not keep the GPU after its caller was killed.
    ctypes.CDLL(None).prctl(_SET_PARENT_DEATH_SIGNAL, ctypes.c_ulong(signal.SIGKILL))
    signal.signal(signal.SIGTERM, lambda number, _: sys.exit(128 + number))
    os.set_inheritable(int(descriptor), False)
    connection, served = Connection(int(descriptor)), getattr(importlib.import_module(module), name)()
    with suppress(EOFError, ConnectionError):
        for method, arguments, listening in iter(connection.recv, None):
            tell = [lambda *news: connection.send(("told", news))] if listening else []
            try:
                connection.send(("returned", getattr(served, method)(*arguments, *tell)))
            except KernelSightError as error:
                plain = next(kind for kind in type(error).__mro__ if kind.__module__ == KernelSightError.__module__)
                connection.send(("raised", (str(error), plain(str(error)))))
            except Exception as error:
                traceback.print_exc()
                first_line = str(error).strip().partition("\n")[0]
                connection.send(("raised", (f"{type(error).__name__}: {first_line}", None)))


if __name__ == "__main__":
    _serve(*sys.argv[1:])
