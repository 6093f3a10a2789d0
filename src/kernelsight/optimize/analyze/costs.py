"""Each operator's kind, arithmetic and memory traffic."""

import math
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

import torch
from torch.fx import Node, map_arg
from torch.utils._pytree import tree_map_only
from torch.utils.flop_counter import FlopCounterMode

from kernelsight.optimize.graph.operators import arguments, is_convolution, name_of, number, reduction, value
from kernelsight.optimize.graph.tracing import Traced, aliases, mutates, tensors

PRODUCTS = ("matmul", "conv", "attention")

_LEFT_OPERAND = {"linear": 0, "matmul": 0, "mm": 0, "bmm": 0, "mv": 0, "dot": 0, "addmm": 1, "baddbmm": 1}
_NAMED = {
    "norm": ("batch_norm", "instance_norm", "group_norm", "layer_norm", "rms_norm"),
    "softmax": ("softmax", "log_softmax"),
    "attention": ("scaled_dot_product_attention",),
    "reduction": ("cross_entropy_loss", "smooth_l1_loss", "mse_loss", "l1_loss", "kl_div", "triplet_margin_loss"),
    "scan": ("cumsum", "cumprod", "cummax", "cummin", "logcumsumexp"),
    # Those that PyTorch does not tag as pointwise, in one version or another.
    "pointwise": (
        *("add", "sub", "rsub", "mul", "div", "clamp", "minimum", "maximum", "where", "masked_fill", "triu", "tril"),
        *("gelu", "mish", "selu", "elu", "celu", "prelu", "relu6", "leaky_relu", "softplus", "log_sigmoid"),
        *("hardtanh", "hardswish", "hardsigmoid", "dropout", "to", "clone", "contiguous", "reshape", "flatten"),
    ),
}
_KINDS = {name: kind for kind, names in _NAMED.items() for name in names}


@dataclass(frozen=True, slots=True)
class Operator:
    node: Node
    kind: str
    """matmul, conv, attention, pointwise, reduction, pool, norm, softmax, scan or other."""
    flops: int
    """Of products alone, where a multiply-add is two. Beside its bytes, other arithmetic costs next to nothing."""
    reads: dict[Node, int]
    """Bytes, by the node that owns the memory."""
    writes: int

    @property
    def name(self) -> str:
        return name_of(self.node)

    @property
    def size(self) -> int:
        return sum(self.reads.values()) + self.writes

    @property
    def operands(self) -> list[torch.Tensor]:
        return [tensor for source in _sources(self.node) for tensor in tensors(source)]

    def precision(self, split: bool = False) -> str:
        """As PyTorch's stock settings have it: TF32 for fp32 convolutions, and not for other products."""
        dtype = value(self.node).dtype
        if dtype.itemsize != 4:
            return "fp64" if dtype.itemsize > 4 else "half"
        return "tf32" if self.kind == "conv" else "bf16x3" if split else "fp32"


def operators(traced: Traced) -> list[Operator]:
    """In order. Views, written numbers and a batch norm's counter cost nothing and are left out."""
    found = []
    for node in traced.nodes:
        if name_of(node) in ("", "broadcast_tensors") or not tensors(node) or number(node) is not None:
            continue
        if (node.args[0].op == "get_attr" and not value(node).dim()) if mutates(node) else aliases(node):
            continue
        reads: dict[Node, int] = {}
        for source in node.all_input_nodes:
            if number(source) is None:
                base = owner(source)
                reads[base] = min(reads.get(base, 0) + size_of(source), size_of(base))
        count = flops(node)
        found.append(Operator(node, _kind(node, count), count, reads, size_of(node)))
    return found


def owner(node: Node) -> Node:
    """The node that wrote what this one shows."""
    return owner(node.args[0]) if aliases(node) and not mutates(node) else node


def size_of(node: Node) -> int:
    """An axis that was broadcast takes no memory."""
    return sum(
        math.prod(size for size, stride in zip(each.shape, each.stride(), strict=True) if stride) * each.element_size()
        for each in tensors(node)
    )


def flops(node: Node) -> int:
    name, result = name_of(node), value(node)
    if name in _LEFT_OPERAND:
        return int(2 * result.numel() * value(node.args[_LEFT_OPERAND[name]]).shape[-1])
    if is_convolution(node):
        met = value(node.args[0]) if "transpose" in name else result
        return int(2 * met.numel() * math.prod(value(node.args[1]).shape[1:]))
    if name == "scaled_dot_product_attention":
        (queries, width), keys = value(node.args[0]).shape[-2:], value(node.args[1]).shape[-2]
        diagonal = min(queries, keys)
        masked = diagonal * keys - diagonal * (diagonal + 1) // 2 if arguments(node)["is_causal"] else 0
        return int(2 * math.prod(result.shape[:-2]) * (queries * keys - masked) * (width + result.shape[-1]))
    return _counted(node) if _kind(node, 0) == "other" else 0


def _counted(node: Node) -> int:
    """The products that PyTorch finds inside an operator such as einsum."""

    def hollow(tensor: torch.Tensor) -> torch.Tensor:
        return torch.empty(tensor.shape, dtype=tensor.dtype, device="meta")

    given: Any = map_arg((node.args, node.kwargs), lambda each: tree_map_only(torch.Tensor, hollow, each.meta["val"]))
    with FlopCounterMode(display=False) as counter, suppress(RuntimeError):
        node.target(*given[0], **given[1])
    return int(counter.get_total_flops())


def _kind(node: Node, count: int) -> str:
    name = name_of(node).removesuffix("_")
    if name in _KINDS:
        return _KINDS[name]
    if is_convolution(node):
        return "conv"
    if reduction(node):
        return "reduction"
    if "pool" in name:
        return "pool"
    if torch.Tag.pointwise in getattr(node.target, "tags", ()):
        return "pointwise"
    return "matmul" if count else "other"


def _sources(node: Node) -> list[Node]:
    found: list[Node] = []
    map_arg((node.args, node.kwargs), found.append)
    return found
