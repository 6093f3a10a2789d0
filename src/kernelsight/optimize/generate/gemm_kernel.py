"""Prints a matrix product's kernels, and the function that launches them."""

from kernelsight.optimize.generate.gemm_ending import STRETCH, Ending
from kernelsight.optimize.generate.gemm_plan import Plan
from kernelsight.optimize.generate.gemm_product import Operand
from kernelsight.optimize.generate.text import call, indented

SWIZZLED = '''
@triton.jit
def swizzled(tiles_m, tiles_n):
    """This program's tile. Neighbours go down a band of 8 tile rows, so that they find their operands in L2."""
    band, place = tl.program_id(0) // (8 * tiles_n), tl.program_id(0) % (8 * tiles_n)
    depth = tl.minimum(tiles_m - 8 * band, 8)
    return 8 * band + place % depth, place // depth
'''
SPLIT = '''
@triton.jit
def split(x):
    """Two bf16 numbers whose sum has the first 16 bits of x."""
    high = x.to(tl.bfloat16)
    return high, (x.to(tl.float32) - high.to(tl.float32)).to(tl.bfloat16)


@triton.jit
def halves_kernel(x_ptr, high_ptr, low_ptr, count, BLOCK: tl.constexpr):
    offsets = tl.program_id(0).to(tl.int64) * BLOCK + tl.arange(0, BLOCK)
    high, low = split(tl.load(x_ptr + offsets, mask=offsets < count, other=0.0))
    tl.store(high_ptr + offsets, high, mask=offsets < count)
    tl.store(low_ptr + offsets, low, mask=offsets < count)


def halves(x):
    high, low = torch.empty_like(x, dtype=torch.bfloat16), torch.empty_like(x, dtype=torch.bfloat16)
    halves_kernel[(triton.cdiv(x.numel(), 2048),)](x, high, low, x.numel(), BLOCK=2048)
    return high, low
'''
FOR_TMA = '''
def scratch(size, alignment, stream):
    """Where a kernel builds its tensor descriptors."""
    return torch.empty(size, dtype=torch.int8, device="cuda")


def aligned(x):
    """x, or a copy if TMA cannot read it: rows must be dense, and start at multiples of 16 bytes."""
    steps = (x.storage_offset(), *x.stride()[:-1])
    if x.stride(-1) == 1 and x.stride(-2) > 0 and all(step * x.element_size() % 16 == 0 for step in steps):
        return x
    return x.new_empty((*x.shape[:-1], triton.cdiv(x.shape[-1], 8) * 8))[..., : x.shape[-1]].copy_(x)
'''
_BLOCKS = ["BLOCK_M: tl.constexpr", "BLOCK_N: tl.constexpr"]
_INDICES = ["rows = tile_m * BLOCK_M + tl.arange(0, BLOCK_M)", "cols = tile_n * BLOCK_N + tl.arange(0, BLOCK_N)"]


def main_kernel(name: str, plan: Plan, end: Ending) -> str:
    """With K shared out, it stores partial sums and `finishing_kernel` does the rest."""
    batched, height = plan.product.batch > 1, _height(plan)
    body = [
        f"tile_m, tile_n = swizzled(tl.cdiv({height}, BLOCK_M), tl.cdiv(N, BLOCK_N))",
        *_INDICES,
        *(["batch = tl.program_id(1).to(tl.int64)"] if batched else []),
        *([f"first = tl.program_id(1) * {plan.span}"] if plan.span else []),
        *_summing(plan),
        "",
        f"inside = (rows[:, None] < {height}) & (cols[None, :] < N)",
    ]
    if plan.span:
        body += ["out_ptr += tl.program_id(1).to(tl.int64) * M * N", *_storing(Ending([]), "M")]
    else:
        body += ["rows += batch * height"] if batched else []
        body += [*end.lines, *_storing(end, "(batch + 1) * height" if batched else "M")]
    pointers = [f"{part}_ptr" for part in _parts(plan, "a") + _parts(plan, "b")]
    extra = [] if plan.span else list(end.pointers)
    return _kernel(name, [*pointers, "out_ptr", *extra, *_sizes(plan), *_BLOCKS, "BLOCK_K: tl.constexpr"], body)


def finishing_kernel(name: str, end: Ending) -> str:
    body = [
        "tile_m, tile_n = tl.program_id(0), tl.program_id(1)",
        *_INDICES,
        "inside = (rows[:, None] < M) & (cols[None, :] < N)",
        "acc = tl.zeros((BLOCK_M, BLOCK_N), tl.float32)",
        "for share in range(shares):",
        "    acc += tl.load(sums_ptr + (share * M + rows[:, None]) * N + cols[None, :], mask=inside, other=0.0)",
        *end.lines,
        *_storing(end, "M"),
    ]
    return _kernel(name, ["sums_ptr", "out_ptr", *end.pointers, "M", "N", "shares", *_BLOCKS], body)


def launcher(name: str, kernel: str, finisher: str, plan: Plan, end: Ending) -> str:
    """A function of the operands, contiguous, and then of the values of `end.pointers`."""
    product, extra = plan.product, [pointer.removesuffix("_ptr") for pointer in end.pointers]
    leading = "*a.shape[:-1]" if product.a.k_last else "*a.shape[:-2], a.shape[-1]"
    body = [f"N, K = b.shape[-2:]{'' if product.b.k_last else '[::-1]'}"]
    if product.batch > 1:
        body += [f"height = a.shape[{-2 if product.a.k_last else -1}]"]
    if product.batch > 1 or product.b.node.meta["val"].dim() > 2:
        leading = f"*torch.broadcast_shapes(a.shape[:-2], b.shape[:-2]), a.shape[{-2 if product.a.k_last else -1}]"
    columns = f"triton.cdiv(N, {STRETCH})), dtype=torch.float32" if end.combine else "N)"
    body += [f"out = a.new_empty(({leading}, {columns})", "M = out.numel() // out.shape[-1]"]
    if plan.descriptors:
        body.append("triton.set_allocator(scratch)")
    operands = [f"*halves({x})" if x in plan.halved else f"aligned({x})" if plan.descriptors else x for x in "ab"]
    tiles = f'triton.cdiv({_height(plan)}, meta["BLOCK_M"]) * triton.cdiv(N, meta["BLOCK_N"])'
    second = " len(sums)" if plan.span else " M // height" if product.batch > 1 else ""
    if plan.span:
        body += [
            "# The result has too few tiles to occupy the chip, so several programs share each tile's sum over K.",
            f"sums = a.new_empty((triton.cdiv(K, {plan.span}), M, N), dtype=torch.float32)",
        ]
    body += ["", "def grid(meta):", f"    return ({tiles},{second})", ""]
    if plan.span:
        grid = f"(triton.cdiv(M, 16), triton.cdiv(N, {end.narrowest}))"
        blocks = ["BLOCK_M=16", f"BLOCK_N={end.narrowest}"]
        body.append(call(f"{kernel}[grid]", [*operands, "sums", *_sizes(plan)], depth=1))
        body.append(call(f"{finisher}[{grid}]", ["sums", "out", *extra, "M", "N", "len(sums)", *blocks], depth=1))
    else:
        body.append(call(f"{kernel}[grid]", [*operands, "out", *extra, *_sizes(plan)], depth=1))
    body.append(f"return {end.combine}.to(a.dtype)" if end.combine else "return out")
    return "\n".join([call(f"def {name}", ["a", "b", *extra], ":", depth=0), *indented(body)])


def _kernel(name: str, parameters: list[str], body: list[str]) -> str:
    if not any("mask=inside" in line for line in body):
        body = [line for line in body if not line.startswith("inside = ")]
    return "\n".join(["@triton.jit", call(f"def {name}", parameters, ":", depth=0), *indented(body)])


def _height(plan: Plan) -> str:
    """`M` counts the rows of all batches together."""
    return "height" if plan.product.batch > 1 else "M"


def _sizes(plan: Plan) -> list[str]:
    return ["M", "N", "K", "height"] if plan.product.batch > 1 else ["M", "N", "K"]


def _parts(plan: Plan, name: str) -> list[str]:
    return [f"{name}_high", f"{name}_low"] if name in plan.halved else [name]


def _summing(plan: Plan) -> list[str]:
    """Leaves the tile of the product in `acc`."""
    # wgmma can take its left operand from registers, so the operand that is split in the loop goes on the left.
    swapped = plan.halved == "a"
    before: list[str] = []
    step = [] if plan.descriptors else ["ks = k + tl.arange(0, BLOCK_K)"]
    for name, operand in (("a", plan.product.a), ("b", plan.product.b)):
        on_left = (name == "a") != swapped
        for part in _parts(plan, name):
            setup, load = _loading(plan, name, part, operand)
            before += setup
            step.append(f"{part} = {load}{'' if operand.k_last == on_left else '.T'}")
    if plan.halved:
        left, right = "ba" if swapped else "ab"
        step += [] if left in plan.halved else [f"{left}_high, {left}_low = split({left})"]
        step += [
            "# Tensor cores truncate as they accumulate, so each step is summed apart and then added in fp32.",
            f"small = tl.dot({left}_high, {right}_low, tl.dot({left}_low, {right}_high))",
            f"acc += tl.dot({left}_high, {right}_high, small)",
        ]
    else:
        precision = f', input_precision="{plan.precision}"' if plan.precision else ""
        step.append(f"acc = tl.dot(a, b, acc{precision})")
    bounds = f"first, tl.minimum(first + {plan.span}, K)" if plan.span else "0, K"
    if swapped:
        before.append("# The tile is summed transposed: b is split in registers, where only a left operand can be.")
    return [
        *before,
        f"acc = tl.zeros(({'BLOCK_N, BLOCK_M' if swapped else 'BLOCK_M, BLOCK_N'}), tl.float32)",
        f"for k in range({bounds}, BLOCK_K):",
        *indented(step),
        *(["acc = acc.T"] if swapped else []),
    ]


def _loading(plan: Plan, name: str, part: str, operand: Operand) -> tuple[list[str], str]:
    """What comes before the loop, and the load of one tile as it lies in memory."""
    size, block, tile, lanes = (
        (_height(plan), "BLOCK_M", "tile_m", "rows") if name == "a" else ("N", "BLOCK_N", "tile_n", "cols")
    )
    axes = [(size, block, f"{tile} * {block}", lanes), ("K", "BLOCK_K", "k", "ks")]
    (outer, inner), blocks, starts, (down, across) = zip(*(axes if operand.k_last else axes[::-1]), strict=True)
    setup = [f"{part}_ptr += batch * {size} * K"] if operand.batched else []
    if plan.descriptors:
        layout = f"[{outer}, {inner}], [{inner}, 1], [{', '.join(blocks)}]"
        setup.append(f"{part}_desc = tl.make_tensor_descriptor({part}_ptr, {layout})")
        return setup, f"{part}_desc.load([{', '.join(starts)}])"
    address = f"{part}_ptr + {down}[:, None].to(tl.int64) * {inner} + {across}[None, :]"
    mask = f"mask=({down}[:, None] < {outer}) & ({across}[None, :] < {inner})"
    return setup, call("tl.load", [address, mask, "other=0.0"], depth=5)


def _storing(end: Ending, row_limit: str) -> list[str]:
    if not end.combine:
        address = "out_ptr + rows[:, None].to(tl.int64) * N + cols[None, :]"
        return [f"tl.store({address}, acc.to(out_ptr.dtype.element_ty), mask=inside)"]
    return [
        f"count = tl.cdiv(N, {STRETCH})",
        f"stretches = tile_n * (BLOCK_N // {STRETCH}) + tl.arange(0, BLOCK_N // {STRETCH})",
        f"kept = (rows[:, None] < {row_limit}) & (stretches[None, :] < count)",
        "tl.store(out_ptr + rows[:, None].to(tl.int64) * count + stretches[None, :], acc, mask=kept)",
    ]
