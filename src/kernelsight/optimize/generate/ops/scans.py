"""Running sums and products. A program walks its axis a tile at a time, and carries the last value along."""

from torch.fx import Node

from kernelsight.optimize.generate.codegen import tiles
from kernelsight.optimize.generate.codegen.kernel import Axis, Kernel
from kernelsight.optimize.generate.codegen.lazy import Lazy, read, size_of
from kernelsight.optimize.generate.codegen.program import Program
from kernelsight.optimize.generate.codegen.sweeps import tiling_along
from kernelsight.optimize.generate.nodes import is_float, only_user, operator_name, shape_of
from kernelsight.optimize.graph.operators import arguments

# Each one's neutral value and its operator.
_SCANS = {"cumsum": ("0.0", "+"), "cumprod": ("1.0", "*")}
# In a larger tensor, torch does better where there would be few programs, or each would have little to do.
_SMALL = 2**20
_NARROWEST_TILE = 256


def claim(node: Node, program: Program) -> bool:
    """A scan between two flips of its axis runs backwards, and neither flip is made."""
    scan = only_user(node) if operator_name(node) == "flip" else node
    if scan is None or operator_name(scan) not in _SCANS or arguments(scan)["dtype"]:
        return False
    shape = shape_of(scan)
    if not (is_float(scan) and shape and shape[scan.args[1]] > 1):
        return False
    position, last = scan.args[1] % len(shape), scan if scan is node else only_user(scan)
    if last is None or not (scan is node or (_flips(node, position) and _flips(last, position))):
        return False
    if not _suits(shape, position):
        return False
    source = program.lazy(node.args[0])
    if source.lane:
        source = program.materialize(node.args[0])
    axis = source.axes[position]
    assert axis is not None
    program.bind(last, _scanned(program, source, axis, scan, backwards=scan is not node), covering=[node, scan])
    return True


def _flips(node: Node, position: int) -> bool:
    return operator_name(node) == "flip" and [axis % len(shape_of(node)) for axis in node.args[1]] == [position]


def _suits(shape: tuple[int, ...], position: int) -> bool:
    axes = [Axis("", size) for size in shape]
    beside = min(size_of(axes[position + 1 :]), 128)
    programs = size_of(axes) // shape[position] // beside
    return size_of(axes) <= _SMALL or (programs >= tiles.SMS and shape[position] * beside >= _NARROWEST_TILE)


def _scanned(program: Program, source: Lazy, axis: Axis, scan: Node, backwards: bool) -> Lazy:
    name = operator_name(scan)
    neutral, operator = _SCANS[name]
    tiling = tiling_along(source, [axis], tiles.tile_for(program, source.window) // 2)
    result = tiles.allocate(program, name, source.axes, source.order, str(scan.meta["val"].dtype))
    kernel = Kernel([*program.sizes, "carry", "place", "running", "inside"])
    index = tiles.begin_kernel(kernel, tiling) | kernel.unravel("program", tiling.outer)
    kernel.line("place = tl.arange(0, ROWS)[:, None].to(INDEX)")
    kernel.line(f"carry = tl.full([1, COLS], {neutral}, tl.float32)")
    with kernel.loop("start", f"range(0, {axis.name}, ROWS)", moves_rows=True):
        kernel.line(f"row = {axis.name} - 1 - start - place" if backwards else "row = start + place")
        kernel.line(f"row_mask = start + place < {axis.name}")
        index[axis] = "row"
        element, address = source.at(kernel, index), kernel.address(result, source.order, index)
        kernel.line("inside = row_mask & col_mask")
        kernel.line(f"running = carry {operator} tl.{name}(tl.where(inside, {element}, {neutral}), 0)")
        kernel.line(f"tl.store({address}, running{kernel.masked(address)})")
        kernel.line("carry = tl.sum(tl.where(place == ROWS - 1, running, 0.0), 0, keep_dims=True)")
    grid = [*(each.name for each in tiling.outer), *tiling.col_blocks]
    tiles.launch(program, kernel, tiling, grid, (*source.steps, f"reversed_{name}" if backwards else name))
    return read(result, source.axes, source.order)
