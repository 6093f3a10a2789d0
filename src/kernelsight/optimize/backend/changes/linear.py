"""Changes to linear layers: sizes that fast GEMMs take, and one GEMM for layers that share their input."""

from collections import defaultdict
from operator import getitem

from torch.fx import GraphModule, Node

from kernelsight.optimize.backend.decision import Choices
from kernelsight.optimize.backend.editing import calls, cast, is_undisturbed, substitute
from kernelsight.optimize.graph.operators import value
from kernelsight.optimize.graph.tracing import aten
from kernelsight.optimize.rewrites.building import LAYERS, Linear, call, linear

ALIGNMENT_BYTES = 16
PADDED_TO = 64
MIN_PADDED = 256
"""A smaller size would grow by too large a share, and its GEMM is too short to matter."""


def pad_layers(module: GraphModule, _: Choices) -> list[str]:
    notes = []
    for node, layer in layers(module):
        result = value(node)
        sizes = value(layer.source).shape[-1], result.shape[-1]
        is_misaligned = [size >= MIN_PADDED and size * result.element_size() % ALIGNMENT_BYTES != 0 for size in sizes]
        if not any(is_misaligned):
            continue
        inputs, outputs = (-size % PADDED_TO * odd for size, odd in zip(sizes, is_misaligned, strict=True))
        with module.graph.inserting_before(node):
            source, weight, bias = operands_of(node, layer)
            padded = _padded(source, inputs), _padded(weight, inputs, outputs), bias and _padded(bias, outputs)
            substitute(node, call(aten.slice.Tensor, call(aten.linear.default, *padded), -1, 0, sizes[1]))
        notes.append(f"A layer of {sizes[0]} to {sizes[1]} is padded to {sizes[0] + inputs} to {sizes[1] + outputs}")
    return notes


def merge_projections(module: GraphModule, _: Choices) -> list[str]:
    siblings = defaultdict(list)
    for node, layer in layers(module):
        # Only weights that are inputs of the graph are sure to exist before the first of the layers.
        if all(one is None or one.op == "placeholder" for one in (layer.weight, layer.bias)):
            siblings[layer.source, value(node).dtype, layer.bias is None].append(node)
    notes = []
    for nodes in siblings.values():
        if len(nodes) < 2 or not is_undisturbed(nodes):
            continue
        widths = [value(node).shape[-1] for node in nodes]
        with module.graph.inserting_before(nodes[0]):
            sources, weights, biases = zip(*(operands_of(node, linear(node)) for node in nodes), strict=True)
            bias = biases[0] and call(aten.cat.default, list(biases))
            merged = call(aten.linear.default, sources[0], call(aten.cat.default, list(weights)), bias)
            parts = call(aten.split_with_sizes.default, merged, widths, -1)
            for at, node in enumerate(nodes):
                substitute(node, call(getitem, parts, at))
        notes.append(f"{len(nodes)} layers on one input, with {' + '.join(map(str, widths))} outputs, are one GEMM")
    return notes


def operands_of(node: Node, layer: Linear | None) -> tuple[Node, Node, Node | None]:
    """As `linear` takes them, in the type that it computes in."""
    assert layer
    weight, dtype = call(aten.t.default, layer.weight) if layer.outputs else layer.weight, value(node).dtype
    return cast(layer.source, dtype), cast(weight, dtype), cast(layer.bias, dtype)


def layers(module: GraphModule) -> list[tuple[Node, Linear]]:
    found = [(node, linear(node)) for node in calls(module, *LAYERS) if node.users]
    return [(node, layer) for node, layer in found if layer and value(node).is_floating_point()]


def _padded(node: Node, *amounts: int) -> Node:
    """With zeros after its last axis, and then after the one before that."""
    ends = [end for amount in amounts for end in (0, amount)]
    return call(aten.constant_pad_nd.default, node, ends) if any(amounts) else node
