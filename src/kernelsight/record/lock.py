"""A GPU has room for one sampler. Whoever holds this lock is it, and a holder that listens gives way when asked."""

import os
import socket
import struct
from contextlib import suppress
from uuid import UUID

HANDOVER_PATIENCE_S = 10
_CREDENTIALS = struct.Struct("iII")


def take(gpu: UUID) -> socket.socket | None:
    """A name in the abstract namespace is a lock that needs no file, and that the kernel frees with its holder."""
    lock = socket.socket(socket.AF_UNIX)
    try:
        lock.bind(_name(gpu))
    except OSError:
        lock.close()
        return None
    return lock


def claim(gpu: UUID) -> socket.socket | None:
    """Also asks a holder to let go, and waits for that if it listens. Only `watch` does."""
    if held := take(gpu):
        return held
    with socket.socket(socket.AF_UNIX) as request, suppress(OSError):
        request.settimeout(HANDOVER_PATIENCE_S)
        request.connect(_name(gpu))
        request.recv(1)
    return take(gpu)


def asker(request: socket.socket) -> int | None:
    """Its pid, or 0 if it is in another container. None if it may not ask: it is neither this user nor root."""
    pid, user, _ = _CREDENTIALS.unpack(request.getsockopt(socket.SOL_SOCKET, socket.SO_PEERCRED, _CREDENTIALS.size))
    return int(pid) if user in (0, os.geteuid()) else None


def _name(gpu: UUID) -> str:
    return f"\0kernelsight-sampler-{gpu}"
