"""Keeps the shadows up to date as kernels run."""

from typing import Any

import numpy as np

from kernelsight.debug.accesses import capacity
from kernelsight.debug.accesses.flow import Flow
from kernelsight.debug.accesses.marks import NONE, either, following, lanes_of, marked
from kernelsight.debug.accesses.races import Races
from kernelsight.debug.accesses.records import Records, Run, Site
from kernelsight.debug.accesses.replay import touches_memory
from kernelsight.debug.accesses.shadow import Shadow, View
from kernelsight.debug.accesses.source import caller
from kernelsight.toolchain.interpreter import Access, Launch, Observer
from kernelsight.toolchain.interpreter.accesses import State
from kernelsight.toolchain.interpreter.memory import Buffer
from kernelsight.toolchain.interpreter.numbers import Function, Value, whole
from kernelsight.toolchain.interpreter.ttir import Operation


class Recorder(Observer):
    def __init__(self, records: Records, made: set[int]) -> None:
        self.records, self.made = records, made
        self.races = Races(records)
        self.flows: dict[int, Flow] = {}
        self.kept: dict[Shadow, bytes] = {}
        """What was in each storage that is older than the run, when a kernel first wrote to it."""

    def launch(self, launch: Launch) -> None:
        self.launching = launch

    def prepare(self, functions: dict[str, Any], arguments: list[Any], state: State) -> None:
        if id(functions) not in self.flows:
            self.flows[id(functions)] = Flow(functions)
        self.run = Run(len(self.records.runs), self.launching, caller(), self.flows[id(functions)], arguments, state)
        self.records.runs.append(self.run)
        self.races.begin()
        state.wrappers.append(self._wrap)
        if state.options.programs is not None:
            self.records.skip("Races and unwritten elements: only some programs ran.")
        capacity.stop_if_wrapped(self.run)

    def finished(self, launch: Launch) -> None:
        self.run.finished = True

    def access(self, access: Access) -> None:
        """Comes in the middle of `_wrap`'s function, before the access is made or refused."""
        memory, size = self.run.state.memory, access.itemsize
        self.seen, self.parts = access, []
        parts, lost = memory.locate(access.pointers[access.mask], size)
        if lost.size and (buffer := memory.source(int(lost[0]))):
            site = self._site(buffer, access)
            site.stray = site.stray or access
        if not parts and (buffer := memory.source(int(access.pointers.flat[0]))):
            self._site(buffer, access)
        for buffer, lanes, offsets in parts:
            site = self._site(buffer, access)
            if (shadow := site.shadow) is None:
                continue
            index = offsets // shadow.unit
            if size != shadow.unit:
                self._recast(site, shadow, index, size)
                continue
            if access.kind != "load" and not shadow.made_in_run and shadow not in self.kept:
                self.kept[shadow] = buffer.view(np.dtype("u1")).tobytes()
            before = None if access.kind == "load" else _bits(site)[index]
            self.parts.append((site, shadow, lanes, index, before))

    def _recast(self, site: Site, shadow: Shadow, index: Value, size: int) -> None:
        self.records.skip(f"Races on {site.name} in {self.run.launch.kernel}: it is accessed as another type.")
        index = (index[:, None] + np.arange(max(size // shadow.unit, 1))).ravel()
        if site.kind == "load":
            shadow.loaded_by[index] = site.number
        else:
            shadow.stored_by[index], shadow.cause[index] = site.number, 0

    def _site(self, buffer: Buffer, access: Access) -> Site:
        key = id(self.node), buffer.tag
        if key not in self.run.sites:
            shadow, view = self.records.shadows.follow(buffer.tensor), View.of(buffer.tensor)
            site = Site(len(self.records.sites) + 1, self.run, self.node, buffer, view, shadow, access)
            self.run.sites[key] = self.records.sites[site.number] = site
            if shadow is None and buffer.end > buffer.start:
                self.records.skip(f"Races, padding and unwritten elements of {site.name}: it is too large to follow.")
            elif shadow:
                shadow.made_in_run = buffer.storage.data_ptr() in self.made
                shadow.is_input = any(self.records.shadows.find(given) is shadow for given in self.records.inputs)
                site.inside = self._inside(site, shadow)
        return self.run.sites[key]

    def _inside(self, site: Site, shadow: Shadow) -> Value:
        if site.buffer.tensor.element_size() != shadow.unit or (
            site.view.contiguous and site.view.span == shadow.length
        ):
            return None
        inside = np.zeros(shadow.length, bool)
        site.view.over(inside)[...] = True
        return None if inside.all() else inside

    def _wrap(self, op: Operation, function: Function) -> Function:
        node = self.run.flow[op]
        if not touches_memory(op):
            return following(node, function, self.records)
        stored = -1 if op.name.startswith("tt.descriptor") else 1

        def run(*values: Value) -> Value:
            self.node, operands = node, [lanes_of(value) for value in values]
            result = function(*[operand.value for operand in operands])
            if self.seen.kind == "load":
                return self._loaded(result, operands[0].cause)
            cause = operands[stored].cause
            if cause is not NONE:
                cause = whole(cause, op.operand_types[stored].shape).reshape(self.seen.mask.shape)
            self._stored(either(cause, operands[0].cause))
            return result

        return run

    def _loaded(self, result: Value, pointer_cause: Value) -> Value:
        access, records = self.seen, self.records
        cause = padding = NONE
        for site, shadow, lanes, index, _ in self.parts:
            found = self._read(site, shadow, index)
            found = either(found, self._misplaced(site, lanes, index))
            self.races.load(site, shadow, index, access.program)
            if found.any():
                active, block = np.zeros(int(access.mask.sum()), np.uint16), np.zeros(access.mask.shape, np.uint16)
                active[lanes] = found
                block[access.mask] = active
                cause = either(cause, block)
        if pointer_cause is not NONE:
            cause = either(cause, pointer_cause * access.mask)
        if not access.mask.all() and (buffer := self.run.state.memory.source(int(access.pointers.flat[0]))):
            site = self._site(buffer, access)
            padding = ~access.mask * records.suspect("padding", site)
            if access.other is None:
                cause = either(cause, ~access.mask * records.suspect("undefined", site))
        shape = np.shape(result)
        return marked(result, *(marks if marks is NONE else marks.reshape(shape) for marks in (padding, cause)))

    def _read(self, site: Site, shadow: Shadow, index: Value) -> Value:
        """What is wrong with the values at `index`."""
        records, cause = self.records, shadow.cause[index]
        if shadow.fresh and (unwritten := cause == shadow.fresh).any():
            cause[unwritten] = records.suspect("unwritten", site, earlier=shadow.fresh)
        if not shadow.made_in_run and not shadow.is_input:
            cause = either(cause, (shadow.stored_by[index] == 0) * records.suspect("kept", site))
        rehearsal = records.runs[self.run.number - 1]
        if rehearsal.launch.rehearsal and rehearsal is not self.run and rehearsal.flow is self.run.flow:
            numbers = [theirs.number for theirs in rehearsal.sites.values() if theirs.kind != "load"]
            if (stale := np.isin(shadow.stored_by[index], numbers)).any():
                cause = either(cause, stale * records.suspect("rehearsed", site))
        return cause

    def _misplaced(self, site: Site, lanes: Value, index: Value) -> Value:
        """Blames lanes that are in the storage but outside the tensor, or past the end of their row."""
        cause = NONE
        if site.inside is not None and (outside := ~site.inside[index]).any():
            cause = outside * self.records.suspect("outside", site)
        if not site.flat and (spilled := _spilled(site, self.seen)) is not None:
            site.spills = True
            cause = either(spilled[self.seen.mask][lanes] * self.records.suspect("spilled", site), cause)
        return cause

    def _stored(self, given: Value) -> None:
        access = self.seen
        for site, shadow, lanes, index, before in self.parts:
            cause = (
                np.zeros(index.shape, np.uint16)
                if given is NONE
                else whole(given, access.mask.shape)[access.mask][lanes]
            )
            cause = either(cause, self._misplaced(site, lanes, index))
            changed = _bits(site)[index] != before
            if shadow.fresh:
                changed |= shadow.stored_by[index] == 0
            if access.kind == "atomic" and access.operation != "exch":
                cause = either(cause, self._read(site, shadow, index))
                shadow.cause[index] = 0
                spoiled = cause > 0
                np.maximum.at(shadow.cause, index[spoiled], cause[spoiled])
            else:
                shadow.cause[index] = cause
            self.races.store(site, shadow, index, changed, access.program)
            shadow.stored_by[index] = site.number
            if access.kind == "store":
                self._check_lanes(site, lanes, index)

    def _check_lanes(self, site: Site, lanes: Value, index: Value) -> None:
        access = self.seen
        if access.values is None or (index[1:] > index[:-1]).all():
            return
        order = np.argsort(index, kind="stable")
        values, index = access.values[access.mask][lanes][order], index[order]
        clash = (index[1:] == index[:-1]) & (values[1:] != values[:-1]) & (values[1:] == values[1:])
        if clash.any():
            self.races.repeated(site, int(index[1:][clash][0]), access.program)


def _bits(site: Site) -> Value:
    return site.buffer.view(np.dtype(f"u{site.first.itemsize}"))


def _spilled(site: Site, access: Access) -> Value:
    """The lanes past the end of a row, where a tile that is aligned to that row runs into the next."""
    axes, length = site.view.axes, access.mask.shape[-1]
    if len(axes) < 2 or axes[-1][1] != 1 or axes[-2][1] != axes[-1][0] or length < 2 or axes[-1][0] % length == 0:
        site.flat = True
        return None
    width, pointers = axes[-1][0], access.pointers
    if (pointers[..., 1] - pointers[..., 0] != access.itemsize).any():
        site.flat = True
        return None
    starts = (pointers[..., :1] - site.buffer.first) // access.itemsize
    spilled = access.mask & (starts % width + np.arange(length) >= width)
    if not spilled.any():
        return None
    crossing = spilled.any(-1)
    site.flat = bool((starts[crossing] % width % length).any() or (access.mask.sum(-1)[crossing] % width == 0).all())
    return None if site.flat else spilled
