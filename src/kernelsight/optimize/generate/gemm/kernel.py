"""Prints a GEMM's kernels, and the function that launches them."""

from kernelsight.optimize.generate.codegen.functions import TMA_HELPERS
from kernelsight.optimize.generate.codegen.program import Program
from kernelsight.optimize.generate.codegen.text import autotune, call, config, indented, jit_function
from kernelsight.optimize.generate.codegen.tiles import MAX_GRID_Y, SMS
from kernelsight.optimize.generate.gemm.epilogue import STRETCH, Epilogue
from kernelsight.optimize.generate.gemm.match import Operand
from kernelsight.optimize.generate.gemm.plan import GemmPlan, Tile

_SPLIT = '''
@triton.jit
def split_bf16(x):
    """Two bf16 numbers whose sum has the first 16 bits of x."""
    high = x.to(tl.bfloat16)
    return high, (x.to(tl.float32) - high.to(tl.float32)).to(tl.bfloat16)


@triton.jit
def halves_kernel(x_ptr, high_ptr, low_ptr, count, BLOCK: tl.constexpr):
    offsets = tl.program_id(0).to(tl.int64) * BLOCK + tl.arange(0, BLOCK)
    high, low = split_bf16(tl.load(x_ptr + offsets, mask=offsets < count, other=0.0))
    tl.store(high_ptr + offsets, high, mask=offsets < count)
    tl.store(low_ptr + offsets, low, mask=offsets < count)


def bf16_halves(x):
    high, low = torch.empty_like(x, dtype=torch.bfloat16), torch.empty_like(x, dtype=torch.bfloat16)
    halves_kernel[(cdiv(x.numel(), 2048),)](x, high, low, x.numel(), BLOCK=2048)
    return tma_aligned(high), tma_aligned(low)
'''
_SM_REGISTERS = 65536
_BLOCKS = ["BLOCK_M: tl.constexpr", "BLOCK_N: tl.constexpr"]
_INDICES = ["rows = tile_m * BLOCK_M + tl.arange(0, BLOCK_M)", "cols = tile_n * BLOCK_N + tl.arange(0, BLOCK_N)"]
_PLACE = "tile_m, tile_n = swizzled({}, tiles_m, tiles_n)"
_INSIDE = "inside = (rows[:, None] < M) & (cols[None, :] < N)"
_OFFSETS = "rows[:, None].to(tl.int64) * N + cols[None, :]"


def define_gemm(plan: GemmPlan, epilogue: Epilogue, program: Program) -> str:
    """Adds the kernels and their launcher to the file, and returns the launcher's name."""
    function = program.name("_".join(["fused", *list(dict.fromkeys(epilogue.operators))[:3]]))
    store, kernel, finisher = (program.name(f"{function}_{role}") for role in ("store", "kernel", "finish_kernel"))
    if plan.descriptors:
        program.define(TMA_HELPERS)
    if plan.halved:
        program.define(_SPLIT)
    program.define(_store_function(store, plan, epilogue))
    program.define(_main_kernel(kernel, store, plan, epilogue))
    if plan.span:
        program.define(_finishing_kernel(finisher, store, plan, epilogue))
    program.define(_launcher(function, kernel, finisher, plan, epilogue))
    return function


def _store_function(name: str, plan: GemmPlan, epilogue: Epilogue) -> str:
    """The device function that takes a tile of the GEMM to its place in the result."""
    batched = plan.gemm.batch > 1
    body = [*_INDICES, f"inside = (rows[:, None] < {_height(plan)}) & (cols[None, :] < N)"]
    body += ["rows += tl.program_id(1) * height"] if batched else []
    body += epilogue.lines
    if epilogue.combine:
        limit = "(tl.program_id(1) + 1) * height" if batched else "M"
        body += [
            f"count = tl.cdiv(N, {STRETCH})",
            f"stretches = tile_n * (BLOCK_N // {STRETCH}) + tl.arange(0, BLOCK_N // {STRETCH})",
            f"kept = (rows[:, None] < {limit}) & (stretches[None, :] < count)",
            "tl.store(out_ptr + rows[:, None].to(tl.int64) * count + stretches[None, :], acc, mask=kept)",
        ]
    else:
        body.append(f"tl.store(out_ptr + {_OFFSETS}, acc.to(out_ptr.dtype.element_ty), mask=inside)")
    if not any("mask=inside" in line for line in body):
        body = [line for line in body if not line.startswith("inside = ")]
    return jit_function(name, ["acc", "tile_m", "tile_n", *_destination(plan, epilogue), *_BLOCKS], body)


def _main_kernel(name: str, store: str, plan: GemmPlan, epilogue: Epilogue) -> str:
    """With K shared out, it leaves partial sums, and `_finishing_kernel` does the rest."""
    setup, summing = _summing(plan)
    body = [
        f"tiles_m, tiles_n = tl.cdiv({_height(plan)}, BLOCK_M), tl.cdiv(N, BLOCK_N)",
        *(["batch = tl.program_id(1).to(tl.int64)"] if plan.gemm.batch > 1 else []),
        *([f"first = tl.program_id(1) * {plan.span}"] if plan.span else []),
        *setup,
    ]
    if plan.is_persistent:
        step = [
            _PLACE.format("tile"),
            *summing,
            "# The epilogue counts tiles by itself, so that the next tile's loads can start before it.",
            "stored += tl.num_programs(0)",
            _PLACE.format("stored"),
            *_leaving(store, plan, epilogue),
        ]
        body += [
            "stored = tl.program_id(0) - tl.num_programs(0)",
            "for tile in tl.range(tl.program_id(0), tiles_m * tiles_n, tl.num_programs(0), flatten=True):",
            *indented(step),
        ]
    else:
        body += [_PLACE.format("tl.program_id(0)"), *(_INDICES if plan.span or not plan.descriptors else [])]
        body += [*summing, *_leaving(store, plan, epilogue)]
    pointers = [f"{part}_ptr" for part in _parts(plan, "a") + _parts(plan, "b")]
    pointers += ["sums_ptr"] if plan.span else _results(epilogue) + list(epilogue.pointers)
    # Its tiles all fit, so it needs no pruning function.
    tuning = autotune((_config(tile, plan) for tile in plan.tiles(epilogue.narrowest)), key=["M", "N", "K"])
    constants = [*_BLOCKS, "BLOCK_K: tl.constexpr", *["RESIDENT: tl.constexpr"] * plan.is_persistent]
    return tuning + "\n" + jit_function(name, [*pointers, *_sizes(plan), *constants], body)


def _config(tile: Tile, plan: GemmPlan) -> str:
    blocks = {"BLOCK_M": tile.m, "BLOCK_N": tile.n, "BLOCK_K": tile.k}
    if not plan.is_persistent:
        return config(blocks, tile.warps, tile.stages)
    registers = _SM_REGISTERS // (tile.resident * tile.warps * 32) // 8 * 8
    limit = {"maxnreg": registers} if registers < 255 else {}
    return config(blocks | {"RESIDENT": tile.resident}, tile.warps, tile.stages, **limit)


def _leaving(store: str, plan: GemmPlan, epilogue: Epilogue) -> list[str]:
    """Takes `acc` to memory."""
    if plan.span:
        share = "sums_ptr += tl.program_id(1).to(tl.int64) * M * N"
        return [_INSIDE, share, f"tl.store(sums_ptr + {_OFFSETS}, acc, mask=inside)"]
    whole = _storing(store, plan, epilogue)
    if plan.precision:
        return [whole]
    halves = [
        "# Half a tile at a time, or the epilogue would run out of registers.",
        "left, right = tl.split(tl.permute(tl.reshape(acc, (BLOCK_M, 2, BLOCK_N // 2)), (0, 2, 1)))",
        _storing(store, plan, epilogue, "left", "2 * tile_n"),
        _storing(store, plan, epilogue, "right", "2 * tile_n + 1"),
    ]
    return [f"if BLOCK_N > {epilogue.narrowest}:", *indented(halves), "else:", *indented([whole])]


def _finishing_kernel(name: str, store: str, plan: GemmPlan, epilogue: Epilogue) -> str:
    body = [
        "tile_m, tile_n = tl.program_id(0), tl.program_id(1)",
        *_INDICES,
        _INSIDE,
        "acc = tl.zeros((BLOCK_M, BLOCK_N), tl.float32)",
        "for _ in range(shares):",
        f"    acc += tl.load(sums_ptr + {_OFFSETS}, mask=inside, other=0.0)",
        "    sums_ptr += M * N",
        _storing(store, plan, epilogue),
    ]
    return jit_function(name, ["sums_ptr", *_destination(plan, epilogue), "shares", *_BLOCKS], body)


def _launcher(name: str, kernel: str, finisher: str, plan: GemmPlan, epilogue: Epilogue) -> str:
    """A function of the operands, contiguous, and then of the values of `epilogue.pointers`."""
    gemm, extra = plan.gemm, [pointer.removesuffix("_ptr") for pointer in epilogue.pointers]
    height = f"a.shape[{-2 if gemm.a.k_last else -1}]"
    leading = "*a.shape[:-1]" if gemm.a.k_last else f"*a.shape[:-2], {height}"
    body = [f"N, K = b.shape[-2:]{'' if gemm.b.k_last else '[::-1]'}", *_assumptions(plan, epilogue)]
    if gemm.batch > 1:
        body += [f"height = {height}"]
    if gemm.batch > 1 or gemm.b.node.meta["val"].dim() > 2:
        leading = f"*torch.broadcast_shapes(a.shape[:-2], b.shape[:-2]), {height}"
    result = f"(*shape[:-1], cdiv(N, {STRETCH})), dtype=torch.float32" if epilogue.combine else "shape"
    body += [f"shape = ({leading}, N)", f"out = a.new_empty({result})", "M = out.numel() // out.shape[-1]"]
    body += ["kept = torch.empty_like(out)"] if epilogue.keeps_product else []
    results = [pointer.removesuffix("_ptr") for pointer in _results(epilogue)]
    body += [f"assert {pointer.removesuffix('_ptr')}.shape == {shape}" for pointer, shape in epilogue.shapes.items()]
    body += [f'assert M // height <= {MAX_GRID_Y}, "the grid would be too large"'] if gemm.batch > 1 else []
    whole = "tma_aligned({})" if plan.descriptors else "{}"
    operands = [f"*bf16_halves({x})" if x in plan.halved else whole.format(x) for x in "ab"]
    tiles = f'cdiv({_height(plan)}, meta["BLOCK_M"]) * cdiv(N, meta["BLOCK_N"])'
    second = " M // height" if gemm.batch > 1 else ""
    if plan.span:
        second = " len(sums)"
        body += [
            "# The result has too few tiles to occupy the chip, so several programs share each tile's sum over K.",
            f"sums = a.new_empty((cdiv(K, {plan.span}), M, N), dtype=torch.float32)",
        ]
    grid = [f"return ({tiles},{second})"]
    if plan.is_persistent:
        grid = [
            "# Programs stay, and take one tile after another. Where an SM has several, one's epilogue hides.",
            f'staying = {SMS} * meta["RESIDENT"]',
            f"return (min({tiles}, {'max(staying // (M // height), 1)' if second else 'staying'}),{second})",
        ]
    body += ["", "def grid(meta):", *indented(grid), ""]
    if plan.span:
        cells = f"(cdiv(M, 16), cdiv(N, {epilogue.narrowest}))"
        blocks = ["BLOCK_M=16", f"BLOCK_N={epilogue.narrowest}"]
        body.append(call(f"{kernel}[grid]", [*operands, "sums", *_sizes(plan)], depth=1))
        body.append(call(f"{finisher}[{cells}]", ["sums", *results, *extra, "M", "N", "len(sums)", *blocks], depth=1))
    else:
        body.append(call(f"{kernel}[grid]", [*operands, *results, *extra, *_sizes(plan)], depth=1))
    body.append(f"return {epilogue.combine}.to(a.dtype)" if epilogue.combine else f"return {', '.join(results)}")
    decorators = ["@with_descriptor_memory"] if plan.descriptors else []
    return "\n".join([*decorators, call(f"def {name}", ["a", "b", *extra], ":", depth=0), *indented(body)])


def _assumptions(plan: GemmPlan, epilogue: Epilogue) -> list[str]:
    """What the kernels take for granted of sizes other than the traced ones."""
    gemm = plan.gemm
    lines = [f'assert a.shape[{-1 if gemm.a.k_last else -2}] == K, "the operands cannot be multiplied"']
    for name, operand in (("a", gemm.a), ("b", gemm.b)):
        as_rows = name == "a" and operand.k_last and gemm.batch == 1
        if not operand.batched and not as_rows:
            lines.append(f'assert {name}.shape[:-2].numel() == 1, "{name} was traced as one matrix"')
    if gemm.a.batched and gemm.b.batched:
        batches = "a.shape[:-2].numel() == b.shape[:-2].numel() == torch.broadcast_shapes(a.shape[:-2], b.shape[:-2])"
        lines.append(f"assert {batches}.numel()" if gemm.node.meta["val"].dim() > 3 else "assert len(a) == len(b)")
    if "group_norm" in epilogue.operators:
        lines.append(f'assert N == {gemm.n}, "the size of a group is fixed"')
    return lines


def _height(plan: GemmPlan) -> str:
    """`M` counts the rows of all batches together."""
    return "height" if plan.gemm.batch > 1 else "M"


def _sizes(plan: GemmPlan) -> list[str]:
    return ["M", "N", "K", "height"] if plan.gemm.batch > 1 else ["M", "N", "K"]


def _parts(plan: GemmPlan, name: str) -> list[str]:
    return [f"{name}_high", f"{name}_low"] if name in plan.halved else [name]


def _summing(plan: GemmPlan) -> tuple[list[str], list[str]]:
    """What a program does once, and what leaves a tile of the GEMM in `acc`."""
    # wgmma can take its left operand from registers, so the operand that is split in the loop goes on the left.
    swapped = plan.halved == "a"
    before: list[str] = []
    step = [] if plan.descriptors else ["ks = k + tl.arange(0, BLOCK_K)"]
    highs = []
    for name, operand in (("a", plan.gemm.a), ("b", plan.gemm.b)):
        on_left = (name == "a") != swapped
        for part in _parts(plan, name):
            setup, load = _loading(plan, name, part, operand)
            before += setup
            step.append(f"{part} = {load}{'' if operand.k_last == on_left else '.T'}")
            highs += [] if part.endswith("_low") else step[-1:]
    bounds = f"first, tl.minimum(first + {plan.span}, K)" if plan.span else "0, K"
    after = []
    if plan.halved:
        left, right = "ba" if swapped else "ab"
        high = f"{left}_high" if left in plan.halved else f"{left}.to(tl.bfloat16)"
        after = [
            "# An infinity has no low half, and leaves NaN. What such a sum comes to, the high halves alone can tell.",
            "if tl.max((acc != acc).to(tl.int32)):",
            "    acc = tl.where(acc != acc, 0.0, acc)",
            f"    for k in tl.range({bounds}, BLOCK_K, num_stages=1):",
            *indented(indented([*highs, f"rough = tl.dot({high}, {right}_high)"])),
            '        acc += tl.where(tl.abs(rough) < float("inf"), 0.0, rough)',
        ]
        step += [] if left in plan.halved else [f"{left}_high, {left}_low = split_bf16({left})"]
        step += [
            "# Tensor cores truncate as they accumulate, so each step is summed apart and then added in fp32.",
            f"small = tl.dot({left}_high, {right}_low, tl.dot({left}_low, {right}_high))",
            f"acc += tl.dot({left}_high, {right}_high, small)",
        ]
    else:
        precision = f', input_precision="{plan.precision}"' if plan.precision else ""
        step.append(f"acc = tl.dot(a, b, acc{precision})")
    if swapped:
        before.append("# The tile is summed transposed: b is split in registers, where only a left operand can be.")
    return before, [
        f"acc = tl.zeros(({'BLOCK_N, BLOCK_M' if swapped else 'BLOCK_M, BLOCK_N'}), tl.float32)",
        f"for k in range({bounds}, BLOCK_K):",
        *indented(step),
        *after,
        *(["acc = acc.T"] if swapped else []),
    ]


def _loading(plan: GemmPlan, name: str, part: str, operand: Operand) -> tuple[list[str], str]:
    """What comes before the loop, and the load of one tile as it lies in memory."""
    size = _height(plan) if name == "a" else "N"
    block, tile, lanes = ("BLOCK_M", "tile_m", "rows") if name == "a" else ("BLOCK_N", "tile_n", "cols")
    axes = [(size, block, f"{tile} * {block}", lanes), ("K", "BLOCK_K", "k", "ks")]
    (outer, inner), blocks, starts, (down, across) = zip(*(axes if operand.k_last else axes[::-1]), strict=True)
    stride = f"tl.cdiv({inner}, 8) * 8" if plan.descriptors else inner
    setup = [f"{part}_ptr += batch * {outer} * {stride}"] if operand.batched else []
    if plan.descriptors:
        layout = f"[{outer}, {inner}], [{stride}, 1], [{', '.join(blocks)}]"
        setup.append(f"{part}_desc = tl.make_tensor_descriptor({part}_ptr, {layout})")
        return setup, f"{part}_desc.load([{', '.join(starts)}])"
    address = f"{part}_ptr + {down}[:, None].to(tl.int64) * {inner} + {across}[None, :]"
    mask = f"mask=({down}[:, None] < {outer}) & ({across}[None, :] < {inner})"
    return setup, call("tl.load", [address, mask, "other=0.0"], depth=5)


def _results(epilogue: Epilogue) -> list[str]:
    return ["out_ptr", "kept_ptr"] if epilogue.keeps_product else ["out_ptr"]


def _destination(plan: GemmPlan, epilogue: Epilogue) -> list[str]:
    return [*_results(epilogue), *epilogue.pointers, *(size for size in _sizes(plan) if size != "K")]


def _storing(store: str, plan: GemmPlan, epilogue: Epilogue, tile: str = "acc", at: str = "tile_n") -> str:
    width = "BLOCK_N" if tile == "acc" else "BLOCK_N // 2"
    return call(store, [tile, "tile_m", at, *_destination(plan, epilogue), "BLOCK_M", width])
