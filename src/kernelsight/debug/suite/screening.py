"""Tells quickly that a launch is clean. One that may not be is undone, and then recorded program by program."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from kernelsight.debug.accesses.records import LaunchTrace
from kernelsight.debug.accesses.shadow import Shadow, View
from kernelsight.debug.suite.shadows import MOST_ELEMENTS, TaintedShadows
from kernelsight.toolchain.interpreter import batches
from kernelsight.toolchain.interpreter.batches import Unbatchable
from kernelsight.toolchain.interpreter.events import AccessKind
from kernelsight.toolchain.interpreter.memory import Buffer
from kernelsight.toolchain.interpreter.numbers import Value

_SEVERAL, _ATOMICS = -1, -2


@dataclass
class _Written:
    """A storage that the launch may write. Programs are counted from 1 here, so that 0 is none."""

    itemsize: int
    writer: Value
    reader: Value | None
    """Only if it may be read too."""
    shadow: Shadow | None


def is_clean(trace: LaunchTrace, shadows: TaintedShadows, written: set[int], read: set[int]) -> bool:
    """Runs the launch, if so. `written` and `read` hold the addresses of the storages that it may write and read."""
    screen = _Screen(shadows, written, read)
    if not batches.run(trace.flow.functions, trace.arguments, trace.state, screen):
        return False
    for one in screen.written.values():
        if one.shadow:
            shadows.forget(one.shadow)
    return True


class _Screen:
    def __init__(self, shadows: TaintedShadows, written: set[int], read: set[int]) -> None:
        self.shadows, self.may_write, self.may_read = shadows, written, read
        self.written: dict[int, _Written] = {}
        self._facts: dict[tuple[int, int], tuple[Value | None, Shadow | None, _Written | None]] = {}

    def finished(self) -> None:
        """What it leaves unwritten may have to be explained later, and that takes the full record."""
        if any(one.shadow and np.any(one.shadow.taint, where=one.writer == 0) for one in self.written.values()):
            raise Unbatchable

    def access(
        self, buffer: Buffer, view: Value, index: Value, programs: Callable[[], Value], kind: AccessKind
    ) -> None:
        key = buffer.tag, view.itemsize
        if key not in self._facts:
            self._facts[key] = self._look_up(buffer, view)
        inside, shadow, written = self._facts[key]
        if inside is not None and not inside.take(index).all():
            raise Unbatchable
        if written is None:
            if kind != "load" or (shadow and shadow.taint.take(index).any()):
                raise Unbatchable
            return
        if kind == "atomic":
            _update(written, index)
            return
        rows = programs()
        mine = rows + 1 if np.ndim(rows) else _SEVERAL
        writers = written.writer.take(index)
        _require_only(mine, writers)
        if kind == "store":
            if written.reader is not None:
                _require_only(mine, written.reader.take(index))
            written.writer[index] = mine
            if not (index[1:] > index[:-1]).all():
                _require_only(mine, written.writer.take(index))
            return
        if written.reader is None or (shadow and np.any(shadow.taint.take(index), where=writers == 0)):
            raise Unbatchable
        readers = written.reader.take(index)
        written.reader[index] = mine
        shared = ((readers != 0) & (readers != mine)) | (written.reader.take(index) != mine)
        written.reader[index[shared]] = _SEVERAL

    def _look_up(self, buffer: Buffer, view: Value) -> tuple[Value | None, Shadow | None, _Written | None]:
        """Which elements are the tensor's unless all are, its taints, and the record of who wrote it."""
        address, where = buffer.storage.data_ptr(), View.of(buffer.tensor)
        shadow, inside = self.shadows.holding(buffer.tensor), None
        is_whole = where.is_dense and where.span * buffer.tensor.element_size() == buffer.end - buffer.start
        if is_whole and not shadow and address not in self.may_write:
            return None, None, None
        is_recast = view.itemsize != buffer.tensor.element_size() or (shadow and not shadow.fits(buffer.tensor))
        if is_recast or view.size > MOST_ELEMENTS:
            raise Unbatchable
        if not is_whole:
            inside = np.zeros(view.size, bool)
            where.over(inside)[...] = True
        if address in self.may_write and address not in self.written:
            reader = np.zeros(view.size, np.int32) if address in self.may_read else None
            self.written[address] = _Written(view.itemsize, np.zeros(view.size, np.int32), reader, shadow)
        written = self.written.get(address)
        if written and written.itemsize != view.itemsize:
            raise Unbatchable
        return inside, shadow, written


def _update(written: _Written, index: Value) -> None:
    """Any programs may update an element atomically, if it holds a value, and nothing else touches it."""
    _require_only(_ATOMICS, written.writer.take(index))
    if written.reader is None or written.reader.take(index).any():
        raise Unbatchable
    if written.shadow and written.shadow.taint.take(index).any():
        raise Unbatchable
    written.writer[index] = _ATOMICS


def _require_only(mine: Value, programs: Value) -> None:
    if programs.any() and ((programs != 0) & (programs != mine)).any():
        raise Unbatchable
