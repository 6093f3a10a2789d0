"""Tells from a site's addresses and mask whether it has a tensor's layout wrong, or only its end."""

import math
from collections.abc import Iterator

import numpy as np

from kernelsight.debug.accesses.flow import Node, behind, comparisons, offsets
from kernelsight.debug.accesses.records import Place, Site
from kernelsight.debug.accesses.shadow import View
from kernelsight.debug.result import Diagnosis

_OWN_STRIDE = "Multiply each index by the stride of its own axis."


def steps(site: Site) -> list[int | None]:
    """How many elements lie between neighbouring lanes, along each axis of the block."""
    pointers, found = site.first.pointers, []
    for axis in range(pointers.ndim):
        gaps = np.diff(pointers, axis=axis).ravel()
        usual = gaps.size and (gaps == gaps[0]).mean() > 0.7
        found.append(int(gaps[0]) // site.first.itemsize if usual else None)
    return found


def misread(site: Site) -> Diagnosis | None:
    """Correct kernels can look like this too, so ask only about a site that is known to lead to harm."""
    if site.first.operation.startswith("descriptor"):
        return None
    rules = _strides_ignored, _wrong_pitch, _rows_overlap, _wrong_bound
    return next((found for rule in rules for found in rule(site)), None)


def overrun(site: Site, id: str, what: str) -> Diagnosis:
    """For lanes that are where they should not be."""
    if found := misread(site):
        return found
    opening, mask = f"This {site.kind} of {site.name} {what}", site.node.mask
    if mask is None:
        sites = (one for one in site.run.sites.values() if one.first.mask.shape == site.first.mask.shape)
        spare = next((one.node.mask for one in sites if one.node.mask), None)
        hint = f", though line {spare.original().op.line} computes one for a block of this shape" if spare else ""
        return site.diagnosis(id, "tail", f"{opening}. It has no mask{hint}.", "Mask the lanes past each size.")
    opening = f"The {site.kind} of {site.name} on line {site.place[1]} {what}"
    for term, _, bound in _bounds(site):
        if bound - 1 in (*site.view.shape, site.view.span) and bound not in site.view.shape:
            message = f"{opening}. This mask lets index {bound - 1} through, which is one too many."
            return site.diagnosis(id, "tail", message, "Compare with `<`.", site.place_of(term))
    inclusive = [term for term, _ in comparisons(mask) if term.op.keyword in ("sle", "ule")]
    message = f"{opening}. This mask does not stop it."
    remedy = "Bound every axis of the block by its own size."
    return site.diagnosis(id, "tail", message, remedy, site.place_of(inclusive[0] if inclusive else mask.original()))


def _place(node: Node) -> Place:
    return node.op.file, node.op.line


def _address_line(site: Site) -> Place:
    return next((_place(node) for node in offsets(site.node) if node.kind == "tt.addptr"), site.place)


def _described(site: Site) -> str:
    return f"{site.name} has shape {site.view.shape} and strides {site.view.strides}"


def _bounds(site: Site) -> Iterator[tuple[Node, int | None, int]]:
    """Each `index < bound` of the mask, with its axis."""
    for term, axis in comparisons(site.node.mask):
        test = term.op.keyword[1:]
        bound = site.run.value(term.inputs[test in ("lt", "le")])
        if bound is not None and test in ("lt", "le", "gt", "ge"):
            yield term, axis, bound + test.endswith("e")


def _strides_ignored(site: Site) -> Iterator[Diagnosis]:
    if site.view.contiguous or _order_is_irrelevant(site):
        return
    passed = [one for given in site.run.launch.arguments.values() for one in np.ravel(_integers(given)).tolist()]
    used = {site.run.value(node) for node in offsets(site.node)} | ({1} & set(passed))
    used |= {1} if site.view.axes[-1][1] == 1 else set()
    used |= {0} & set(passed) & {*steps(site)}
    for _, stride in reversed(site.view.axes):
        if stride not in used and (stride == 0 or stride == 1 or stride not in steps(site)):
            message = f"{_described(site)}, but the address of this {site.kind} makes no use of the stride {stride}."
            remedy = "Pass every stride and multiply by it, or call .contiguous() in the wrapper."
            yield site.diagnosis("stride-ignored", "layout", message, remedy, _address_line(site))


def _order_is_irrelevant(site: Site) -> bool:
    """Dense tensors that are all permuted alike may be walked in the order of memory."""
    views = [View.of(buffer.tensor) for buffer in site.run.state.memory.buffers.values()]
    alike = all(view.axes == site.view.axes for view in views) and site.view.span == math.prod(site.view.shape)
    return alike and not any(node.kind in ("tt.reduce", "tt.scan", "tt.dot") for node in site.run.flow.nodes.values())


def _integers(given: object) -> list[int]:
    return [item for item in (given if isinstance(given, tuple) else (given,)) if type(item) is int]


def _wrong_pitch(site: Site) -> Iterator[Diagnosis]:
    if len(site.view.axes) < 2:
        return
    views = [View.of(buffer.tensor) for buffer in site.run.state.memory.buffers.values()]
    known = {number for view in views for number in (*view.shape, *view.strides)}
    for product in (node for node in offsets(site.node) if node.kind == "arith.muli"):
        for factor in (node for node in product.inputs if node.original().kind == "argument"):
            value = site.run.value(factor)
            if value and value in known and all(stride % value for stride in site.view.strides if stride):
                message = f"{_described(site)}, but this address steps through it by {value}."
                yield site.diagnosis("wrong-stride", "layout", message, _OWN_STRIDE, _use_of(product, site))


def _use_of(product: Node, site: Site) -> Place:
    """The compiler merges equal products, and keeps the line of the first."""
    if not any(product in offsets(other.node) for other in site.run.sites.values() if other.buffer is not site.buffer):
        return _place(product)
    sums = [node for node in offsets(site.node) if node.kind == "tt.addptr" and product in behind(node.inputs[1:])]
    return _place(sums[-1]) if sums else site.place


def _rows_overlap(site: Site) -> Iterator[Diagnosis]:
    along = steps(site)
    width = next((bound for _, axis, bound in _bounds(site) if axis is not None and along[axis] == 1), 0)
    for step in along:
        if step and 1 < step < width and step in site.view.shape and step not in site.view.strides:
            message = f"{_described(site)}, but this {site.kind} puts its rows of {width} only {step} apart."
            yield site.diagnosis("wrong-stride", "layout", message, _OWN_STRIDE, _address_line(site))


def _wrong_bound(site: Site) -> Iterator[Diagnosis]:
    along, sizes = steps(site), {stride: size for size, stride in site.view.axes}
    others = {size for buffer in site.run.state.memory.buffers.values() for size in buffer.tensor.shape}
    bounds = [(term, along[axis], bound) for term, axis, bound in _bounds(site) if axis is not None]
    bounds = [(term, step, bound) for term, step, bound in bounds if step in sizes]
    for term, step, bound in bounds:
        size = sizes[step or 0]
        in_parts = size % max(bound, 1) == 0 and bound not in site.view.shape
        merged = any(bound == math.prod(site.view.shape[at:]) for at in range(len(site.view.shape) - 1))
        if bound == size or bound not in others or in_parts or (merged and bound > size):
            continue
        message = f"{_described(site)}. The index with stride {step} is bounded by {bound}, and its axis has {size}."
        if any(other == sizes[its or 0] for _, its, other in bounds) or bound not in site.view.shape:
            yield site.diagnosis(
                "mask-wrong-axis", "tail", message, "Bound each index by its own size.", site.place_of(term)
            )
        else:
            at = _address_line(site) if len(along) > 1 else site.place_of(term)
            yield site.diagnosis("axes-swapped", "layout", message, "Check the order of the sizes and strides.", at)
