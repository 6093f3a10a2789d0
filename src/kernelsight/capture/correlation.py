"""Ties work on the GPU to the call that asked for it."""

import re

import numpy as np

from kernelsight.capture.rows import Array, Rows, look_up

MAX_WAITING = 1 << 18
NOTABLE_LAUNCH_NS = 100_000

_LAUNCH = re.compile(r"Launch(?!HostFunc)")
_TRANSFER = re.compile(r"Mem(cpy|set)")


class Correlator:
    """Holds each call until its work shows up, which may be many slices later."""

    def __init__(self, names: list[str], process_of: Array) -> None:
        # Ranges share the table of names, and may number millions.
        api = [name if name.startswith(("cu", "hip")) else "" for name in names]
        self._launches = np.array([bool(name and _LAUNCH.search(name)) for name in api], bool)
        self._transfers = np.array([bool(name and _TRANSFER.search(name)) for name in api], bool)
        self._replays = np.array(["GraphLaunch" in name for name in api], bool)
        self._process_of = process_of
        self._waiting: list[Rows] = []

    def join(self, calls: Rows, tables: dict[str, Rows]) -> dict[str, Rows]:
        """Each table of work with the columns of its calls, and as "calls" those worth a row of their own."""
        launches = self._launches[calls.name]
        asking = calls[(launches | self._transfers[calls.name]) & (calls.correlation >= 0)]
        waiting = Rows.concat([*self._waiting, asking])
        # Correlation ids are unique only within a process, and wrap around in a long one: the latest call wins.
        keys = _key(self._process_of[waiting.thread], waiting.correlation)
        order = np.argsort(keys, kind="stable")
        keys = keys[order]
        unanswered = np.ones(len(waiting) + 1, bool)
        joined = {}
        for table, work in tables.items():
            wanted = _key(work.process, work.correlation)
            at = np.searchsorted(keys, wanted, side="right") - 1
            call = np.where(look_up(keys, at) == wanted, look_up(order, at), -1)
            unanswered[call] = False
            joined[table] = self._with_calls(work, waiting, call)
        self._waiting = [waiting[unanswered[:-1] | self._replays[waiting.name]][-MAX_WAITING:]]
        # An ordinary launch is already in the row of its kernel.
        return {**joined, "calls": calls[~launches | (calls.duration >= NOTABLE_LAUNCH_NS)]}

    def _with_calls(self, work: Rows, calls: Rows, call: Array) -> Rows:
        replayed = (work.graph != 0) | look_up(self._replays[calls.name], call, False)
        return work.having(
            call_start=np.where(call >= 0, look_up(calls.start, call), work.start),
            call_duration=look_up(calls.duration, call),
            thread=look_up(calls.thread, call),
            scope=look_up(calls.scope, call),
            # Whatever replays a graph is not what its kernels compute.
            operator=np.where(replayed, -1, look_up(calls.operator, call)),
            graph=np.where(replayed & (work.graph == 0), -1, work.graph),
        )


def _key(process: Array, correlation: Array) -> Array:
    key: Array = (process.astype(np.int64) << 40) | (correlation & ((1 << 40) - 1))
    return key
