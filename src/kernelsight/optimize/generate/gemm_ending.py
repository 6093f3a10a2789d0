"""What happens to a tile of a product before it is stored: bias, pointwise operators, a group norm, a row's sum."""

from dataclasses import dataclass, field

from torch.fx import Node

from kernelsight.optimize.generate.epilogue import epilogue
from kernelsight.optimize.generate.gemm_product import Product
from kernelsight.optimize.generate.nodes import arguments, is_float, operator_name, shape_of
from kernelsight.optimize.generate.program import Program
from kernelsight.optimize.generate.text import number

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
_LOGSUMEXP = """\
top = finite_or_zero(tl.max(acc, 2))
acc = top + tl.log(tl.sum(tl.exp(acc - top[:, :, None]), 2))"""


@dataclass
class Ending:
    """Like an `Epilogue`: `lines` work on `acc`, and `pointers` has the argument for each parameter they need."""

    nodes: list[Node]
    lines: list[str] = field(default_factory=list)
    pointers: dict[str, str] = field(default_factory=dict)
    narrowest: int = STRETCH
    """The least `BLOCK_N` that `lines` work with."""
    combine: str = ""
    """Where rows are reduced, the expression that finishes them from `out`."""

    @property
    def operators(self) -> list[str]:
        return [name for name in map(operator_name, self.nodes) if name not in ("clone", "detach", "dropout")]

    def next_node(self) -> Node | None:
        """The one user of the result so far."""
        users = list(self.nodes[-1].users)
        return users[0] if len(users) == 1 and is_float(users[0]) and users[0].args[0] is self.nodes[-1] else None

    def column_load(self, name: str, argument: str) -> str:
        self.pointers[f"{name}_ptr"] = argument
        return f"tl.load({name}_ptr + cols, mask=cols < N).to(tl.float32)[None, :]"


def has_plain_bias(product: Product) -> bool:
    """None, one for each column, or one for each element."""
    return product.bias is None or _is_by_column(product) or shape_of(product.bias) == shape_of(product.node)


def ending(product: Product, program: Program) -> Ending:
    found = Ending([product.node])
    _add_bias(found, product, program)
    _add_pointwise(found, program)
    if _add_group_norm(found, product, program):
        _add_pointwise(found, program)
    _add_row_reduction(found)
    return found


def _is_by_column(product: Product) -> bool:
    return product.bias is not None and shape_of(product.bias)[-1:] == (product.bias.meta["val"].numel(),) == (
        product.n,
    )


def _add_bias(found: Ending, product: Product, program: Program) -> None:
    if product.alpha != 1:
        found.lines.append(f"acc *= {number(product.alpha)}")
    if product.bias is None:
        return
    if _is_by_column(product):
        value = found.column_load("bias", program.tensor(product.bias))
    else:
        found.pointers["bias_ptr"] = program.tensor(product.bias)
        value = "tl.load(bias_ptr + rows[:, None].to(tl.int64) * N + cols[None, :], mask=inside).to(tl.float32)"
    found.lines.append(f"acc += {value}" if product.beta == 1 else f"acc += {number(product.beta)} * {value}")


def _add_pointwise(found: Ending, program: Program) -> None:
    tail = epilogue(found.nodes[-1], program)
    found.nodes += tail.nodes
    found.lines += tail.lines
    found.pointers |= tail.pointers


def _add_group_norm(found: Ending, product: Product, program: Program) -> bool:
    node = found.next_node()
    if node is None or operator_name(node) != "group_norm" or len(shape_of(node)) != 2:
        return False
    given = arguments(node)
    size = product.n // given["num_groups"]
    if size.bit_count() != 1 or not 1 < size <= _WIDEST_GROUP:
        return False
    found.nodes.append(node)
    found.narrowest = max(found.narrowest, size)
    found.lines += _GROUP_NORM.format(size=size, eps=number(given["eps"])).splitlines()
    for name, sign in (("weight", "*"), ("bias", "+")):
        if given[name] is not None:
            found.lines.append(f"acc {sign}= {found.column_load(f'norm_{name}', program.tensor(given[name]))}")
    return True


def _add_row_reduction(found: Ending) -> None:
    node = found.next_node()
    if node is None or (name := operator_name(node)) not in ("sum", "mean", "logsumexp"):
        return
    given, rank = arguments(node), len(shape_of(found.nodes[-1]))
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
