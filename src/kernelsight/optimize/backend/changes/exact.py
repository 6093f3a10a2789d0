"""`optimize`'s exact rewrites, which tell a model's own tensors from its inputs by their being attributes."""

from torch.fx import Graph, GraphModule, Node

from kernelsight.optimize.backend.captured import placeholders
from kernelsight.optimize.backend.decision import Choices
from kernelsight.optimize.backend.editing import is_switch
from kernelsight.optimize.backend.regions import is_product
from kernelsight.optimize.graph.operators import name_of, value
from kernelsight.optimize.rewrites import rewrite_graph


def rewrite_exactly(module: GraphModule, _: Choices) -> list[str]:
    if any(map(is_switch, module.graph.nodes)):
        return []
    before, inputs = _heavy_calls(module), placeholders(module)
    held = {node for node in inputs if node.meta["is_static"]}
    # The rewrites would drop one that they no longer need, and the graph must keep its inputs.
    graph, copies = Graph(), dict[Node, Node]()
    for node in inputs:
        copies[node] = graph.get_attr(node.name) if node in held else graph.placeholder(node.name)
        copies[node].meta = dict(node.meta)
    graph.output(graph.graph_copy(module.graph, copies))
    constants = {node.target: getattr(module, node.target) for node in module.graph.find_nodes(op="get_attr")}
    notes = rewrite_graph(GraphModule(constants | {node.name: value(node) for node in held}, graph))[0]

    restored, originals = Graph(), dict[Node, Node]()
    for node in inputs:
        originals[copies[node]] = restored.node_copy(node)
    restored.output(restored.graph_copy(graph, originals))
    module.graph = restored
    # Inductor makes a factor or a frozen batch norm part of the next kernel, at no cost.
    return [note.rstrip(".") for note in notes] if _heavy_calls(module) != before else []


def _heavy_calls(module: GraphModule) -> list[tuple[str, object, object]]:
    products = filter(is_product, module.graph.nodes)
    return [(name_of(node), value(node).shape, value(node.args[1]).shape) for node in products]
