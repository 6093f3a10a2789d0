"""The workload classes: 12 coarse (L1), 73 fine (L2), and the further phases that reports use.

Positions in `L1` and `L2` are the class ids of the KernelSight dataset schema, so their order is fixed.
"""

from dataclasses import dataclass
from typing import Literal

_SUFFIXES = {
    "matmul": "bmm gemm matvec",
    "conv": "conv1d_standard conv2d_depthwise conv2d_pointwise conv2d_standard conv3d_standard "
    "convtranspose1d convtranspose2d convtranspose3d",
    "activation": "elu gelu hardsigmoid hardswish hardtanh leaky_relu mish other relu selu sigmoid softplus "
    "softsign swish tanh",
    "normalization": "batchnorm frobeniusnorm groupnorm instancenorm l1norm l2norm layernorm rmsnorm",
    "softmax": "log_softmax logsumexp softmax",
    "pooling": "avg_pool global_avg_pool max_pool",
    "reduction": "argmax argmin cumprod cumsum max mean min prod sum",
    "attention": "scaled_dot_product",
    "loss": "cross_entropy hinge huber kldiv mse triplet_margin",
    "elementwise": "add bias_add cast clamp div mul residual_add scalar_multiplication scaling sub",
    "memory_movement": "copy embedding gather scatter transpose",
    "other": "dropout misc",
}

L1: tuple[str, ...] = tuple(_SUFFIXES)
L2_PARENT: dict[str, str] = {f"{l1}_{suffix}": l1 for l1, text in _SUFFIXES.items() for suffix in text.split()}
L2: tuple[str, ...] = tuple(L2_PARENT)

UNKNOWN = "unknown"
REPORT_ONLY: tuple[str, ...] = ("communication", "optimizer", "rope", "kv_cache", "sampling", "moe_routing")
PHASES: tuple[str, ...] = (*L1, *REPORT_ONLY, UNKNOWN)

LabelSource = Literal["marker", "operator", "name", "model", "none"]
"""Where a label came from, strongest first."""


@dataclass(frozen=True, slots=True)
class Label:
    """A phase, the finer class where the evidence gives one, and that evidence's kind."""

    l1: str
    l2: str | None
    source: LabelSource

    @classmethod
    def of(cls, name: str, source: LabelSource) -> "Label":
        """The label for a phase or an L2 class. Any other name raises `KeyError`."""
        if name in PHASES:
            return cls(name, None, source)
        return cls(L2_PARENT[name], name, source)


UNLABELLED = Label(UNKNOWN, None, "none")
