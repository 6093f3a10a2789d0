"""The gradient of a depthwise convolution's input is a forward convolution too, which cuDNN may run faster."""

from functools import partial
from typing import Any

import torch
from torch.fx import GraphModule, Node

from kernelsight.optimize.backend.changes.layout import convolutions
from kernelsight.optimize.backend.decision import Choices
from kernelsight.optimize.backend.editing import cast, signature, substitute
from kernelsight.optimize.backend.timing import Stopwatch
from kernelsight.optimize.graph.operators import Convolution, convolution, value
from kernelsight.optimize.graph.tracing import aten
from kernelsight.optimize.rewrites.building import call

FLIPPED = "flipped"


def flippable(module: GraphModule) -> list[Node]:
    return [node for node in convolutions(module) if module.meta["trains"] and _is_flippable(convolution(node))]


def choose_flips(module: GraphModule, stopwatch: Stopwatch) -> Choices:
    saved, total = dict[str, float](), 0.0
    for node in flippable(module):
        if (name := signature(node)) not in saved:
            saved[name] = _saved_ns(node, stopwatch)
        total += max(saved[name], 0)
    return {name: FLIPPED for name in saved if saved[name] > 0} if stopwatch.is_worth_saving(total) else {}


def flip_gradients(module: GraphModule, choices: Choices) -> list[str]:
    notes = []
    for node in flippable(module):
        if signature(node) in choices and (conv := convolution(node)):
            with module.graph.inserting_before(node):
                operands = [cast(one, value(node).dtype) for one in (conv.source, conv.weight, conv.bias)]
                substitute(node, call(depthwise, *operands, conv.padding))
            notes.append(f"A depthwise convolution of {conv.window} takes its input's gradient with a flipped weight")
    return notes


def depthwise(source: Any, weight: Any, bias: Any, padding: list[int]) -> Any:
    result = _Depthwise.apply(source, weight, padding)
    return result if bias is None else result + bias[:, None, None]


class _Depthwise(torch.autograd.Function):  # type: ignore[misc]
    @staticmethod
    def forward(ctx: Any, source: Any, weight: Any, padding: list[int]) -> Any:
        ctx.save_for_backward(source, weight)
        ctx.padding = padding
        return torch.conv2d(source, weight, padding=padding, groups=len(weight))

    @staticmethod
    def backward(ctx: Any, upstream: Any) -> tuple[Any, ...]:
        operands = upstream, *ctx.saved_tensors
        return _by_flipping(ctx.padding, *operands), _stock(ctx.padding, [False, True, False], *operands)[1], None


def _is_flippable(conv: Convolution | None) -> bool:
    if not conv or conv.transposed or (conv.stride, conv.dilation) != ([1, 1], [1, 1]):
        return False
    is_depthwise = 1 < conv.groups == len(value(conv.weight)) == value(conv.source).shape[1]
    return is_depthwise and all(pad < size for pad, size in zip(conv.padding, conv.window, strict=True))


def _saved_ns(node: Node, stopwatch: Stopwatch) -> float:
    conv = convolution(node)
    assert conv
    examples = [value(one).to(value(node).dtype) for one in (node, conv.source, conv.weight)]
    examples = [one.contiguous(memory_format=torch.channels_last) for one in examples]
    with torch.no_grad():
        stock = stopwatch.time_on(partial(_stock, conv.padding, [True, False, False]), examples)
        return stock - stopwatch.time_on(partial(_by_flipping, conv.padding), examples)


def _by_flipping(padding: list[int], upstream: Any, _: Any, weight: Any) -> Any:
    rest = [size - 1 - pad for size, pad in zip(weight.shape[2:], padding, strict=True)]
    return torch.conv2d(upstream, weight.flip(2, 3), padding=rest, groups=len(weight))


def _stock(padding: list[int], wanted: list[bool], upstream: Any, source: Any, weight: Any) -> Any:
    settings = [1, 1], padding, [1, 1], False, [0, 0], len(weight)
    return aten.convolution_backward(upstream, source, weight, None, *settings, wanted)
