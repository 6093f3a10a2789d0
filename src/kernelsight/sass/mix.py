"""Instructions counted by category."""

from collections import Counter
from collections.abc import Iterable, Mapping

from kernelsight.sass.listing import Instruction
from kernelsight.sass.opcodes import category
from kernelsight.sass.table import CATEGORIES, OPCODES

_ACCESSES = tuple(name for name in CATEGORIES if name.startswith(("load-", "store-")))
_GROUPS = {
    "floating_point": ("fp32", "fp16", "fp64", "special-function", "tensor"),
    "integer": ("integer",),
    "memory": (*_ACCESSES, "atomic", "async-copy", "tensor-memory", "texture", "cache"),
    "control": ("control", "barrier", "fence"),
}
_GROUP_OF = {name: group for group, names in _GROUPS.items() for name in names}


def mix(instructions: Iterable[Instruction], weights: Iterable[int] | None = None) -> dict[str, int]:
    """Largest first, without zeros. `weights` has a count for each instruction, such as how often it ran."""
    return _tally(map(category, instructions), weights)


def unknown_opcodes(instructions: Iterable[Instruction], weights: Iterable[int] | None = None) -> dict[str, int]:
    """What makes up the category `unknown`."""
    counts = _tally((instruction.opcode for instruction in instructions), weights)
    return {opcode: count for opcode, count in counts.items() if opcode not in OPCODES}


def shares(counts: Mapping[str, int]) -> dict[str, float]:
    """A mix as floating_point, integer, memory, control and other. They add up to 1, unless the mix is empty."""
    sums = dict.fromkeys((*_GROUPS, "other"), 0)
    for name, count in counts.items():
        sums[_GROUP_OF.get(name, "other")] += count
    total = sum(sums.values()) or 1
    return {group: count / total for group, count in sums.items()}


def _tally(names: Iterable[str], weights: Iterable[int] | None) -> dict[str, int]:
    counts = Counter[str]()
    if weights is None:
        counts.update(names)
    else:
        for name, weight in zip(names, weights, strict=True):
            counts[name] += int(weight)
    return {name: count for name, count in sorted(counts.items(), key=lambda item: (-item[1], item[0])) if count}
