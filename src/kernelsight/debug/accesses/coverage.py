"""Explains the elements of a tensor that no program reached."""

from collections.abc import Iterator
from itertools import chain, product

import numpy as np

from kernelsight.debug.accesses.addressing import misread, steps
from kernelsight.debug.accesses.dataflow import LOADS, Node, behind, comparisons, offsets
from kernelsight.debug.accesses.records import AccessSite, Records
from kernelsight.debug.accesses.replay import replay
from kernelsight.debug.result import Diagnosis, finding
from kernelsight.debug.source_lines import SourceLine, argument_origin, grid_origin
from kernelsight.toolchain.interpreter import Access
from kernelsight.toolchain.interpreter.numbers import Value
from kernelsight.toolchain.triton.mlir import Operation


def explain(site: AccessSite, missed: Value) -> Diagnosis | None:
    """`missed` marks elements of the storage that `site` might have been meant to reach."""
    if not site.shadow or not site.shadow.fits(site.buffer.tensor):
        return None
    holes = site.view.over(missed)
    if not holes.any() or site.trace.state.options.programs is not None:
        return None
    verb = "read" if site.kind == "load" else "written"
    opening = f"{int(holes.sum()):,} of the {holes.size:,} elements of {site.name} are never {verb}"
    found = next(chain(_short_grid(site, missed, opening), _short_axis(site, holes, opening)), None)
    return misread(site) or found


def _short_grid(site: AccessSite, missed: Value, opening: str) -> Iterator[Diagnosis]:
    """Tries the programs that one more step along each axis would add."""
    trace, reached, read = site.trace, list[bool](), set[str]()
    loads = {one.node: one for one in trace.sites.values() if one.kind == "load"}

    def see(node: Node, access: Access) -> None:
        if node is site.node:
            index = _inside(site, access, missed.size)
            reached.append(bool(index.size and missed[index].mean() > 0.5))
        if (load := loads.get(node)) and load.shadow:
            index = _inside(load, access, load.shadow.loaded_by.size)
            read.add("nothing" if not index.size else "old" if load.shadow.loaded_by[index].all() else "new")

    for axis, size in enumerate(trace.launch.grid):
        x, y, z = ({size} if other == axis else {0, max(its - 1, 0)} for other, its in enumerate(trace.launch.grid))
        replay(trace, product(x, y, z), see)
        # With no input left for another program, the tensor is only larger than it need be.
        idle = "nothing" in read and "new" not in read
        if reached and np.mean(reached) > 0.4 and not idle:
            message = (
                f"{opening}. The grid is {trace.launch.grid}, and one more program along axis {axis} reaches them."
            )
            yield site.finding("short-grid", message, grid_origin(trace.called_at(), axis))
        reached.clear()
        read.clear()


def _inside(site: AccessSite, access: Access, count: int) -> Value:
    index = (access.pointers[access.mask] - site.buffer.start) // access.itemsize
    return index[(index >= 0) & (index < count)]


def _short_axis(site: AccessSite, holes: Value, opening: str) -> Iterator[Diagnosis]:
    address, along = offsets(site.node), steps(site)
    flat = [(holes.reshape(-1), 1, "")] if site.view.contiguous and holes.ndim > 1 else []
    by_axis = [(np.moveaxis(holes, at, 0), stride, f" of axis {at}") for at, stride in enumerate(site.view.strides)]
    for turned, stride, label in by_axis + flat:
        rows = turned.reshape(len(turned), -1)
        end = int(rows.all(1).argmax())
        if not end or not rows[end:].all() or rows[:end].any():
            continue
        message = f"{opening}: those from index {end}{label} on."
        tile = site.first.mask.shape[along.index(stride)] if stride in along else 1
        loops = _loops_behind(address)
        terms = [term for term, axis in comparisons(site.node.mask) if axis is not None and along[axis] == stride]
        if terms and not _loops_behind(terms):
            loops = []  # They run over other axes.
        only_first_tile = end == tile and tile > 1 and not loops
        if only_first_tile and _mask_moves(site, along.index(stride)):
            message += " Its mask moves from tile to tile, and its address does not."
            yield site.finding("offset-left-out", message)
        elif only_first_tile and _is_in_a_loop_over(site, len(rows)):
            message += " A loop runs over that axis, and this address does not move with it."
            yield site.finding("offset-left-out", message, remedy="Advance the pointers in each step.")
        elif only_first_tile:
            names = [name for name, value in site.trace.launch.configuration.items() if value == tile]
            at = argument_origin(site.trace.called_at(), site.trace.launch.arguments, names[0]) if names else None
            message += f" One tile of {tile} has to cover {len(rows)}."
            yield site.finding("tile-too-small", message, at)
        elif end % tile == 0 and len(rows) - end <= tile and loops and tile > 1:
            yield site.finding("short-loop", f"{message} This loop ends early.", SourceLine.of(loops[0]))
        elif (mask := site.node.mask) and stride in along and not any(n.kind in LOADS for n in behind([mask])):
            at = site.place_of(terms[0] if terms else mask)
            yield site.finding("mask-too-tight", f"{message} This mask leaves them out.", at)


def _loops_behind(nodes: list[Node]) -> list[Operation]:
    return [node.op for node in behind(nodes) if node.kind in ("index", "carried")]


def _mask_moves(site: AccessSite, axis: int) -> bool:
    sides = (side for term, its in comparisons(site.node.mask) if its == axis for side in term.inputs)
    kinds = ({node.kind for node in behind([side])} for side in sides)
    return any("tt.make_range" in one and one & {"index", "carried", "tt.get_program_id"} for one in kinds)


def _is_in_a_loop_over(site: AccessSite, size: int) -> bool:
    loops = (node for node in site.trace.flow.nodes.values() if node.kind == "scf.for")
    around = (loop for loop in loops if any(op is site.node.op for op in loop.op.inner()))
    return any(site.trace.value(node) == size for loop in around for node in behind(loop.inputs[1:2]))


def empty_grids(records: Records) -> Iterator[Diagnosis]:
    for trace in records.traces:
        if 0 in trace.launch.grid and all(one.tensor.numel() for one in trace.state.memory.buffers.values()):
            at = grid_origin(trace.called_at(), trace.launch.grid.index(0))
            message = f"The grid is {trace.launch.grid}, so no program runs."
            yield finding("short-grid", message, at, kernel=trace.launch.kernel)
