"""Conflicts between the programs of one launch.

A program's atomics cut it into stretches. An atomic hands on every stretch that its program has finished or heard of,
and one whose result is used hears of those handed on at its address. So locks, counters and flags order accesses.
"""

from collections.abc import Collection
from dataclasses import dataclass

import numpy as np

from kernelsight.debug.accesses.records import Records, Site
from kernelsight.debug.accesses.shadow import Shadow
from kernelsight.toolchain.interpreter.numbers import Value

Program = tuple[int, int, int]
_MOST_STRETCHES = 20_000
_MOST_LANES = 64
"""An atomic on more is taken for data, and not for a signal."""


@dataclass(frozen=True)
class Race:
    earlier: Site
    later: Site
    programs: tuple[Program, Program]
    element: int
    """Counted from the start of the storage."""


def _among(addresses: Collection[tuple[Shadow, int]], shadow: Shadow, index: Value) -> bool:
    return bool(addresses) and index.size > 0 and (shadow, int(index[0])) in addresses


class Races:
    def __init__(self, records: Records) -> None:
        self.records = records
        self.found: dict[tuple[object, object], Race] = {}
        self.programs: list[Program] = [(0, 0, 0)]
        """Whose each stretch is."""
        self.begin()

    def begin(self) -> None:
        self.first = len(self.programs)
        self.current: dict[Program, int] = {}
        self.heard: dict[Program, int] = {}
        self.handed_on: dict[tuple[Shadow, int], int] = {}
        self.listened_to: set[tuple[Shadow, int]] = set()
        self.lost = False

    def stretch(self, program: Program) -> int:
        if program not in self.current:
            self.current[program] = len(self.programs)
            self.programs.append(program)
        return self.current[program]

    def load(self, site: Site, shadow: Shadow, index: Value, program: Program) -> None:
        if site.node.op.attribute("isVolatile") == "true" or (
            site.node.polled and _among(self.handed_on, shadow, index)
        ):
            for element in index[:_MOST_LANES].tolist():
                self.heard[program] = self.heard.get(program, 0) | self.handed_on.get((shadow, element), 0)
            for writer in np.unique(shadow.writer[index]).tolist():
                if writer >= self.first:
                    theirs = self.heard.get(self.programs[writer], 0) | 1 << writer - self.first
                    self.heard[program] = self.heard.get(program, 0) | theirs
            return
        self._check(site, shadow.writer, shadow.writing_site, index, program)
        unread = index[shadow.reader[index] < self.first]
        shadow.reader[unread], shadow.loaded_by[unread] = self.stretch(program), site.number

    def store(self, site: Site, shadow: Shadow, index: Value, changed: Value, program: Program) -> None:
        """A store of what is there already conflicts only with a change."""
        if site.kind == "atomic" or self._is_signal(shadow, index):
            self._signal(site, shadow, index, program, hearing=site.node.used)
        if site.kind == "atomic" or not self._is_signal(shadow, index):
            self._check(site, shadow.writer, shadow.writing_site, index[changed], program)
            self._check(site, shadow.reader, shadow.loaded_by, index[changed], program)
        again = shadow.writer[index] >= self.first
        numbers = np.where(changed | (again & (shadow.writing_site[index] > 0)), site.number, -site.number)
        # Atomics do not conflict with each other, so the store before them is the one to remember.
        lanes = ~again if site.kind == "atomic" and not self._is_signal(shadow, index) else slice(None)
        shadow.writer[index[lanes]], shadow.writing_site[index[lanes]] = self.stretch(program), numbers[lanes]
        if index.size <= _MOST_LANES and _among(self.handed_on, shadow, index):
            del self.current[program]
            self.stretch(program)

    def repeated(self, site: Site, element: int, program: Program) -> None:
        self.found.setdefault((site.node, None), Race(site, site, (program, program), element))

    def _is_signal(self, shadow: Shadow, index: Value) -> bool:
        return _among(self.listened_to, shadow, index)

    def _signal(self, site: Site, shadow: Shadow, index: Value, program: Program, hearing: bool) -> None:
        if index.size > _MOST_LANES or (site.first.operation == "fadd" and not hearing):
            return
        if len(self.programs) - self.first > _MOST_STRETCHES:
            self.lost = True
            return
        keys = [(shadow, element) for element in index.tolist()]
        heard = self.heard.get(program, 0) | 1 << self.stretch(program) - self.first
        for key in keys if hearing else ():
            heard |= self.handed_on.get(key, 0)
            self.listened_to.add(key)
        for key in keys:
            self.handed_on[key] = self.handed_on.get(key, 0) | heard
        self.heard[program] = heard

    def _check(self, site: Site, stretches: Value, sites: Value, index: Value, program: Program) -> None:
        theirs = stretches[index]
        foreign = (theirs >= self.first) & (theirs != self.stretch(program))
        if not foreign.any():
            return
        index, theirs, heard = index[foreign], theirs[foreign], self.heard.get(program, 0)
        by = sites[index]
        for number in np.unique(by).tolist():
            earlier = self.records.sites.get(number if site.kind == "load" else abs(number))
            if not earlier or earlier.kind == site.kind == "atomic" or (earlier.node, site.node) in self.found:
                continue
            if self.lost:
                self.records.skip(f"Races in {site.run.launch.kernel}: it makes too many atomics to follow.")
                return
            for stretch in np.unique(theirs[by == number]).tolist():
                if self.programs[stretch] != program and not heard >> stretch - self.first & 1:
                    element = int(index[(theirs == stretch) & (by == number)][0])
                    self.found[earlier.node, site.node] = Race(
                        earlier, site, (self.programs[stretch], program), element
                    )
                    break
