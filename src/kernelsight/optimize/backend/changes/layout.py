"""Each convolution runs in its fastest layout. Inductor chooses one for a whole graph, and only in 2D."""

from functools import partial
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
_CHANNELS_LAST = {4: torch.channels_last, 5: torch.channels_last_3d}


def choose_layouts(module: GraphModule, stopwatch: Stopwatch) -> Choices:
    choices = {}
    for name, node in {signature(node): node for node in convolutions(module)}.items():
        examples = [value(one).to(value(node).dtype) for one in node.args[:2]]
        first, last = (
            [one.contiguous(memory_format=_format(node, each)) for one in examples] for each in (FIRST, LAST)
        )
        run = partial(_convolved, node)
        choices[name] = LAST if stopwatch.time_on(run, last) < stopwatch.time_on(run, first) else FIRST
    return choices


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


def _convolved(node: Node, source: torch.Tensor, weight: torch.Tensor) -> Any:
    return node.target(source, weight, None, *node.args[3:], **node.kwargs)
