"""Each convolution runs in its fastest layout. Inductor chooses one for a whole graph, and only in 2D."""

from typing import Any

import torch
from torch.fx import GraphModule, Node

from kernelsight.optimize.backend.decision import Choices
from kernelsight.optimize.backend.editing import signature, substitute
from kernelsight.optimize.backend.timing import Stopwatch
from kernelsight.optimize.graph.operators import convolution, value
from kernelsight.optimize.graph.tracing import aten
from kernelsight.optimize.rewrites.building import call

LAST, FIRST = "channels-last", "channels-first"
SURENESS = 5
"""Inductor's own choice is lost for the whole graph, so the gain must be this many times the least that counts."""
_CHANNELS_LAST = {4: torch.channels_last, 5: torch.channels_last_3d}


def choose_layouts(module: GraphModule, stopwatch: Stopwatch) -> Choices:
    """Nothing, unless that would save more than the passes that it adds."""
    choices, saved, times = {}, 0.0, dict[str, dict[str, float]]()
    for node in convolutions(module):
        if (name := signature(node)) not in times:
            times[name] = {layout: convolved_alone(node, layout, stopwatch) for layout in (FIRST, LAST)}
        choices[name] = min(times[name], key=times[name].__getitem__)
        if choices[name] != (usual := inductors_layout(node)):
            copies = stopwatch.pass_ns(2 * value(node.args[0]).nbytes + value(node).nbytes)
            saved += max(times[name][usual] - times[name][choices[name]] - copies, 0)
    return choices if stopwatch.is_worth_saving(saved / SURENESS) else {}


def inductors_layout(node: Node) -> str:
    """As a rule."""
    return LAST if value(node).dim() == 4 else FIRST


def convolved_alone(node: Node, layout: str, stopwatch: Stopwatch) -> float:
    """Nanoseconds. The gradient of a model's input is seldom wanted."""
    examples = [
        value(one).to(value(node).dtype).contiguous(memory_format=_format(node, layout)) for one in node.args[:2]
    ]

    def convolved(source: torch.Tensor, weight: torch.Tensor) -> Any:
        source = source.detach() if node.args[0].op == "placeholder" else source
        return node.target(source, weight, None, *node.args[3:], **node.kwargs)

    return stopwatch.time_on(convolved, examples)


def set_layouts(module: GraphModule, choices: Choices) -> list[str]:
    notes = []
    for node in convolutions(module):
        # An earlier change may have made a convolution that was not timed.
        layout = choices.get(signature(node), LAST)
        with module.graph.inserting_before(node):
            laid_out = [
                call(aten.contiguous.default, one, memory_format=_format(node, layout)) for one in node.args[:2]
            ]
            substitute(node, call(node.target, *laid_out, *node.args[2:], **node.kwargs))
        notes.append(f"A convolution runs {layout}")
    return notes


def convolutions(module: GraphModule) -> list[Node]:
    return [node for node in module.graph.nodes if convolution(node) and value(node).dim() in _CHANNELS_LAST]


def _format(node: Node, layout: str) -> torch.memory_format:
    return _CHANNELS_LAST[value(node).dim()] if layout == LAST else torch.contiguous_format
