"""A convolution of few channels, such as a network's first, takes blocks of pixels as its channels.

Tensor cores then have full tiles to work on. A stride becomes a block, and so may several outputs along the last axis.
"""

import math
from collections.abc import Sequence
from typing import Any

import torch
from torch.fx import GraphModule, Node
from torch.nn import functional

from kernelsight.optimize.backend.changes.layout import convolutions, convolved_alone, inductors_layout
from kernelsight.optimize.backend.decision import Choices
from kernelsight.optimize.backend.editing import cast, signature, substitute
from kernelsight.optimize.backend.timing import Stopwatch
from kernelsight.optimize.generate.codegen.tiles import cdiv
from kernelsight.optimize.graph.operators import convolution, value
from kernelsight.optimize.graph.tracing import aten
from kernelsight.optimize.rewrites.building import call

FEW_CHANNELS = 16
CHANNEL_STEP = 8
FOLDED_CHANNELS = range(12, 65)
GROUPS = (1, 2, 4, 8, 16)


def foldable(module: GraphModule) -> list[Node]:
    found = [(node, conv) for node in convolutions(module) if (conv := convolution(node)) and not conv.transposed]
    plain = [(node, conv) for node, conv in found if conv.groups == 1 and set(conv.dilation) == {1}]
    return [node for node, conv in plain if value(conv.source).shape[1] <= FEW_CHANNELS and math.prod(conv.window) > 1]


def gpu_foldable(module: GraphModule) -> list[Node]:
    return [node for node in foldable(module) if value(node).is_cuda]


def choose_groups(module: GraphModule, stopwatch: Stopwatch) -> Choices:
    """By the convolutions alone, since either way one pass lays the input out."""
    choices = {}
    for name, node in {signature(node): node for node in gpu_foldable(module)}.items():
        conv = convolution(node)
        assert conv
        before = convolved_alone(node, inductors_layout(node), stopwatch)
        if not stopwatch.is_worth_saving(before / 2):
            continue
        operands = [torch.empty(value(one).shape, dtype=value(node).dtype, device="meta") for one in node.args[:2]]
        channels, times = operands[0].shape[1] * math.prod(conv.stride), {}
        for group in GROUPS:
            if channels * group in FOLDED_CHANNELS if group > 1 else max(conv.stride) > 1:
                examples = _operands(operands[0], operands[1], conv.stride, conv.padding, group)
                times[group] = stopwatch.time_on(lambda source, weight: _product(source.detach(), weight), examples)
        if times and stopwatch.is_worth_saving(before - min(times.values())):
            choices[name] = str(min(times, key=times.__getitem__))
    return choices


def fold_convolutions(module: GraphModule, choices: Choices) -> list[str]:
    notes = []
    for node in foldable(module):
        if (group := int(choices.get(signature(node), 0))) and (conv := convolution(node)):
            with module.graph.inserting_before(node):
                operands = [cast(one, value(node).dtype) for one in (conv.source, conv.weight, conv.bias)]
                result = call(folded, *operands[:2], conv.stride, conv.padding, group)
                rank = len(conv.stride)
                # As nodes of their own, these can join the region behind it.
                result = call(aten.add.Tensor, result, operands[2]) if conv.bias else result
                substitute(node, call(aten.permute.default, result, [0, rank + 1, *range(1, rank + 1)]))
            channels = value(conv.source).shape[1]
            notes.append(f"A convolution of {channels} channels has {channels * math.prod(conv.stride) * group}")
    return notes


def folded(source: Any, weight: Any, stride: Sequence[int], padding: Sequence[int], group: int) -> Any:
    """With no bias, and with the channels as the last axis."""
    width = (source.shape[-1] + 2 * padding[-1] - weight.shape[-1]) // stride[-1] + 1
    result = _product(*_operands(source, weight, stride, padding, group))
    return result.reshape(*result.shape[:-2], -1, len(weight))[..., :width, :].contiguous()


def _operands(source: Any, weight: Any, stride: Sequence[int], padding: Sequence[int], group: int) -> list[Any]:
    """Channels last. The weight is there once for each output of a group, shifted to that output's pixels."""
    blocks, around_source, after_weight = [], list[int](), list[int]()
    groups = [*[1] * (len(stride) - 1), group]
    for size, window, step, pad, count in zip(source.shape[2:], weight.shape[2:], stride, padding, groups, strict=True):
        block, outputs = step * count, (size + 2 * pad - window) // step + 1
        taps = cdiv(block - step + window, block)
        blocks.append(block)
        around_source[:0] = pad, (cdiv(outputs, count) + taps - 1) * block - size - pad
        after_weight[:0] = 0, taps * block - window
    padded = functional.pad(weight, [blocks[-1] - stride[-1], *after_weight[1:]])
    shifted = (
        padded.unfold(-1, weight.shape[-1] + after_weight[1], stride[-1]).flip(-2)
        if group > 1
        else padded[..., None, :]
    )
    operands = functional.pad(source, around_source), shifted.movedim(-2, 0).flatten(0, 1)
    return [_in_blocks(blocks, one) for one in operands]


def _in_blocks(blocks: list[int], tensor: Any) -> Any:
    split = [part for size, block in zip(tensor.shape[2:], blocks, strict=True) for part in (size // block, block)]
    outer, inner = range(2, 2 + len(split), 2), range(3, 2 + len(split), 2)
    tensor = tensor.reshape(*tensor.shape[:2], *split).permute(0, *outer, *inner, 1).flatten(1 + len(blocks))
    return functional.pad(tensor, [0, -tensor.shape[-1] % CHANNEL_STEP]).contiguous()


def _product(source: Any, weight: Any) -> Any:
    if math.prod(weight.shape[1:-1]) == 1:
        return functional.linear(source, weight.flatten(1))
    convolve = functional.conv2d if source.dim() == 4 else functional.conv3d
    return convolve(source.movedim(-1, 1), weight.movedim(-1, 1)).movedim(1, -1)
