"""`torch.compile(model, backend="kernelsight")`: Inductor, after the changes that measure faster on this machine."""

from kernelsight.optimize.backend.compiling import compile_graph, decisions
from kernelsight.optimize.backend.decision import Decision, Trial

__all__ = ["Decision", "Trial", "compile_graph", "decisions"]
