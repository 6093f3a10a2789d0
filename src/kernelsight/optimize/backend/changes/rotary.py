"""A rotary embedding's sines and cosines are computed once. Inductor repeats them for each head of each layer."""

from functools import partial
from operator import is_not

import torch
from torch.fx import GraphModule, Node

from kernelsight.optimize.backend.candidates import LIBRARY
from kernelsight.optimize.backend.decision import Choices
from kernelsight.optimize.backend.editing import calls
from kernelsight.optimize.graph.operators import value
from kernelsight.optimize.graph.tracing import tensors
from kernelsight.optimize.rewrites.building import call

MIN_REPEATS = 8
MAX_STEPS = 6
"""From the sine to where it is broadcast: a scale, a cast and some views."""

LIBRARY.define("stored(Tensor x) -> Tensor")
LIBRARY.impl("stored", torch.clone, "CompositeExplicitAutograd")
torch.library.register_fake("kernelsight::stored", torch.empty_like)
torch.library.register_autograd("kernelsight::stored", lambda _, upstream: upstream)


def store_angles(module: GraphModule, _: Choices) -> list[str]:
    """Inductor cannot fuse through an operator that it does not know."""
    notes = []
    for node in calls(module, "sin", "cos"):
        if _is_broadcast(node, MIN_REPEATS * value(node).numel(), MAX_STEPS):
            with module.graph.inserting_after(node):
                stored = call(torch.ops.kernelsight.stored.default, node)
            node.replace_all_uses_with(stored, partial(is_not, stored))
            notes.append(f"Sines or cosines on {list(value(node).shape)} are computed once, and stored")
    return notes


def _is_broadcast(node: Node, elements: int, steps: int) -> bool:
    if any(one.numel() >= elements for one in tensors(node)):
        return True
    return steps > 0 and any(_is_broadcast(user, elements, steps - 1) for user in node.users if user.op != "output")
