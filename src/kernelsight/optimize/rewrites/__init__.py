"""Rewrites that are exact in real arithmetic, for any inputs and parameters. Rounding may differ.

Weights that a rule derives are nodes of the graph, computed from the model's parameters in every call.
"""

from dataclasses import replace

import torch
from torch.fx import GraphModule, Node

from kernelsight.optimize.graph.bounds import changes_in_place
from kernelsight.optimize.graph.operators import alike, depends_on_inputs, name_of, reduction, value
from kernelsight.optimize.graph.tracing import Traced, aliases, aten, copied, has_effect, owner, prune
from kernelsight.optimize.rewrites import folding, identities, pooling, sums
from kernelsight.optimize.rewrites.building import Rule, call

_COUNTING = (sums.sum_through_layer, pooling.pool_through_layer)
# Each stage is one walk over the graph. Folding comes late, so as not to scale weights about to shrink, and may then
# bring a layer next to its sum.
_STAGES: tuple[tuple[Rule, ...], ...] = (
    (identities.needless_copy, identities.neutral_number, identities.reduction_of_one, identities.idle_clamp),
    _COUNTING,
    (identities.added_to_itself, identities.merged_numbers, identities.neutral_number),
    (folding.frozen_batch_norm, folding.channel_step),
    _COUNTING,
)


def rewritten(traced: Traced) -> tuple[Traced, list[str]]:
    """A new trace, and a sentence for each change. With no change, `traced` itself."""
    module = copied(traced.module)
    changes, counts_positions = rewrite_graph(module)
    if not changes:
        return traced, []
    return replace(traced, module=module, counts_positions=counts_positions, rewritten=True), changes


def rewrite_graph(module: GraphModule) -> tuple[list[str], bool]:
    """In place. Gives a sentence for each change, and whether any rests on the inputs' sizes."""
    if changes_in_place(list(module.graph.nodes)):
        return [], False
    changes, counts_positions = [], False
    for rules in _STAGES:
        for node in module.graph.nodes:
            reduces = name_of(node) == "getitem" or reduction(node) is not None
            if change := _rewrite(node, rules):
                changes.append(change)
                counts_positions |= rules is _COUNTING or reduces
                module.graph.eliminate_dead_code(has_effect)
    prune(module)
    return changes, counts_positions


def _rewrite(node: Node, rules: tuple[Rule, ...]) -> str | None:
    result = node.meta.get("val")
    if not (name_of(node) and isinstance(result, torch.Tensor) and result.is_floating_point()):
        return None
    if not (result.numel() and depends_on_inputs(node)):
        return None
    # New nodes go after this one, where the walk meets them next.
    with node.graph.inserting_before(node.next):
        for rule in rules:
            if not (found := rule(node)):
                continue
            replacement, change = found
            assert alike(replacement, node), change
            # A caller may write to what it gets, so that must not become the input itself.
            if _is_returned(node) and not name_of(owner(replacement)):
                return None
            if result.is_contiguous() and not value(replacement).is_contiguous():
                replacement = call(aten.contiguous.default, replacement)
            node.replace_all_uses_with(replacement)
            return change
    return None


def _is_returned(node: Node) -> bool:
    return any(user.op == "output" or (aliases(user) and _is_returned(user)) for user in node.users)
