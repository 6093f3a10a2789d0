"""Which operations can have caused a wrong output, and which of those no right output vouches for."""

from collections.abc import Collection, Iterable

from kernelsight.debug.accesses.dataflow import DataFlow, behind, computed_from
from kernelsight.debug.accesses.replay import touches_memory
from kernelsight.debug.source_lines import SourceLine
from kernelsight.toolchain.triton.mlir import Operation

_WRITES = ("tt.store", "tt.atomic_rmw", "tt.atomic_cas", "tt.descriptor_store", "tt.descriptor_reduce")


def suspects(
    functions: Iterable[Operation],
    wrong: Collection[SourceLine],
    right: Collection[SourceLine],
    odd: Collection[SourceLine],
) -> list[set[SourceLine]]:
    """Groups of lines, the likeliest first. `wrong` and `right` are the accesses behind those outputs.

    `odd` are accesses whose addresses or masks looked wrong.
    """
    feed_odd: set[SourceLine] = set()
    feed_wrong: set[SourceLine] = set()
    feed_right: set[SourceLine] = set()
    for function in functions:
        every = DataFlow({"": function}).nodes.values()
        for access in (node for node in every if touches_memory(node.op) and SourceLine.of(node.op) in odd):
            nodes = [access, *computed_from(filter(None, [access.inputs[0], access.mask]))]
            feed_odd.update(SourceLine.of(node.op) for node in nodes)
        writes = [node for node in every if node.kind in _WRITES]
        for stores, lines in ((wrong, feed_wrong), (right, feed_right)):
            nodes = behind(node for node in writes if SourceLine.of(node.op) in stores)
            lines.update(SourceLine.of(node.op) for node in nodes)
    likely = feed_wrong - feed_right
    return [group for group in (likely & feed_odd, likely - feed_odd, feed_wrong & feed_right) if group]
