"""Findings about calls that stop the host until the GPU has caught up, and about copies that nothing hides."""

import re
from collections.abc import Iterator

import numpy as np

from kernelsight.analysis.activities import LOADING
from kernelsight.analysis.blockers import SCALAR_BYTES, Blocker
from kernelsight.analysis.causes import Cause, Site
from kernelsight.analysis.covers import LONG_GAP_NS, SAMPLE
from kernelsight.analysis.evidence import Evidence
from kernelsight.analysis.replay.fix import GONE, Estimate, Fix
from kernelsight.analysis.replay.replay import HOST_COPIES, PINNED_BYTES_PER_NS
from kernelsight.analysis.rules.advice import Advice, Remedy, finding_of
from kernelsight.analysis.rules.claims import Claims
from kernelsight.analysis.rules.idle import IN_LIBRARY, SCHEDULING
from kernelsight.analysis.rules.idle_cases import are_a_librarys, idle_cases, idle_finding, idle_ns
from kernelsight.capture.rows import Array, Rows, look_up
from kernelsight.capture.schema import TransferKind
from kernelsight.core.stacks import Frame
from kernelsight.core.units import counted, duration, size
from kernelsight.phases import traits

MIN_COPY_SHARE = 0.03
SMALL_COPY_BYTES = 64 << 10
MANY_READS = 3
MANY_COPIES = 8
"""In a step. More than a batch has tensors."""

_ACTIONS = {
    Blocker.READ_BACK: ("host-sync", "Reading values back"),
    Blocker.SYNCHRONISE: ("host-sync", "Synchronising"),
    Blocker.FREE: ("host-sync", "Freeing GPU memory, which waits for all work,"),
    Blocker.PAGEABLE: ("pageable-copy", "Copying pageable memory, which blocks the host even when called async,"),
}
_BLOCKING_COPY = Remedy(
    "This copy blocks the host. Copy asynchronously, with pinned memory, or keep the data on the GPU."
)
_NO_VALIDATION = Remedy(
    "torch.distributions checks each argument and sample on the host. Once the program works, turn that off.",
    "torch.distributions.Distribution.set_default_validate_args(False)",
)
_WITHOUT_MASKS = Remedy(
    "Indexing by a mask reads its count back, to size the result. Keep shapes fixed: multiply by the mask or use "
    "where(), and add up by group with one scatter-add or matrix product.",
    numerics="rounding",
)
_VALIDATING = re.compile(r"(Distribution\.)?(__init__|_validate_sample)")
FULL_LINK = 0.7
_MOVE_LESS = (
    "The link is busy for most of the step, so overlap would gain little. Move less: keep data on the GPU, or send a "
    "narrower type."
)


def blocking_calls(evidence: Evidence, claims: Claims) -> Iterator[Advice]:
    for kind, (identity, action) in _ACTIONS.items():
        if cases := idle_cases(evidence, lambda site, kind=kind: site.cause == Cause.BLOCKED and site.kind == kind):
            copies = _copies(evidence, kind)
            if kind == Blocker.READ_BACK and evidence.context.is_torch:
                action += " (.item(), or an `if` on a tensor)"
            message = f"{action} leaves the GPU idle for {duration(idle_ns(cases))}: {cases[0].where}.{_sizes(copies)}"
            if are_a_librarys(evidence, cases):
                yield Advice(idle_finding(cases, identity, message, IN_LIBRARY))
                continue
            if kind == Blocker.READ_BACK and (fix := _without_validation(evidence)):
                yield Advice(idle_finding(cases, identity, message, _NO_VALIDATION), fix)
                continue
            # Where copies were not traced, a blocking one shows only as its call.
            is_copy = kind == Blocker.SYNCHRONISE and "Memcpy" in (evidence.sites.cover(cases[0].sites[0]) or "")
            remedy = _BLOCKING_COPY if is_copy else _remedy(evidence, kind, copies)
            yield Advice(idle_finding(cases, identity, message, remedy), _without(evidence, kind))


def _is_blocking_copy(work: Rows, kind: Blocker) -> Array:
    is_scalar = (work.kind == TransferKind.DEVICE_TO_HOST) & (work.bytes >= 0) & (work.bytes <= SCALAR_BYTES)
    chosen: Array = is_scalar if kind == Blocker.READ_BACK else work.pageable & ~is_scalar & (kind == Blocker.PAGEABLE)
    return chosen


def _copies(evidence: Evidence, kind: Blocker) -> Rows:
    work = evidence.excerpt.work.having(per_step=evidence.excerpt.per_step)
    return work[_is_blocking_copy(work, kind) & (work.weight > 0)]


def _sizes(copies: Rows) -> str:
    if not len(copies) or copies.bytes.min() <= 0:
        return ""
    least, most = size(copies.bytes.min()), size(copies.bytes.max())
    sizes, count = least if least == most else f"{least} to {most}", round(copies.per_step.sum())
    return f" A step has {counted(count, 'such copy')}, of {sizes}." if count else f" The copies are of {sizes}."


def _remedy(evidence: Evidence, kind: Blocker, copies: Rows) -> Remedy:
    context = evidence.context
    if kind == Blocker.FREE:
        if context.is_torch:
            return Remedy("Drop the empty_cache() in the loop. If there is none, memory is so full that PyTorch frees.")
        return Remedy("Reuse the buffers, or use cudaMallocAsync and cudaFreeAsync.")
    to_host = copies.bytes[copies.kind == TransferKind.DEVICE_TO_HOST].sum() > copies.bytes.sum() / 2
    if context.server and (kind != Blocker.PAGEABLE or to_host):
        return SCHEDULING[context.server]
    if kind == Blocker.SYNCHRONISE:
        return Remedy()
    if kind == Blocker.READ_BACK:
        if _size_results(evidence):
            return _WITHOUT_MASKS
        if copies.per_step.sum() >= MANY_READS and context.is_torch:
            text = "Keep the values on the GPU. Read them back together, and only in the steps that need them."
            return Remedy(text, "torch.stack(values).tolist()")
        return Remedy("Keep the value on the GPU, and read it only every so many steps.")
    if to_host:
        return Remedy(
            "Read less back, or less often. Or copy into pinned memory asynchronously, and read it a step later."
        )
    if not context.is_torch:
        in_torch = "" if context.framework else ", or pin_memory in PyTorch"
        return Remedy(
            f"Pin the host memory (cudaMallocHost{in_torch}) and copy asynchronously, or keep the data on the GPU."
        )
    if len(copies) and (np.median(copies.bytes) <= SMALL_COPY_BYTES or copies.per_step.sum() >= MANY_COPIES):
        text = "Make these tensors on the GPU, or once before the loop. Otherwise do not wait for the copy."
        return Remedy(text, 'x.to("cuda", non_blocking=True)')
    pinning = "DataLoader(..., pin_memory=True)" if context.uses_loader else "x = torch.empty(..., pin_memory=True)"
    return Remedy(change=f'{pinning}; x.to("cuda", non_blocking=True)')


def _size_results(evidence: Evidence) -> bool:
    """Whether most reads are followed by a kernel that gathers what a mask selects."""
    work = evidence.excerpt.work
    compacting = np.array([traits.compacts(group.kernel.name) for group in evidence.groups], bool)
    launches, reads = np.flatnonzero(work.group >= 0), np.flatnonzero(_is_blocking_copy(work, Blocker.READ_BACK))
    after = np.searchsorted(launches, reads)
    compacts = np.append(compacting[work.group[launches]], [False, False])
    follows = compacts[after] | compacts[after + 1]
    return bool(2 * np.count_nonzero(follows) > len(reads))


def _without(evidence: Evidence, kind: Blocker) -> Fix:
    fix, calls, work = Fix.none(evidence.graph), evidence.graph.calls, evidence.graph.work
    waits = calls.kind == kind
    fix.waits[waits] = 0
    has_many = _copies(evidence, kind).per_step.sum() >= MANY_READS

    def uses_values(site: Site) -> bool:
        """Long work just after a wait does, unless it loads the next batch. Unseen, after one wait, it may be that."""
        return (site.kind == SAMPLE or has_many) and evidence.sites.likely_activity(site) not in LOADING

    is_used = np.roll((calls.delay >= LONG_GAP_NS) & (evidence.pauses.shares(uses_values) > 0.5), -1)
    sent = np.roll(np.append(work.kind, -1)[calls.work] == TransferKind.HOST_TO_DEVICE, 1)
    if not evidence.context.server:
        fix.waits[waits & is_used & ~sent, 1:] = 1
    copies = np.flatnonzero(_is_blocking_copy(work, kind))
    if kind == Blocker.PAGEABLE:
        pinned = np.outer(work.bytes[copies].clip(0), np.reciprocal(PINNED_BYTES_PER_NS, dtype=float))
        shares = pinned / np.maximum(work.duration[copies], 1)[:, None]
        fix.speed_up(copies, np.where(work.bytes[copies, None] > SMALL_COPY_BYTES, np.minimum(shares, 1), 1))
        fix.lead[copies] = GONE
    return fix


def _without_validation(evidence: Evidence) -> Fix | None:
    """None, unless `torch.distributions` makes most of the reads. The kernels that compute its checks go too."""
    if not evidence.context.runs("torch/distributions/"):
        return None
    calls, work = evidence.graph.calls, evidence.graph.work
    validating = np.array([any(map(_validates, stack.frames)) for stack in evidence.capture.stacks], bool)
    is_check, reads = look_up(validating, calls.stack, False), calls.kind == Blocker.READ_BACK
    if 2 * np.count_nonzero(is_check & reads) <= np.count_nonzero(reads):
        return None
    fix = Fix.none(evidence.graph).speed_up(np.flatnonzero(look_up(validating, work.stack, False)), GONE)
    fix.waits[is_check] = fix.host[is_check & (calls.delay < LONG_GAP_NS)] = 0
    return fix


def _validates(frame: Frame) -> bool:
    return frame.file == "torch/distributions/distribution.py" and bool(_VALIDATING.fullmatch(frame.function))


def exposed_copies(evidence: Evidence, claims: Claims) -> Iterator[Advice]:
    pin = "Pin the host memory, then copy" if 2 * evidence.copies.pageable_bytes > evidence.copies.bytes else "Copy"
    cases = (
        (
            evidence.copies,
            "copies to or from the host",
            f"{pin} on a stream of its own, one batch ahead of the compute. Or move less: keep data on the GPU, or "
            "send a narrower type.",
        ),
        (
            evidence.migrations,
            "migrates pages of managed memory",
            "Page migration is slow, so prefetch: call cudaMemPrefetchAsync before the kernel or the host touches "
            "the data. Or keep the data on one side.",
        ),
    )
    for copies, action, remedy in cases:
        if copies.time_ns > MIN_COPY_SHARE * evidence.attributed_ns:
            moved = f", {size(copies.bytes)} in all" if copies.bytes else ""
            is_full = copies is evidence.copies and evidence.replay and evidence.replay.link_share > FULL_LINK
            finding = finding_of(
                "exposed-copy",
                f"For {duration(copies.time_ns)}, the GPU only {action}{moved}.",
                Remedy(_MOVE_LESS if is_full else remedy),
                copies.line,
                time_ns=copies.time_ns,
                evidence={"bytes": copies.bytes, "pageable_bytes": copies.pageable_bytes},
                place=copies.place,
            )
            # The excerpt does not tell migrations from copies.
            rows = np.flatnonzero(np.isin(evidence.graph.work.kind, HOST_COPIES))
            hidden = Fix.none(evidence.graph).speed_up(rows, Estimate(0, 0.1, 0.6))
            yield Advice(finding, hidden if copies is evidence.copies else None)
