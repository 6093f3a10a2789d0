"""The mode to write kernels for."""

from kernelsight.optimize.graph.operators import draws
from kernelsight.optimize.graph.tracing import Traced, trace_watched


def as_judged(traced: Traced) -> Traced:
    """A model that is random only in training mode, as with dropout, is compared and timed in eval mode."""
    if not any(map(draws, traced.nodes)):
        return traced
    evaluating = trace_watched(traced.problem, traced.dtype, evaluating=True)
    return traced if any(map(draws, evaluating.nodes)) else evaluating
