"""Keeps a graph of dynamic sizes from taking the calls that a tuned one is there for.

After one call of another size, such as an epoch's last batch, Dynamo compiles for any size, and tries that graph first.
"""

from collections import defaultdict
from functools import reduce
from operator import or_

import torch

from kernelsight.optimize.backend.captured import Captured, placeholders

_Shapes = dict[str, torch.Size]
_TUNED = defaultdict[str, list[_Shapes]](list)
"""By the graph's place in the source."""


def remember(captured: Captured) -> None:
    _TUNED[captured.place].append(_shapes(captured))


def exclude(captured: Captured) -> None:
    """Guards this graph against each tuned set of sizes, other than its own."""
    given = _shapes(captured)
    symbolic = {node.name: node.meta.get("example_value") for node in placeholders(captured.module)}
    for tuned in _TUNED[captured.place]:
        if any(name not in given or len(given[name]) != len(shape) for name, shape in tuned.items()):
            continue
        sizes = [each for name in tuned for each in zip(symbolic[name].shape, given[name], tuned[name], strict=True)]
        differing = [symbol for symbol, now, wanted in sizes if now != wanted]
        if differing and all(isinstance(symbol, torch.SymInt) for symbol in differing):
            # Asking for a symbolic condition's truth makes it a guard.
            bool(reduce(or_, [symbol != wanted for symbol, _, wanted in sizes if isinstance(symbol, torch.SymInt)]))


def _shapes(captured: Captured) -> _Shapes:
    named = zip(placeholders(captured.module), captured.inputs, strict=True)
    return {node.name: one.shape for node, one in named if isinstance(one, torch.Tensor)}
