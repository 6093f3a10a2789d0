"""Lays a grid of 2D tiles over some axes, and writes the kernel and its launch."""

import textwrap
from collections.abc import Sequence
from dataclasses import dataclass

from kernelsight.core.chips import CHIPS
from kernelsight.optimize.generate.codegen.host import Host
from kernelsight.optimize.generate.codegen.kernel import Axis, Kernel, product
from kernelsight.optimize.generate.codegen.lazy import Axes, Lazy, present, read, size_of
from kernelsight.optimize.generate.codegen.text import as_tuple, call, jit_function, words

SMS = CHIPS["h100"].sms
ENOUGH_PROGRAMS = 8 * SMS
MAX_GRID_Y = 65535
# A tile grows with a reduction that it holds whole. Beyond this it would take minutes to compile.
_LARGEST_TILE = 2**16
AxisRun = tuple[Axis, ...]
"""Axes that follow one another in memory, and so can be indexed as one."""


@dataclass(frozen=True)
class Tiling:
    """A program takes one position of `outer`, and a block of `rows` by a block of `cols`."""

    outer: AxisRun
    rows: AxisRun
    cols: AxisRun
    row_block: int
    col_block: int
    whole_cols: bool

    @property
    def col_blocks(self) -> list[str]:
        """The factor, if any, that the columns bring to the grid."""
        return [] if self.whole_cols else [f"cdiv({product(self.cols)}, {self.col_block})"]


@dataclass(frozen=True)
class Output:
    hint: str
    value: Lazy
    dtype: str = "torch.float32"
    # A tensor to overwrite, in place of a new one.
    into: str | None = None


def power_of_two(size: int) -> int:
    return 1 << (size - 1).bit_length()


def cdiv(size: int, block: int) -> int:
    return -(-size // block)


def block_for(size: int, limit: int) -> int:
    """The largest block that wastes little on the last one."""
    block = min(power_of_two(size), limit)
    while block > 32 and -size % block > size / 8:
        block //= 2
    return block


def tile_for(host: Host, window: int) -> int:
    return host.strategy.tile // min(power_of_two(window), 4)


def store(host: Host, outputs: Sequence[Output], order: Sequence[Axis] | None = None) -> list[Lazy]:
    """One kernel that puts values with the same axes in memory: in `order`, or else as their source lies."""
    first = outputs[0].value
    layout = tuple(axis for axis in first.order if axis in first.axes) if order is None else tuple(order)
    tiling = _tiling(first, layout, tile_for(host, first.window))
    kernel = Kernel(list(host.sizes))
    index = begin_kernel(kernel, tiling)
    row_blocks = f"tl.cdiv({product(tiling.rows)}, ROWS)"
    block = f"program % {row_blocks}" if tiling.outer else "program"
    kernel.line(f"row = {block} * ROWS + tl.arange(0, ROWS)[:, None]")
    kernel.line(f"row_mask = row < {product(tiling.rows)}")
    if tiling.outer:
        kernel.line(f"program //= {row_blocks}")
    index |= kernel.unravel("program", tiling.outer) | kernel.unravel("row", tiling.rows)
    values = [output.value.at(kernel, index) for output in outputs]
    tensors = [output.into or allocate(host, output.hint, first.axes, layout, output.dtype) for output in outputs]
    for tensor, value in zip(tensors, values, strict=True):
        address = kernel.address(tensor, layout, index) + ("" if tiling.rows else " + row")
        kernel.line(f"tl.store({address}, {value}{kernel.masked(address)})")
    grid = [*(axis.name for axis in tiling.outer), f"cdiv({product(tiling.rows)}, {tiling.row_block})"]
    steps = first.steps or ("copy" if layout == first.order else "transpose",)
    launch(host, kernel, tiling, grid + tiling.col_blocks, steps)
    return [read(tensor, first.axes, layout) for tensor in tensors]


def begin_kernel(kernel: Kernel, tiling: Tiling) -> dict[Axis, str]:
    size = product(tiling.cols)
    kernel.line("program = tl.program_id(0).to(INDEX)")
    if tiling.whole_cols:
        kernel.line("col = tl.arange(0, COLS)[None, :].to(INDEX)")
    else:
        kernel.line(f"col = program % tl.cdiv({size}, COLS) * COLS + tl.arange(0, COLS)[None, :]")
        kernel.line(f"program //= tl.cdiv({size}, COLS)")
    kernel.line(f"col_mask = col < {size}")
    return kernel.unravel("col", tiling.cols)


def allocate(host: Host, hint: str, axes: Axes, order: AxisRun, dtype: str) -> str:
    name = host.name(hint)
    arguments = [as_tuple(axis.name if axis else 1 for axis in axes)]
    if order != present(axes):
        units = [position for position, axis in enumerate(axes) if axis is None]
        arguments.append(as_tuple([*units, *(axes.index(axis) for axis in order)]))
    function = "torch.empty_permuted" if len(arguments) > 1 else "torch.empty"
    host.line(call(f"{name} = {function}", [*arguments, f"dtype={dtype}", f"device={host.example}.device"]))
    return name


def launch(host: Host, kernel: Kernel, tiling: Tiling, grid: Sequence[str], steps: Sequence[str]) -> None:
    body = kernel.body()
    used = words("\n".join(body))
    sizes = [size for size in host.sizes if size in used]
    name = host.name("_".join([*(steps if len(steps) <= 3 else [steps[0], "to", steps[-1]]), "kernel"]))
    blocks = {"ROWS": str(tiling.row_block), "COLS": str(tiling.col_block)}
    if tiling.whole_cols and tiling.cols:
        blocks["COLS"] = f"next_power_of_2({product(tiling.cols)})"
        host.require(f"{product(tiling.cols)} <= {max(tiling.col_block, _LARGEST_TILE // tiling.row_block)}")
    blocks = {block: size for block, size in blocks.items() if block in used}
    constants = [f"{constant}: tl.constexpr" for constant in (*sizes, *blocks, "INDEX")]
    layout = f"Rows run over {product(tiling.rows)}, columns over {product(tiling.cols)}."
    about = textwrap.fill(f'"""{", ".join(steps).capitalize()}. {layout}"""', 116)
    host.define(jit_function(name, [*kernel.pointers.values(), *constants], [about, *body]))

    elements = tiling.row_block * tiling.col_block
    options = [
        *(f"{block}={size}" for block, size in blocks.items()),
        call("INDEX=index_type", kernel.large or kernel.pointers, depth=3),
        f"num_warps={min(max(elements // 512, 4), 16)}",
    ]
    host.line(f"grid = ({' * '.join(grid) or 1},)")
    host.line(call(f"{name}[grid]", [*kernel.pointers, *sizes, *options]))
    host.note(f"{name}: {', '.join(steps)}.")


def runs(order: AxisRun, *others: AxisRun) -> list[AxisRun]:
    """`order`, cut wherever two neighbours are not neighbours in one of the others."""
    found: list[AxisRun] = []
    for axis in order:
        if found and all(other[other.index(found[-1][-1]) + 1 :][:1] == (axis,) for other in others):
            found[-1] += (axis,)
        else:
            found.append((axis,))
    return found


def _tiling(value: Lazy, layout: AxisRun, tile: int) -> Tiling:
    source = tuple(axis for axis in value.order if axis not in value.lane)
    # Parameters and statistics vary with the first two dimensions, and are cheap to load where those stand alone.
    apart = tuple(part for axis in source for part in _set_apart(axis, value.axes[:2]))
    groups = runs(source, value.order, layout, apart)
    if value.lane:
        cols, rows = value.lane, groups[-1] if groups else ()
        col_block = power_of_two(size_of(cols))
    else:
        cols = groups.pop() if len(groups) > 1 else ()
        turning = [group for group in groups if layout[-1] in group]
        rows = next(iter(turning or groups[-1:]), ())
        col_block = block_for(size_of(cols), 64 if turning else 1024)
    if size_of(rows) * size_of(cols) < 1024:
        rows = tuple(axis for axis in source if axis not in cols)
    row_block = block_for(size_of(rows), max(tile // col_block, 1))
    if not value.lane:
        col_block = max(col_block, block_for(size_of(cols), tile // row_block))
    while row_block * col_block > max(512, col_block) and size_of(value.order) < row_block * col_block * 2 * SMS:
        row_block //= 2
    outer = tuple(axis for axis in source if axis not in rows + cols)
    return Tiling(outer, rows, cols, row_block, col_block, whole_cols=bool(value.lane) or not cols)


def _set_apart(axis: Axis, leading: Axes) -> AxisRun:
    gap = Axis("", 1)
    return (gap, axis, gap) if axis in leading else (axis,)
