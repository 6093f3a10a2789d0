"""Writes a self-contained Triton file from a traced graph.

`planner` walks the graph in order and offers each node to the modules in `planner.PATTERNS`. A pattern module has

    def claim(node: Node, program: Program) -> bool

which returns False, having changed nothing, or takes the node and writes the code for it:

    left = program.tensor(node.args[0])            # Host name of a contiguous tensor; computed now if need be.
    kernel = program.name("linear_relu_kernel")    # A name that nothing else in the file has.
    program.define(source)                         # Text for the top level of the file; repeats are dropped.
    program.line(f"{out} = torch.empty(...)")      # A statement of `ModelNew.fused_forward`.
    program.bind(relu, out, covering=[node])       # Where the result is, and which nodes are done with it.
    program.note("One kernel for linear and relu.")

`program.strategy` holds the choices to make. A module may also have `variants(traced, strategy) -> list[Strategy]`,
the settings of its own fields that are worth trying on this graph, best first (empty if it has nothing to claim).

`gemm` and `attention` work so. The patterns in `ops` launch nothing at first. They describe a tensor as a `Lazy`, a
recipe for one element, so that pointwise operators, pooling windows and short reductions pile up until something needs
the tensor in memory. Then `codegen.tiles` writes one kernel for the lot. A node that nobody claims is left to torch.

Whatever a pattern takes for granted of the sizes, it asserts, as with `program.require`. The file's `Guard` gives a
call that fails an assertion to the model's own code, and so any call that differs in what `graph.reads` saw read.
"""

from kernelsight.optimize.generate.planner import Generated, generate, strategies
from kernelsight.optimize.generate.strategy import Strategy

__all__ = ["Generated", "Strategy", "generate", "strategies"]
