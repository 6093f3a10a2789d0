"""The pointwise operators behind a matrix product, printed for a 2D tile of its result."""

from dataclasses import dataclass, field

from torch.fx import Node

from kernelsight.optimize.generate.host import Names
from kernelsight.optimize.generate.nodes import operator_name, shape_of
from kernelsight.optimize.generate.pointwise import expression, is_pointwise
from kernelsight.optimize.generate.program import Program


@dataclass
class Epilogue:
    """`lines` turn the fp32 tile `acc` into the value of `last`, again in `acc`.

    They expect `rows` and `cols`, the tile's 1D indices into the result seen as an `M` by `N` matrix (all leading axes
    together, by the last), and one parameter for each key of `pointers`, whose values are the arguments to pass.
    """

    last: Node
    nodes: list[Node] = field(default_factory=list)
    lines: list[str] = field(default_factory=list)
    pointers: dict[str, str] = field(default_factory=dict)

    @property
    def operators(self) -> list[str]:
        return [operator_name(node) for node in self.nodes]


def epilogue(root: Node, program: Program) -> Epilogue:
    """The longest run of pointwise nodes after `root` of which only the last is needed elsewhere. It may be empty."""
    chain = _chain(root, program.reserved)
    program.reserved.update(chain)
    found = Epilogue(chain[-1] if chain else root, chain)
    name = Names(["acc", "rows", "cols"])
    variables = {root: "acc"}

    def variable(operand: Node) -> str:
        if operand not in variables:
            variables[operand] = name(f"{operand.target if operand.op == 'get_attr' else operand.name}_tile")
            pointer = f"{variables[operand]}_ptr"
            found.pointers[pointer] = program.tensor(operand)
            address = _address(shape_of(operand), shape_of(root))
            found.lines.append(f"{variables[operand]} = tl.load({pointer}{address}).to(tl.float32)")
        return variables[operand]

    for node in chain:
        value = expression(node, variable)
        variables[node] = "acc" if node is found.last else name(f"after_{operator_name(node)}")
        found.lines.append(f"{variables[node]} = {value}")
    return found


def _chain(root: Node, taken: set[Node]) -> list[Node]:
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
            if all(user in members for member in members[:-1] for user in member.users):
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
