"""Keeps the shadows up to date as kernels run."""

from typing import Any

import numpy as np

from kernelsight.debug.accesses import capacity
from kernelsight.debug.accesses.dataflow import DataFlow, Node
from kernelsight.debug.accesses.races import Races
from kernelsight.debug.accesses.records import AccessSite, LaunchTrace, Records
from kernelsight.debug.accesses.replay import touches_memory
from kernelsight.debug.accesses.shadow import Shadow, View
from kernelsight.debug.accesses.taint import NONE, TaintedBlock, either, lanes_of, propagating, with_taint
from kernelsight.debug.source_lines import launcher_later
from kernelsight.toolchain.interpreter import Access, Launch, Observer
from kernelsight.toolchain.interpreter.accesses import State
from kernelsight.toolchain.interpreter.memory import Buffer
from kernelsight.toolchain.interpreter.numbers import Function, Value, whole
from kernelsight.toolchain.triton.mlir import Operation


class Recorder(Observer):
    follows_padding = True

    def __init__(self, records: Records, made: set[int]) -> None:
        self.records, self.made = records, made
        self.races = Races(records)
        self.flows: dict[int, DataFlow] = {}
        self.kept: dict[Shadow, bytes] = {}
        """What was in each storage that is older than the run, when a kernel first wrote to it."""

    def launch(self, launch: Launch) -> None:
        self.launching = launch

    def prepare(self, functions: dict[str, Any], arguments: list[Any], state: State) -> None:
        if id(functions) not in self.flows:
            self.flows[id(functions)] = DataFlow(functions)
        number, flow = next(self.records.launch_numbers), self.flows[id(functions)]
        self.trace = LaunchTrace(number, self.launching, launcher_later(), flow, arguments, state)
        for last in self.records.traces[-1:]:
            if last.launch.rehearsal and last.flow is flow and last.number == number - 1:
                self.trace.rehearsed_by = last
        self.records.traces.append(self.trace)
        self.races.begin()
        state.wrappers.append(self._wrap)
        if state.options.programs is not None:
            self.records.skip("Races and unwritten elements: only some programs ran.")
        capacity.stop_if_wrapped(self.trace)

    def finished(self, launch: Launch) -> None:
        self.trace.finished = True

    def access(self, access: Access) -> None:
        """Comes in the middle of `_wrap`'s function, before the access is made or refused."""
        memory, size = self.trace.state.memory, access.itemsize
        self.seen, self.parts = access, []
        parts, lost = access.located
        if lost.size:
            self.note_stray(self.node, access)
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
            if access.kind != "load":
                self._keep(shadow, buffer)
            before = None if access.kind == "load" else _bits(site)[index]
            self.parts.append((site, shadow, lanes, index, before))

    def note_stray(self, node: Node, access: Access) -> None:
        self.node = node
        if buffer := self.trace.state.memory.source(int(access.located[1][0])):
            site = self._site(buffer, access)
            site.stray = site.stray or access
        elif not self.trace.state.options.check_bounds:
            reason = f"this {access.kind} is at an address that no tensor holds, in program {access.program}"
            self.without_tensor(reason, access)

    def without_tensor(self, reason: str, access: Access) -> None:
        """For an access, such as through a null pointer, that has no site and that the interpreter lets pass."""

    def _keep(self, shadow: Shadow, buffer: Buffer) -> None:
        if not shadow.made_in_run and shadow not in self.kept:
            self.kept[shadow] = buffer.view(np.dtype("u1")).tobytes()

    def _recast(self, site: AccessSite, shadow: Shadow, index: Value, size: int) -> None:
        self.records.skip(f"Races on {site.name} in {self.trace.launch.kernel}: it is accessed as another type.")
        index = (index[:, None] + np.arange(max(size // shadow.unit, 1))).ravel()
        if site.kind == "load":
            shadow.loaded_by[index] = site.number
        else:
            shadow.stored_by[index], shadow.taint[index] = site.number, 0

    def _site(self, buffer: Buffer, access: Access) -> AccessSite:
        key = id(self.node), buffer.tag
        if key not in self.trace.sites:
            shadow, view = self.records.shadows.follow(buffer.tensor), View.of(buffer.tensor)
            site = AccessSite(next(self.records.site_numbers), self.trace, self.node, buffer, view, shadow, access)
            self.trace.sites[key] = self.records.sites[site.number] = site
            if shadow is None and buffer.end > buffer.start:
                self.records.skip(f"Races, padding and unwritten elements of {site.name}: it is too large to follow.")
            elif shadow:
                shadow.made_in_run = buffer.storage.data_ptr() in self.made
                shadow.is_input = any(self.records.shadows.find(given) is shadow for given in self.records.inputs)
                site.inside = self._inside(site, shadow)
        return self.trace.sites[key]

    def _inside(self, site: AccessSite, shadow: Shadow) -> Value:
        fills_storage = site.view.contiguous and site.view.span == shadow.length
        if fills_storage or site.buffer.tensor.element_size() != shadow.unit:
            return None
        inside = np.zeros(shadow.length, bool)
        site.view.over(inside)[...] = True
        return None if inside.all() else inside

    def _wrap(self, op: Operation, function: Function) -> Function:
        node = self.trace.flow[op]
        if not touches_memory(op):
            return propagating(node, function, self.records)
        stored = -1 if op.name.startswith("tt.descriptor") else 1

        def run(*values: Value) -> Value:
            self.node, operands = node, [lanes_of(value) for value in values]
            result = function(*[operand.value for operand in operands])
            if self.seen.kind == "load":
                return self._loaded(result, operands[0].taint)
            taint = operands[stored].taint
            if taint is not NONE:
                taint = whole(taint, op.operand_types[stored].shape).reshape(self.seen.mask.shape)
            self._stored(either(taint, operands[0].taint))
            return result

        return run

    def _passing_taint(self, node: Node, load: Function) -> Function:
        """For a load that is not recorded, whose only taint can be that of its address."""

        def run(*values: Value) -> Value:
            if TaintedBlock not in map(type, values):
                return load(*values)
            operands = [lanes_of(value) for value in values]
            taint = operands[0].taint
            if taint is not NONE and node.mask:
                taint = taint * operands[1].value
            return with_taint(load(*[operand.value for operand in operands]), NONE, taint)

        return run

    def _loaded(self, result: Value, pointer_taint: Value) -> Value:
        access, records = self.seen, self.records
        taint = padding = NONE
        for site, shadow, lanes, index, _ in self.parts:
            found = self._read(site, shadow, index)
            found = either(found, self._misplaced(site, lanes, index))
            self.races.load(site, shadow, index, access.program)
            if found.any():
                active, block = np.zeros(int(access.mask.sum()), np.uint16), np.zeros(access.mask.shape, np.uint16)
                active[lanes] = found
                block[access.mask] = active
                taint = either(taint, block)
        if pointer_taint is not NONE:
            taint = either(taint, pointer_taint * access.mask)
        is_padded = self.follows_padding and not access.mask.all()
        if is_padded and (buffer := self.trace.state.memory.source(int(access.pointers.flat[0]))):
            site = self._site(buffer, access)
            padding = ~access.mask * records.taint_source("padding", site)
            if access.other is None:
                taint = either(taint, ~access.mask * records.taint_source("undefined", site))
        shape = np.shape(result)
        return with_taint(result, *(marks if marks is NONE else marks.reshape(shape) for marks in (padding, taint)))

    def _read(self, site: AccessSite, shadow: Shadow, index: Value) -> Value:
        """What is wrong with the values at `index`."""
        records, taint = self.records, shadow.taint[index]
        if shadow.fresh and (unwritten := taint == shadow.fresh).any():
            taint[unwritten] = records.taint_source("unwritten", site, earlier=shadow.fresh)
        taint = either(taint, self._kept_taint(site, shadow, index))
        if rehearsal := self.trace.rehearsed_by:
            numbers = [theirs.number for theirs in rehearsal.sites.values() if theirs.kind != "load"]
            if (stale := np.isin(shadow.stored_by[index], numbers)).any():
                taint = either(taint, stale * records.taint_source("rehearsed", site))
        return taint

    def _kept_taint(self, site: AccessSite, shadow: Shadow, index: Value) -> Value:
        if shadow.made_in_run or shadow.is_input:
            return NONE
        return (shadow.stored_by[index] == 0) * self.records.taint_source("kept", site)

    def _misplaced(self, site: AccessSite, lanes: Value, index: Value) -> Value:
        """Blames lanes that are in the storage but outside the tensor, or past the end of their row."""
        taint = NONE
        if site.inside is not None and (outside := ~site.inside[index]).any():
            taint = outside * self.records.taint_source("outside", site)
        spilled = None if site.flat else _spilled(site, self.seen)
        if spilled is not None:
            site.spills = True
            taint = either(spilled[self.seen.mask][lanes] * self.records.taint_source("spilled", site), taint)
        return taint

    def _stored(self, given: Value) -> None:
        access = self.seen
        for site, shadow, lanes, index, before in self.parts:
            taint = np.zeros(index.shape, np.uint16)
            if given is not NONE:
                taint = whole(given, access.mask.shape)[access.mask][lanes]
            taint = either(taint, self._misplaced(site, lanes, index))
            changed = _bits(site)[index] != before
            if shadow.fresh:
                changed |= shadow.stored_by[index] == 0
            if access.kind == "atomic" and access.operation != "exch":
                taint = either(taint, self._read(site, shadow, index))
                shadow.taint[index] = 0
                np.maximum.at(shadow.taint, index[taint > 0], taint[taint > 0])
            else:
                shadow.taint[index] = taint
            self.races.store(site, shadow, index, changed, access.program)
            shadow.stored_by[index] = site.number
            if access.kind == "store":
                self._check_lanes(site, lanes, index)

    def _check_lanes(self, site: AccessSite, lanes: Value, index: Value) -> None:
        access = self.seen
        if access.values is None or (index[1:] > index[:-1]).all():
            return
        order = np.argsort(index, kind="stable")
        values, index = access.values[access.mask][lanes][order], index[order]
        clash = (index[1:] == index[:-1]) & (values[1:] != values[:-1]) & (values[1:] == values[1:])
        if clash.any():
            self.races.repeated(site, int(index[1:][clash][0]), access.program)


def _bits(site: AccessSite) -> Value:
    return site.buffer.view(np.dtype(f"u{site.first.itemsize}"))


def _spilled(site: AccessSite, access: Access) -> Value:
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
