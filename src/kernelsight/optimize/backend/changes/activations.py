"""In training, an activation between two layers joins the first's forward GEMM and the second's backward one."""

from collections import Counter
from dataclasses import dataclass
from functools import cached_property, partial
from typing import Any

import torch
from torch._guards import tracing
from torch.fx import GraphModule, Node, map_arg
from torch.fx.experimental.proxy_tensor import make_fx
from torch.nn import functional

from kernelsight.optimize.backend.candidates import generated_files, operator_of
from kernelsight.optimize.backend.changes.linear import layers, operands_of
from kernelsight.optimize.backend.decision import Choices, digest
from kernelsight.optimize.backend.editing import is_undisturbed, substitute, sweep
from kernelsight.optimize.backend.regions import Region
from kernelsight.optimize.backend.timing import Stopwatch
from kernelsight.optimize.generate.nodes import operator_name
from kernelsight.optimize.generate.ops.pointwise import is_copy, is_pointwise
from kernelsight.optimize.graph.operators import value
from kernelsight.optimize.rewrites.building import call, linear, reshaped

FUSED = "fused"
_KEEP_VALUES = ("view", "reshape", "to")
_SAVED_PASSES = 3
"""Over the activations: a read going forward, and a write and a read going back."""


@dataclass(frozen=True)
class Pair:
    first: Node
    between: tuple[Node, ...]
    second: Node

    @cached_property
    def steps(self) -> list[Node]:
        return [node for node in self.between if operator_name(node) not in _KEEP_VALUES and not is_copy(node)]

    @cached_property
    def shapes(self) -> list[tuple[int, ...]]:
        """Of the rows, the first weight, its bias, the second's gradient, its weight, and the first's result."""
        layer, width, outputs = linear(self.first), value(self.first).shape[-1], value(self.second).shape[-1]
        assert layer
        rows, inputs = value(self.first).numel() // width, value(layer.source).shape[-1]
        return [(rows, inputs), (width, inputs), (width,), (rows, outputs), (outputs, width), (rows, width)]

    @cached_property
    def name(self) -> str:
        """The same for pairs that compute the same on the same sizes."""
        nodes = [self.first, *self.between]
        return digest(
            self.shapes, [(node.target, map_arg((node.args, node.kwargs), nodes.index)) for node in nodes[1:]]
        )

    def examples(self) -> list[torch.Tensor]:
        return [torch.empty(shape, dtype=value(self.first).dtype, device="meta") for shape in self.shapes]

    def operators(self) -> tuple[Any, Any] | None:
        """None if the generator does not know the activation's gradient."""
        ahead = _traced(self._ahead, self.examples()[:3], pre_dispatch=True)
        back = _traced(self._back, self.examples()[3:], pre_dispatch=False)
        if not all(is_pointwise(node) for node in back[1:]):
            return None
        regions = Region(ahead, kept=ahead[:1]), Region(back)
        files = [generated_files(region, lambda strategy: strategy.fuse_gemm)[:1] for region in regions]
        return (operator_of(regions[0], files[0][0]), operator_of(regions[1], files[1][0])) if all(files) else None

    def _activated(self, product: torch.Tensor) -> torch.Tensor:
        values = {self.first: product}
        for node in self.between:
            given = map_arg(node.args, values.__getitem__)
            values[node] = node.target(*given, **node.kwargs) if node in self.steps else given[0]
        return values[self.between[-1]]

    def _ahead(self, rows: Any, weight: Any, bias: Any) -> Any:
        return self._activated(torch.ops.aten.linear(rows, weight, bias))

    def _back(self, upstream: Any, weight: Any, product: Any) -> Any:
        of_activated = upstream @ weight
        with torch.enable_grad():
            return torch.autograd.grad(self._activated(product.requires_grad_()), product, of_activated)[0]


def pairs_of(module: GraphModule) -> list[Pair]:
    found = [_pair_from(node) for node, layer in layers(module) if layer.bias] if module.meta["trains"] else []
    return [pair for pair in found if pair and pair.steps and value(pair.first).element_size() == 2]


def gpu_pairs(module: GraphModule) -> list[Pair]:
    return [pair for pair in pairs_of(module) if value(pair.first).is_cuda]


def choose_pairs(module: GraphModule, stopwatch: Stopwatch) -> Choices:
    """Against cuBLAS with torch's GELU, which stands for any activation that Inductor makes one kernel of."""
    choices, pairs = {}, gpu_pairs(module)
    moved = Counter[str]()
    for pair in pairs:
        moved[pair.name] += _SAVED_PASSES * value(pair.first).nbytes
    for name, size in moved.most_common():
        pair = next(one for one in pairs if one.name == name)
        if stopwatch.left_s <= 0 or not stopwatch.is_worth_saving(stopwatch.pass_ns(size)):
            break
        if operators := pair.operators():
            with torch.no_grad():
                before = stopwatch.time_on(_apart, pair.examples())
                if stopwatch.faster(before, {FUSED: partial(_joined, *operators)}, pair.examples()):
                    choices[name] = FUSED
    return choices


def fuse_pairs(module: GraphModule, choices: Choices) -> list[str]:
    notes, known, taken = [], dict[str, Any](), set[Node]()
    for pair in [pair for pair in pairs_of(module) if pair.name in choices]:
        operators = known[pair.name] = known.get(pair.name) or pair.operators()
        if not operators or pair.first in taken:
            continue
        taken.add(pair.second)
        with module.graph.inserting_before(pair.second):
            source, *first = operands_of(pair.first, linear(pair.first))
            second = operands_of(pair.second, linear(pair.second))[1:]
            result = call(fused_pair, reshaped(source, pair.shapes[0]), *first, *second, *operators)
            substitute(pair.second, reshaped(result, value(pair.second).shape))
        names = ", ".join(dict.fromkeys(map(operator_name, pair.steps)))
        notes.append(f"Between two layers, {names} on {list(pair.shapes[-1])} and its gradient join the GEMMs")
    return notes


def fused_pair(*operands: Any) -> torch.Tensor:
    return _FusedPair.apply(*operands)


class _FusedPair(torch.autograd.Function):  # type: ignore[misc]
    @staticmethod
    def forward(ctx: Any, rows: Any, weight: Any, bias: Any, second: Any, last_bias: Any, ahead: Any, back: Any) -> Any:
        rows = rows.contiguous()  # Here Inductor fuses the copy, which the operator would make by itself.
        activated, product = ahead([rows, weight, bias])
        ctx.save_for_backward(rows, weight, second, product, activated)
        ctx.back = back
        return functional.linear(activated, second, last_bias)

    @staticmethod
    def backward(ctx: Any, upstream: Any) -> tuple[Any, ...]:
        rows, weight, second, product, activated = ctx.saved_tensors
        upstream = upstream.contiguous()
        [inner] = ctx.back([upstream, second, product])
        found = inner @ weight, inner.T @ rows, inner.sum(0), upstream.T @ activated, upstream.sum(0), None, None
        return tuple(one if needed else None for one, needed in zip(found, ctx.needs_input_grad, strict=True))


def _pair_from(first: Node) -> Pair | None:
    """What lies between must be pointwise, on nothing but the first's result, and needed by nothing else."""
    members, waiting = [first], set(first.users)
    while waiting and not (layer := linear(node := min(waiting))):
        is_plain = is_pointwise(node) or operator_name(node) in _KEEP_VALUES
        if not (is_plain and set(node.all_input_nodes) <= set(members) and _has_rows_of(node, first)):
            return None
        members.append(node)
        waiting = waiting - {node} | set(node.users)
    if len(waiting) != 1 or not layer or value(node).dtype != value(first).dtype or not is_undisturbed([first, node]):
        return None
    is_only = layer.source is members[-1] and set(node.all_input_nodes) & set(members) == {layer.source}
    return Pair(first, tuple(members[1:]), node) if is_only else None


def _has_rows_of(node: Node, first: Node) -> bool:
    own, wanted = value(node), value(first)
    return bool(own.shape[-1:] == wanted.shape[-1:] and own.is_floating_point() and own.element_size() >= 2)


def _traced(function: Any, examples: list[torch.Tensor], pre_dispatch: bool) -> tuple[Node, ...]:
    with tracing(None), torch.no_grad(), torch._C._DisableAutocast():
        module = make_fx(lambda *given: function(*given), tracing_mode="fake", pre_dispatch=pre_dispatch)(*examples)
    sweep(module)
    return tuple(node for node in module.graph.nodes if operator_name(node))


def _apart(rows: Any, weight: Any, bias: Any, upstream: Any, second: Any, product: Any) -> None:
    functional.gelu(functional.linear(rows, weight, bias))
    torch.ops.aten.gelu_backward(upstream @ second, product)


def _joined(ahead: Any, back: Any, *operands: Any) -> None:
    ahead(list(operands[:3]))
    back(list(operands[3:]))
