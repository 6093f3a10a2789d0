"""Rules on a module's class, for layers that Python spells out as arithmetic and reductions."""

from dataclasses import replace

from kernelsight.phases.matching import Rule, Table
from kernelsight.phases.rules.kernels import ACTIVATIONS, LOSSES, NORMALIZATIONS, SOFTMAXES

# These words mark a module that holds others: the residual addition in a `ConvReLUBlock` is no activation.
_CONTAINERS = "block model encoder decoder attention mlp ffn feed_forward conv linear dense net network head stage"

_LEAVES = (
    Rule("rope", "rotary rope"),
    *LOSSES,
    *NORMALIZATIONS,
    *SOFTMAXES,
    *ACTIVATIONS,
)

MODULES = Table(*(replace(rule, unless=f"{rule.unless} {_CONTAINERS}") for rule in _LEAVES))
