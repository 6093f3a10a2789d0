"""Decides which of the things that a run did are faults. Causes come before what follows from them."""

from collections.abc import Collection, Iterator
from typing import Any

import numpy as np

from kernelsight.debug.accesses import capacity, coverage, spoiled
from kernelsight.debug.accesses.addressing import misread, overrun
from kernelsight.debug.accesses.flow import computed_from
from kernelsight.debug.accesses.lineage import sites_behind
from kernelsight.debug.accesses.races import Race
from kernelsight.debug.accesses.recorder import Recorder
from kernelsight.debug.accesses.records import Site, Suspect, tensors_in
from kernelsight.debug.accesses.shadow import Shadow, View
from kernelsight.debug.accesses.spoiled import seen
from kernelsight.debug.result import Diagnosis
from kernelsight.toolchain.interpreter.numbers import Value


class Verdict:
    def __init__(self, recorder: Recorder, output: Any, wrong: Any) -> None:
        self.recorder, self.records = recorder, recorder.records
        self.outputs: list[tuple[Shadow, View, Value]] = []
        masks = (
            list(wrong.values() if isinstance(wrong, dict) else wrong)
            if isinstance(wrong, list | tuple | dict)
            else [wrong]
        )
        masks = [np.False_ if mask is None else np.asarray(mask, bool) for mask in masks]
        self.failed = any(mask.any() for mask in masks)
        for at, tensor in enumerate(tensors_in(output)):
            if shadow := self.records.shadows.find(tensor):
                mask = masks[at] if at < len(masks) else np.False_
                mask = mask.reshape(tensor.shape) if mask.size == tensor.numel() else np.full(tensor.shape, mask.any())
                self.outputs.append((shadow, View.of(tensor), mask))
        self.behind = sites_behind(self.records, self.outputs) if self.failed else []

    def diagnoses(self, may_change: Collection[int] | None) -> Iterator[Diagnosis]:
        peaks = self._peaks()
        yield from (capacity.diagnosis(peak) for peak in peaks if peak.wrapped)
        if not any(peak.wrapped for peak in peaks):
            yield from self._strays()
        if self.failed:
            yield from (seen(found, True) for found in coverage.empty_grids(self.records))
        for suspect, explains in self._reaching():
            if found := self._judge(suspect, explains):
                yield found
        for race in self.recorder.races.found.values():
            yield seen(_race(race), self.failed)
        if may_change is not None:
            yield from self._changed_inputs(may_change)
        for site in reversed(self.behind):
            if found := self._missed(site):
                yield seen(found, True, confirmed=found.id in ("short-grid", "tile-too-small", "offset-left-out"))
        for site in self.behind:
            if (found := misread(site)) and found.layer == "layout":
                yield found
        if peaks and not any(peak.wrapped for peak in peaks):
            yield capacity.diagnosis(max(peaks, key=lambda peak: peak.value))

    def _peaks(self) -> list[capacity.Peak]:
        latest = {run.flow: run for run in self.records.runs}
        return [peak for run in latest.values() if (peak := capacity.peak(run))]

    def _strays(self) -> Iterator[Diagnosis]:
        for site in self.records.sites.values():
            if access := site.stray:
                pointers = access.pointers[access.mask]
                lost = pointers[(pointers < site.buffer.start) | (pointers + access.itemsize > site.buffer.end)]
                element = (int(lost[0] if lost.size else pointers[0]) - site.buffer.first) // access.itemsize
                what = (
                    f"reaches element {element:,} in program {access.program}, and the last is {site.view.span - 1:,}"
                )
                yield seen(overrun(site, "out-of-bounds", what), True)

    def _reaching(self) -> list[tuple[Suspect, bool]]:
        """The suspects that show in the output or in a changed input, and whether in its wrong elements."""
        numbers: dict[int, bool] = {}
        for tensor in self.records.inputs:
            if shadow := self.records.shadows.find(tensor):
                numbers |= dict.fromkeys(np.unique(shadow.cause[shadow.cause > 0]).tolist(), False)
        for shadow, view, wrong in self.outputs:
            causes = view.over(shadow.cause)
            numbers = dict.fromkeys(np.unique(causes[causes > 0]).tolist(), False) | numbers
            numbers |= dict.fromkeys(np.unique(causes[wrong]).tolist(), True)
        return [(self.records.suspects[number], explains) for number, explains in sorted(numbers.items()) if number]

    def _judge(self, suspect: Suspect, explains: bool) -> Diagnosis | None:
        site, kind = suspect.site, suspect.kind
        if kind in ("fresh", "unwritten"):
            if not all(run.finished and run.state.options.programs is None for run in self.records.runs):
                return None
            return seen(spoiled.never_written(self.records, suspect.earlier or suspect, site), explains)
        assert site is not None
        if kind == "undefined" or (kind == "counted" and explains and site.first.other is None):
            return seen(spoiled.undefined(site), explains)
        if kind == "counted" and explains and suspect.node:
            return seen(spoiled.counted(site, suspect.node), True, confirmed=False)
        if kind == "rehearsed" and (explains or site.first.operation == "fadd"):
            return seen(spoiled.rehearsed(site), explains)
        if kind == "kept" and self._left_changed(site) and (explains or site.first.operation == "fadd"):
            return seen(spoiled.kept(site), explains)
        if kind == "outside" and explains:
            return seen(spoiled.misplaced(site, kind), True)
        if kind == "spilled" and explains and not site.flat:
            return seen(spoiled.misplaced(site, kind), True, confirmed=False)
        return None

    def _left_changed(self, site: Site) -> bool:
        before = self.recorder.kept.get(site.shadow) if site.shadow else None
        return before is not None and before != site.buffer.view(np.dtype("u1")).tobytes()

    def _changed_inputs(self, may_change: Collection[int]) -> Iterator[Diagnosis]:
        for position, tensor in enumerate(self.records.inputs):
            shadow = self.records.shadows.find(tensor)
            if shadow is None or position in may_change:
                continue
            for number in np.unique(View.of(tensor).over(shadow.stored_by)).tolist():
                if (site := self.records.sites.get(number)) and self._left_changed(site):
                    message = f"This {site.kind} changes {site.name}, which is the caller's input {position}."
                    found = site.diagnosis("input-changed", "contract", message, "Write to a tensor of your own.")
                    yield seen(found, True)

    def _missed(self, site: Site) -> Diagnosis | None:
        shadow = site.shadow
        if shadow is None:
            return None
        if site.kind == "load":
            gathered = any(node.kind == "tt.load" for node in computed_from(site.node.inputs))
            spare = (shadow.stored_by == 0) & bool(shadow.fresh)
            return None if gathered else coverage.explain(site, (shadow.loaded_by == 0) & ~spare)
        return coverage.explain(site, shadow.stored_by <= 0)


def _race(race: Race) -> Diagnosis:
    earlier, later, (first, second) = race.earlier, race.later, race.programs
    for site in (earlier, later):
        if site.kind == "store" and site.spills and not site.flat:
            return spoiled.misplaced(site, "spilled")
        if site.kind == "store" and (found := misread(site)) and found.id != "mask-wrong-axis":
            return found
    element = f"element {race.element - later.view.offset:,} of {later.name}"
    if first == second:
        message = f"Several lanes of this store write different values to {element}, in program {first}."
        return later.diagnosis("write-write-race", "sync", message, "Use an atomic, or give each lane its own address.")
    writer = later if later.kind == "store" or earlier.kind == "load" else earlier
    if writer.kind == "store" and all(
        site.kind == "store" or _same_addresses(site, writer) for site in (earlier, later)
    ):
        feeding = computed_from(writer.node.inputs[1:2])
        for load in writer.run.sites.values():
            if load.node in feeding and load.shadow is writer.shadow and _same_addresses(load, writer):
                message = f"Programs {first} and {second} both load {element}, change it and store it back."
                return writer.diagnosis(
                    "lost-update", "sync", message, "Use an atomic such as tl.atomic_add, or a lock."
                )
    message = f"Nothing orders the {earlier.kind} of {element} on line {earlier.place[1]}, in program {first}, and the "
    message += f"{later.kind} on line {later.place[1]}, in program {second}."
    if reader := next((site for site in (earlier, later) if site.kind == "load"), None):
        remedy = "Programs run in any order. Write to another tensor, or split the work into two launches."
        return reader.diagnosis("read-write-race", "sync", message, remedy)
    return writer.diagnosis("write-write-race", "sync", message, "Give each address one owner, or use only atomics.")


def _same_addresses(a: Site, b: Site) -> bool:
    return np.array_equal(a.first.addresses, b.first.addresses)
