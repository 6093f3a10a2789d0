"""Sums, means, extremes, norms, logsumexp and softmax over any axes."""

import operator
from dataclasses import replace

from torch.fx import Node

from kernelsight.optimize.generate.codegen.kernel import product
from kernelsight.optimize.generate.codegen.lazy import Lazy, combined, reshaped
from kernelsight.optimize.generate.codegen.program import Program
from kernelsight.optimize.generate.codegen.text import grouped
from kernelsight.optimize.generate.codegen.tiles import Output, store
from kernelsight.optimize.generate.nodes import is_float, operator_name, shape_of
from kernelsight.optimize.generate.ops.reducing import exponentials, fits, reduced, reducible
from kernelsight.optimize.graph.operators import arguments

_KINDS = {"sum": "sum", "mean": "mean", "amax": "max", "max": "max", "amin": "min", "min": "min"}
_KINDS |= {name: name for name in ("logsumexp", "softmax", "log_softmax")} | {"linalg_vector_norm": "norm"}
_GLOBAL_POOLS = {
    f"adaptive_{pool}_pool{rank}d": kind for pool, kind in (("avg", "mean"), ("max", "max")) for rank in (1, 2, 3)
}


def claim(node: Node, program: Program) -> bool:
    name = operator_name(node)
    kind = _KINDS.get(name) or _GLOBAL_POOLS.get(name)
    if not kind:
        return False
    given = arguments(node)
    results = _values(node)
    if "other" in given or given.get("dtype") or given.get("ord", 2) not in (1, 2) or not results:
        return False
    rank = len(shape_of(given["self"])) if is_float(given["self"]) else 0
    if not rank:
        return False
    if name in _GLOBAL_POOLS:
        if any(size != 1 for size in given["output_size"]):
            return False
        dimensions = list(range(rank - int(name[-2]), rank))
    else:
        chosen = given.get("dim")
        dimensions = [each % rank for each in ([chosen] if isinstance(chosen, int) else chosen or range(rank))]

    if kind.endswith("softmax"):
        value = _softmax(program, given["self"], dimensions, kind)
    else:
        value = _reduction(program, given["self"], dimensions, f"l{given['ord']:g}" if kind == "norm" else kind)
        if not given.get("keepdim", name in _GLOBAL_POOLS):
            value = reshaped(value, tuple(axis for at, axis in enumerate(value.axes) if at not in dimensions))
    for result in results:
        program.bind(result, replace(value, steps=(*value.steps, kind)), covering=[node])
    return True


def _values(node: Node) -> list[Node]:
    """The nodes that hold the result; none if the indices of a maximum are needed too."""
    if is_float(node):
        return [node]
    users = list(node.users)
    return users if all(user.target is operator.getitem and user.args[1] == 0 for user in users) else []


def _reduction(program: Program, node: Node, dimensions: list[int], kind: str) -> Lazy:
    source, over = reducible(program, node, dimensions)
    if not over:
        return combined("size", "tl.abs({})", source) if kind in ("l1", "l2") else source
    match kind:
        case "logsumexp":
            return combined("logsumexp", "{} + tl.log({})", *exponentials(program, source, over, finite=True))
        case "mean":
            return combined("mean", f"{{}} / {grouped(product(over))}", reduced(program, source, over, "sum"))
        case "l1":
            return reduced(program, combined("size", "tl.abs({})", source), over, "sum")
        case "l2":
            squares = reduced(program, combined("square", "{0} * {0}", source), over, "sum")
            return combined("length", "tl.sqrt({})", squares)
    return reduced(program, source, over, kind)


def _softmax(program: Program, node: Node, dimensions: list[int], kind: str) -> Lazy:
    source, over = reducible(program, node, dimensions, twice=True)
    shift, total = exponentials(program, source, over, finite=False)
    if shift.lane and not fits(source, over):
        shift, total = store(program, [Output("shift", replace(shift, steps=("merge",))), Output("total", total)])
    if kind == "log_softmax":
        return combined(kind, "{} - {} - tl.log({})", source, shift, total)
    return combined(kind, "{} / {}", combined("weight", "tl.exp({} - {})", source, shift), total)
