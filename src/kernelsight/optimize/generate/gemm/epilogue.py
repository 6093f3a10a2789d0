"""What happens to a tile of a GEMM before it is stored: bias, pointwise operators, a group norm, a row's sum."""

from dataclasses import dataclass, field

from torch.fx import Node

from kernelsight.optimize.generate.codegen.host import Names
from kernelsight.optimize.generate.codegen.program import Program
from kernelsight.optimize.generate.codegen.text import as_tuple, number
from kernelsight.optimize.generate.gemm.match import Gemm
from kernelsight.optimize.generate.nodes import is_float, only_user, operator_name, shape_of
from kernelsight.optimize.generate.ops.pointwise import expression, is_pointwise
from kernelsight.optimize.graph.operators import arguments

# A reduced row leaves the kernel as one number for this many columns, whichever tile the autotuner picks.
STRETCH = 64
_WIDEST_GROUP = 128

_GROUP_NORM = """\
# Each group of {size} columns lies within one tile.
groups = tl.reshape(acc, (BLOCK_M, BLOCK_N // {size}, {size}))
groups -= tl.sum(groups, 2, keep_dims=True) / {size}
groups *= tl.rsqrt(tl.sum(groups * groups, 2, keep_dims=True) / {size} + {eps})
acc = tl.reshape(groups, (BLOCK_M, BLOCK_N))"""
_STRETCHES = f"""\
# Each stretch of {STRETCH} columns becomes one number, and the launcher combines those.
acc = tl.reshape(tl.where(cols[None, :] < N, acc, {{padding}}), (BLOCK_M, BLOCK_N // {STRETCH}, {STRETCH}))"""
_KEEPING = """\
product = acc.to(kept_ptr.dtype.element_ty)
tl.store(kept_ptr + rows[:, None].to(tl.int64) * N + cols[None, :], product, mask=inside)
acc = product.to(tl.float32)"""
_LOGSUMEXP = """\
top = finite_or_zero(tl.max(acc, 2))
acc = top + tl.log(tl.sum(tl.exp(acc - top[:, :, None]), 2))"""


@dataclass
class Epilogue:
    """`lines` turn the fp32 tile `acc` into the value of the last node, again in `acc`.

    They expect `rows` and `cols`, the tile's 1D indices into the result seen as an `M` by `N` matrix (all leading axes
    together, by the last), and one parameter for each key of `pointers`, whose values are the arguments to pass.
    """

    nodes: list[Node]
    lines: list[str] = field(default_factory=list)
    pointers: dict[str, str] = field(default_factory=dict)
    shapes: dict[str, str] = field(default_factory=dict)
    """For each of `pointers`, the shape that its loads take for granted, from the result's `shape`."""
    narrowest: int = STRETCH
    """The least `BLOCK_N` that `lines` work with."""
    combine: str = ""
    """Where rows are reduced, the expression that finishes them from `out`."""
    keeps_product: bool = False
    """Whether the model returns the GEMM's own result too, as for a backward pass. It goes to `kept_ptr`."""

    @property
    def operators(self) -> list[str]:
        return [name for name in map(operator_name, self.nodes) if name not in ("clone", "detach", "dropout")]

    def next_node(self) -> Node | None:
        """The one user of the result so far."""
        user = only_user(self.nodes[-1])
        return user if user and is_float(user) and user.args[0] is self.nodes[-1] else None

    def take(self, pointer: str, operand: Node, program: Program) -> None:
        self.pointers[pointer] = program.tensor(operand)
        sizes = shape_of(operand)
        self.shapes[pointer] = as_tuple(f"shape[{at}]" if sizes[at] > 1 else 1 for at in range(-len(sizes), 0))
        rows = shape_of(self.nodes[0])[:-1]
        if 1 in rows and any(size > 1 for size in sizes[:-1]):  # It is indexed by row, so no axis may broadcast.
            self.shapes[pointer] += f" and {pointer.removesuffix('_ptr')}.shape[:-1].numel() == M"

    def column_load(self, name: str, operand: Node, program: Program) -> str:
        self.take(f"{name}_ptr", operand, program)
        return f"tl.load({name}_ptr + cols, mask=cols < N).to(tl.float32)[None, :]"


def take_epilogue(gemm: Gemm, program: Program) -> Epilogue:
    found = Epilogue([gemm.node])
    _add_bias(found, gemm, program)
    _add_pointwise(found, program)
    if found.keeps_product:
        return found
    if _add_group_norm(found, gemm, program):
        _add_pointwise(found, program)
    _add_row_reduction(found)
    return found


def _add_bias(found: Epilogue, gemm: Gemm, program: Program) -> None:
    if gemm.alpha != 1:
        found.lines.append(f"acc *= {number(gemm.alpha)}")
    if gemm.bias is None:
        return
    if gemm.has_column_bias:
        value = found.column_load("bias", gemm.bias, program)
    else:
        found.take("bias_ptr", gemm.bias, program)
        value = "tl.load(bias_ptr + rows[:, None].to(tl.int64) * N + cols[None, :], mask=inside).to(tl.float32)"
    found.lines.append(f"acc += {value}" if gemm.beta == 1 else f"acc += {number(gemm.beta)} * {value}")


def _add_pointwise(found: Epilogue, program: Program) -> None:
    """The longest run of pointwise nodes of which only the last is needed elsewhere. It may be empty."""
    root = found.nodes[-1]
    may_keep = len(found.nodes) == 1
    chain = _chain(root, program.reserved, may_keep)
    if chain and any(user.op == "output" for user in root.users):
        found.keeps_product = True
        found.lines += _KEEPING.splitlines()
    program.reserved.update(chain)
    found.nodes += chain
    name = Names(["acc", "rows", "cols", "product"])
    variables = {root: "acc"}

    def variable(operand: Node) -> str:
        if operand not in variables and _is_unwritten(operand, root, program):
            value = expression(operand, variable)
            variables[operand] = name(f"other_{operator_name(operand)}")
            found.lines.append(f"{variables[operand]} = {value}")
        elif operand not in variables:
            variables[operand] = name(f"{operand.target if operand.op == 'get_attr' else operand.name}_tile")
            pointer = f"{variables[operand]}_ptr"
            found.take(pointer, operand, program)
            address = _address(shape_of(operand), shape_of(root))
            found.lines.append(f"{variables[operand]} = tl.load({pointer}{address}).to(tl.float32)")
        return variables[operand]

    for node in chain:
        value = expression(node, variable)
        variables[node] = "acc" if node is chain[-1] else name(f"after_{operator_name(node)}")
        found.lines.append(f"{variables[node]} = {value}")


def _is_unwritten(operand: Node, root: Node, program: Program) -> bool:
    """Whether it is a pointwise result that is not in memory, and that a tile can work out from what is."""
    shape = shape_of(root)
    if operand in program.reserved or not is_pointwise(operand) or shape_of(operand) != shape:
        return False
    if any(_address(shape_of(source), shape) is None for source in operand.all_input_nodes):
        return False
    return program.is_lazy(operand) and program.lazy(operand).stored is None


def _chain(root: Node, taken: set[Node], may_keep: bool) -> list[Node]:
    shape = shape_of(root)
    members, after = [root], {root}
    best: list[Node] = []
    for node in root.graph.nodes:
        if not after.intersection(node.all_input_nodes):
            continue
        others = [operand for operand in node.all_input_nodes if operand not in members]
        fits = node not in taken and is_pointwise(node) and shape_of(node) == shape and not after.intersection(others)
        after.add(node)
        if fits and all(_address(shape_of(operand), shape) is not None for operand in others):
            members.append(node)
            outside = [(member, user) for member in members[:-1] for user in member.users if user not in members]
            if all(may_keep and member is root and user.op == "output" for member, user in outside):
                best = members[1:]
    return best


def _address(operand: tuple[int, ...], result: tuple[int, ...]) -> str | None:
    """What follows the pointer in the load of a broadcast operand."""
    padded = (1,) * (len(result) - len(operand)) + operand
    by_col = bool(padded) and padded[-1] > 1
    if all(size == 1 for size in padded[:-1]):
        return " + cols[None, :], mask=cols[None, :] < N" if by_col else ""
    if padded[:-1] != result[:-1]:
        return None
    if by_col:
        return " + rows[:, None].to(tl.int64) * N + cols[None, :], mask=(rows[:, None] < M) & (cols[None, :] < N)"
    return " + rows[:, None], mask=rows[:, None] < M"


def _add_group_norm(found: Epilogue, gemm: Gemm, program: Program) -> bool:
    node = found.next_node()
    if node is None or operator_name(node) != "group_norm" or len(shape_of(node)) != 2:
        return False
    given = arguments(node)
    size = gemm.n // given["num_groups"]
    if size.bit_count() != 1 or not 1 < size <= _WIDEST_GROUP:
        return False
    found.nodes.append(node)
    found.narrowest = max(found.narrowest, size)
    found.lines += _GROUP_NORM.format(size=size, eps=number(given["eps"])).splitlines()
    for name, sign in (("weight", "*"), ("bias", "+")):
        if given[name] is not None:
            found.lines.append(f"acc {sign}= {found.column_load(f'norm_{name}', given[name], program)}")
    return True


def _add_row_reduction(found: Epilogue) -> None:
    node = found.next_node()
    if node is None or operator_name(node) not in ("sum", "mean", "logsumexp"):
        return
    name, given, rank = operator_name(node), arguments(node), len(shape_of(found.nodes[-1]))
    if [axis % rank for axis in given.get("dim") or []] != [rank - 1] or given.get("dtype"):
        return
    found.nodes.append(node)
    along = "-1, keepdim=True" if given["keepdim"] else "-1"
    if name == "logsumexp":
        found.lines += [*_STRETCHES.format(padding='float("-inf")').splitlines(), *_LOGSUMEXP.splitlines()]
        found.combine = f"out.logsumexp({along})"
    else:
        found.lines += _STRETCHES.format(padding="0.0").splitlines()
        found.lines.append("acc = tl.sum(acc, 2) / N" if name == "mean" else "acc = tl.sum(acc, 2)")
        found.combine = f"out.sum({along})"
