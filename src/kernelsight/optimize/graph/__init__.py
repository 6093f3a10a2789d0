"""A problem as a graph of operators, and a small twin of it that a CPU can run."""

from kernelsight.optimize.graph.tracing import Traced, aliases, mutates, tensors, trace
from kernelsight.optimize.graph.twin import largest_tensor, longer_sizes, resized, scaled_down, small_sizes

__all__ = [
    "Traced",
    "aliases",
    "largest_tensor",
    "longer_sizes",
    "mutates",
    "resized",
    "scaled_down",
    "small_sizes",
    "tensors",
    "trace",
]
