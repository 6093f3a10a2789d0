"""Kernels for reductions too long for a tile. Programs sweep shares of the rows and leave partial results."""

from collections.abc import Sequence
from dataclasses import dataclass

from kernelsight.optimize.generate.codegen import tiles
from kernelsight.optimize.generate.codegen.functions import NEUTRAL, REDUCE
from kernelsight.optimize.generate.codegen.kernel import Axis, Kernel, product
from kernelsight.optimize.generate.codegen.lazy import Lazy, present, read, size_of
from kernelsight.optimize.generate.codegen.program import Program
from kernelsight.optimize.generate.codegen.tiles import ENOUGH_PROGRAMS, AxisRun, Tiling, cdiv, power_of_two

_FULL = "tl.full([ROWS, COLS], {}, tl.float32)"
_LOWEST = NEUTRAL["max"]


@dataclass(frozen=True)
class Reducer:
    """The statements before, in and after the loop, where `{}` is a tile of values, and the results that they leave."""

    variables: Sequence[str]
    before: Sequence[str]
    inside: Sequence[str]
    after: Sequence[str]
    results: Sequence[str]


def _plain(name: str, step: str) -> Reducer:
    return Reducer(
        ["running", f"part_{name}"],
        [f"running = {_FULL.format(NEUTRAL[name])}"],
        [step.format(f"tl.where(row_mask, {{}}, {NEUTRAL[name]})")],
        [f"part_{name} = {REDUCE[name].format('running', 0)}"],
        [f"part_{name}"],
    )


REDUCERS = {
    "sum": _plain("sum", "running += {}"),
    "max": _plain("max", "running = maximum(running, {})"),
    "min": _plain("min", "running = minimum(running, {})"),
    "exponentials": Reducer(
        ["peak", "scaled", "value", "higher", "shift", "part_peak", "part_scaled"],
        [f"peak = {_FULL.format(_LOWEST)}", f"scaled = {_FULL.format(0.0)}"],
        [
            f"value = tl.where(row_mask, {{}}, {_LOWEST})",
            "higher = tl.maximum(peak, value)",
            "shift = finite_or_zero(higher)",
            "scaled = scaled * tl.exp(peak - shift) + tl.exp(value - shift)",
            "peak = higher",
        ],
        [
            "part_peak = tl.max(peak, axis=0, keep_dims=True)",
            "part_scaled = tl.sum(scaled * tl.exp(peak - finite_or_zero(part_peak)), axis=0, keep_dims=True)",
        ],
        ["part_peak", "part_scaled"],
    ),
    "moments": Reducer(
        ["count", "mean", "squares", "delta", "part_count", "part_mean", "part_squares"],
        ["count = tl.zeros([ROWS, 1], tl.float32)", f"mean = {_FULL.format(0.0)}", f"squares = {_FULL.format(0.0)}"],
        [
            "# Welford's update, in each slot of the tile.",
            "count += tl.where(row_mask, 1.0, 0.0)",
            "delta = tl.where(row_mask, {} - mean, 0.0)",
            "mean += delta * (1.0 / tl.maximum(count, 1.0))",
            "squares += tl.where(row_mask, delta * ({} - mean), 0.0)",
        ],
        [
            "part_count = tl.sum(count, axis=0, keep_dims=True)",
            "part_mean = tl.sum(count * mean, axis=0, keep_dims=True) / part_count",
            "squares += count * (mean - part_mean) * (mean - part_mean)",
            "part_squares = tl.sum(squares, axis=0, keep_dims=True)",
        ],
        ["part_count", "part_mean", "part_squares"],
    ),
}


def sweep(program: Program, source: Lazy, over: Sequence[Axis], kind: str) -> list[Lazy]:
    """The reducer's results. They have one more dimension than `source`, last, for the programs that shared it."""
    reducer = REDUCERS[kind]
    # Each running value takes registers.
    tiling = tiling_along(source, over, min(tiles.tile_for(program, source.window), program.strategy.tile // 2))
    grid = [*(axis.name for axis in tiling.outer), *tiling.col_blocks]
    blocks = cdiv(size_of(tiling.rows), tiling.row_block)
    programs = size_of(tiling.outer) * (1 if tiling.whole_cols else cdiv(size_of(tiling.cols), tiling.col_block))
    count = min(cdiv(blocks, 4), cdiv(4 * ENOUGH_PROGRAMS, programs))
    splits = None
    if count > 1:
        most = f"cdiv({product(tiling.rows)}, {4 * tiling.row_block})"
        wanted = f"cdiv({4 * ENOUGH_PROGRAMS}, {' * '.join(grid) or 1})"
        splits = program.axis("SPLITS", count, f"min({most}, {wanted})")

    kernel = Kernel([*program.sizes, *reducer.variables])
    index = tiles.begin_kernel(kernel, tiling)
    steps = f"0, {product(tiling.rows)}, ROWS"
    if splits:
        kernel.line(f"split = program % {splits.name}")
        kernel.line(f"program //= {splits.name}")
        index[splits] = "split"
        steps = f"split * ROWS, {product(tiling.rows)}, {splits.name} * ROWS"
    index |= kernel.unravel("program", tiling.outer)
    for line in reducer.before:
        kernel.line(line)
    with kernel.loop("start", f"range({steps})", moves_rows=True):
        kernel.line("row = start + tl.arange(0, ROWS)[:, None].to(INDEX)")
        kernel.line(f"row_mask = row < {product(tiling.rows)}")
        value = source.at(kernel, index | kernel.unravel("row", tiling.rows))
        for line in reducer.inside:
            kernel.line(line.format(value))
    for line in reducer.after:
        kernel.line(line)

    axes = (*(None if axis in over else axis for axis in source.axes), splits)
    results = []
    for result in reducer.results:
        tensor = tiles.allocate(program, result, axes, present(axes), "torch.float32")
        address = kernel.address(tensor, present(axes), index)
        if "col" in kernel.depends(address):
            kernel.line(f"tl.store({address}, {result}, mask=col_mask)")
        else:
            kernel.line(f"tl.store({address} + col, {result}, mask=col == 0)")
        results.append(read(tensor, axes))
    tiles.launch(program, kernel, tiling, [*grid, splits.name] if splits else grid, (*source.steps, kind))
    return results


def tiling_along(source: Lazy, over: Sequence[Axis], tile: int) -> Tiling:
    """For a loop whose rows run over `over`."""
    rows = tuple(axis for axis in source.order if axis in over)
    kept = tuple(axis for axis in source.order if axis not in over and axis not in source.lane)
    cols: AxisRun = ()
    if source.lane:
        cols, col_block = source.lane, power_of_two(size_of(source.lane))
    elif kept and source.order[-1] is kept[-1]:
        cols = tiles.runs(kept, source.order)[-1]
        col_block = tiles.block_for(size_of(cols), 128)
    else:
        col_block = 1
    row_block = min(power_of_two(size_of(rows)), max(tile // col_block, 1))
    outer = tuple(axis for axis in kept if axis not in cols)
    return Tiling(outer, rows, cols, row_block, col_block, whole_cols=bool(source.lane) or not cols)
