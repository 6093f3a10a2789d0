"""Words for the suspects whose values reached the output."""

from dataclasses import replace

from kernelsight.debug.accesses import coverage
from kernelsight.debug.accesses.addressing import overrun
from kernelsight.debug.accesses.flow import Node, computed_from
from kernelsight.debug.accesses.records import Records, Site, Suspect
from kernelsight.debug.accesses.shadow import Shadow
from kernelsight.debug.result import Diagnosis

_NEUTRAL = "0 for a sum or a dot, -inf for a max or before exp, and inf for a min"


def undefined(site: Site) -> Diagnosis:
    message = f"The masked lanes of this load of {site.name} have no defined value, and they reach the output."
    return site.diagnosis("missing-other", "tail", message, f"Give `other`, or a `padding_option`: {_NEUTRAL}.")


def counted(site: Site, reduction: Node) -> Diagnosis:
    """Blames the load, unless its padding was right and something on the way spoiled it."""
    path = [node for node in computed_from(reduction.inputs) if site.node in computed_from([node])]
    names = [op.name for op in (reduction.op, *reduction.op.inner())]
    zero = site.first.other is None or not site.first.other.any()
    is_sum = any(name.startswith(("arith.add", "tt.dot")) for name in names)
    spoilers = [node for node in path if node.kind == "tt.dot"]
    if zero and is_sum and not any(node.kind.startswith("math.exp") for node in path):
        shifts = (node for node in path if node.kind in ("arith.subf", "arith.addf") and node is not reduction)
        spoilers += [node for node in shifts if all(operand.kind != "carried" for operand in node.inputs)]
    spoiler = min(spoilers, key=lambda node: node.op.line, default=None)
    message = f"The masked lanes of the load of {site.name} on line {site.place[1]} count in the result of line "
    message += f"{reduction.op.line}."
    if spoiler is None:
        return site.diagnosis("wrong-padding", "tail", message, f"Pad with what changes nothing: {_NEUTRAL}.")
    remedy = f"Mask them again after this line with tl.where: {_NEUTRAL}."
    return site.diagnosis("wrong-padding", "tail", message, remedy, (spoiler.op.file, spoiler.op.line))


def never_written(records: Records, allocation: Suspect, reader: Site | None) -> Diagnosis:
    shadows = [s for s in records.shadows.known.values() if s.fresh and records.suspects[s.fresh] is allocation]
    writers = [site for site in records.sites.values() if site.shadow in shadows and site.kind == "store"]
    for site in writers if reader is None or reader.kind == "load" else ():
        is_earlier = reader is None or site.run.number < reader.run.number
        if is_earlier and site.shadow and (found := coverage.explain(site, site.shadow.stored_by == 0)):
            return found
    file, line = allocation.place
    if reader is None:
        message = f"{_holes(shadows, writers)} of this uninitialised tensor are never written, and reach the output."
        remedy = "Store to every element on every path, or allocate with torch.zeros."
        return Diagnosis(id="never-written", layer="lifetime", message=message, remedy=remedy, file=file, line=line)
    message = f"The {reader.kind} on line {reader.place[1]} takes values from {reader.name} that nothing has written "
    message += "since it was allocated here."
    id = "atomic-into-empty" if reader.kind == "atomic" else "uninitialised-read"
    return reader.diagnosis(id, "lifetime", message, "Fill it first, as torch.zeros does.", allocation.place)


def _holes(shadows: list[Shadow], writers: list[Site]) -> str:
    count = sum(int((shadow.stored_by == 0).sum()) for shadow in shadows)
    lines = ", ".join(map(str, sorted({site.place[1] for site in writers})))
    return f"{count:,} elements" + (f" (those that line {lines} skips)" if lines else "")


def kept(site: Site) -> Diagnosis:
    message = f"{site.name} outlives the call. This {site.kind} takes what the last call left in it, and this call "
    message += "leaves something else."
    return site.diagnosis("state-kept", "lifetime", message, "Clear it at the start of each call.")


def rehearsed(site: Site) -> Diagnosis:
    launch = site.run.launch
    message = f"The autotuner runs {launch.kernel} many times, and this {site.kind} builds on what the last run left "
    message += f"in {site.name}."
    option = "reset_to_zero" if site.kind == "atomic" else "restore_value"
    return site.diagnosis(
        "autotune-without-reset", "lifetime", message, f"Name {site.name} in the autotuner's `{option}`."
    )


def misplaced(site: Site, kind: str) -> Diagnosis:
    if kind == "spilled":
        return overrun(site, "row-overrun", "runs past the end of a row and into the next")
    return overrun(site, "out-of-bounds", "leaves the tensor, though not its storage")


def seen(diagnosis: Diagnosis, explains: bool, confirmed: bool = True) -> Diagnosis:
    return replace(diagnosis, standing="cause" if explains else "latent", confirmed=confirmed)
