"""Prints flash attention's forward kernel, and the function that launches it."""

import math
from typing import NamedTuple

import torch

from kernelsight.optimize.generate.attention.match import Attention
from kernelsight.optimize.generate.codegen.text import autotune, config, number
from kernelsight.optimize.generate.codegen.tiles import power_of_two


class Tile(NamedTuple):
    queries: int
    keys: int
    warps: int
    stages: int


# By the bytes of an element, then by the widest head that the tiles have room for. Where an SM holds two programs,
# one's softmax runs beside the other's dots.
_TILES: dict[int, dict[int, tuple[Tile, ...]]] = {
    2: {
        64: (Tile(64, 64, 4, 2), Tile(64, 128, 4, 1), Tile(128, 64, 8, 3)),
        128: (Tile(64, 64, 4, 3), Tile(64, 128, 4, 1), Tile(128, 64, 4, 2)),
        256: (Tile(128, 64, 8, 2), Tile(64, 32, 4, 3)),
    },
    4: {
        64: (Tile(128, 64, 8, 3), Tile(64, 32, 4, 3)),
        128: (Tile(128, 16, 8, 3), Tile(64, 16, 4, 2)),
    },
}

_SOURCE = '''
@triton.jit
def {name}_steps(
    acc, top, total, q, k_desc, v_desc, {mask_pointer}rows, first, last, {lengths},
    BLOCK_KEYS: tl.constexpr, EDGE: tl.constexpr,
):  # fmt: skip
    """Online softmax over the keys from `first` to `last`. Only blocks at an EDGE hold keys that a query cannot see."""
    for start in range(first, last, BLOCK_KEYS):
        cols = start + tl.arange(0, BLOCK_KEYS)
        scores = tl.dot(q, k_desc.load([start, 0]).T{score_precision}){scale}{masking}
        if EDGE:
            scores = tl.where({visible}, scores, float("-inf"))
        new_top = tl.maximum(top, tl.max(scores, 1){late_scale})
        shift = finite_or_zero(new_top)
        weights, decay = {exp}(scores{late_scale} - shift[:, None]), {exp}(top - shift)
        v = v_desc.load([start, 0])
        acc = tl.dot(weights.to(v.dtype), v, acc * decay[:, None]{precision})
        top, total = new_top, total * decay + tl.sum(weights, 1)
    return acc, top, total


{autotune}
@triton.jit
def {name}_kernel(
    q_ptr, k_ptr, v_ptr, {mask_pointer}out_ptr, q_strides, k_strides, v_strides, out_strides,
    heads, group, queries, keys,{mask_strides} BLOCK_QUERIES: tl.constexpr, BLOCK_KEYS: tl.constexpr,
):  # fmt: skip
    blocks = tl.cdiv(queries, BLOCK_QUERIES)
    which, block = swizzled(tl.program_id(0), tl.num_programs(0) // blocks, blocks)
    {first_row}
    rows = first_row + tl.arange(0, BLOCK_QUERIES)
    batch, head = (which // heads).to(tl.int64), (which % heads).to(tl.int64)
    q_ptr += batch * q_strides[0] + head * q_strides[1]
    k_ptr += batch * k_strides[0] + head // group * k_strides[1]
    v_ptr += batch * v_strides[0] + head // group * v_strides[1]{mask_offset}
    # A descriptor reads zeros past the end of a head or of the sequence.
    q_desc = tl.make_tensor_descriptor(q_ptr, [queries, {size}], [q_strides[2], 1], [BLOCK_QUERIES, {block}])
    k_desc = tl.make_tensor_descriptor(k_ptr, [keys, {size}], [k_strides[2], 1], [BLOCK_KEYS, {block}])
    v_desc = tl.make_tensor_descriptor(v_ptr, [keys, {value_size}], [v_strides[2], 1], [BLOCK_KEYS, {value_block}])
    q = q_desc.load([first_row, 0])

    acc = tl.zeros((BLOCK_QUERIES, {value_block}), tl.float32)
    top = tl.full((BLOCK_QUERIES,), float("-inf"), tl.float32)
    total = tl.zeros((BLOCK_QUERIES,), tl.float32)
    edge, last = {bounds}
    acc, top, total = {name}_steps(
        acc, top, total, q, k_desc, v_desc, {mask_pointer}rows, 0, edge, {lengths}, BLOCK_KEYS, EDGE=False
    )
    acc, top, total = {name}_steps(
        acc, top, total, q, k_desc, v_desc, {mask_pointer}rows, edge, last, {lengths}, BLOCK_KEYS, EDGE=True
    )
    acc *= (1.0 / {divisor})[:, None]

    lanes = tl.arange(0, {value_block})
    out_ptr += batch * out_strides[0] + head * out_strides[1]
    offsets = rows[:, None].to(tl.int64) * out_strides[2] + lanes[None, :]
    inside = (rows[:, None] < queries) & (lanes[None, :] < {value_size})
    tl.store(out_ptr + offsets, acc.to(out_ptr.dtype.element_ty), mask=inside)


@with_descriptor_memory
def {name}(q, k, v{mask_parameter}):
    """Each tensor is batch x heads x positions x head size."""
    batches, heads, queries, _ = q.shape
    assert (q.shape[3], k.shape[3], v.shape[3]) == ({size}, {size}, {value_size}), "the head sizes are fixed"
    assert k.shape[:3] == v.shape[:3] and len(k) == batches and heads % k.shape[1] == 0, "q, k and v do not match"
    q, k, v, keys = tma_aligned(q), tma_aligned(k), tma_aligned(v), k.shape[2]{mask_expansion}
    out = {allocation}

    def grid(meta):
        return (cdiv(queries, meta["BLOCK_QUERIES"]) * batches * heads,)

    {name}_kernel[grid](
        q, k, v{mask_parameter}, out, q.stride(), k.stride(), v.stride(), out.stride(),
        heads, heads // k.shape[1], queries, keys,{mask_stride_argument}
    )  # fmt: skip
    return out
'''
_PLAIN = {
    "first_row": "first_row = block * BLOCK_QUERIES",
    "bounds": "keys // BLOCK_KEYS * BLOCK_KEYS, keys",
    "visible": "cols[None, :] < keys",
    "exp": "tl.exp2",
    "divisor": "total",
    "lengths": "keys",
    "score_precision": "",
    "precision": "",
}
# The exponential turns a score's absolute error into its weight's relative one, so large scores need every bit.
_IN_FP32 = {"score_precision": ', input_precision="bf16x6"', "precision": ', input_precision="bf16x3"'}
_CAUSAL = {
    "first_row": "# The last queries have the most keys to see, so they start first.\n"
    "    first_row = (blocks - 1 - block) * BLOCK_QUERIES",
    "bounds": "tl.minimum(first_row, keys) // BLOCK_KEYS * BLOCK_KEYS, tl.minimum(first_row + BLOCK_QUERIES, keys)",
    "visible": "(cols[None, :] < keys) & (cols[None, :] <= rows[:, None])",
}
_MASK_PLUMBING = {
    "mask_pointer": "mask_ptr, ",
    "mask_parameter": ", mask",
    "mask_strides": " mask_strides,",
    "mask_stride_argument": " mask.stride(),",
    "mask_offset": "\n    mask_ptr += batch * mask_strides[0] + head * mask_strides[1]",
    "mask_expansion": "\n    mask = mask.expand(batches, heads, queries, keys)",
    "masking": """
        offsets = rows[:, None].to(tl.int64) * mask_strides[2] + cols[None, :] * mask_strides[3]
        given = tl.load(mask_ptr + offsets, mask=(rows[:, None] < queries) & (cols[None, :] < keys), other=0)
        scores = """,
}
# A mask may hold numbers that overflow if they are scaled for exp2.
_MASKED = {"exp": "tl.exp", "lengths": "queries, keys, mask_strides"}


def flash_attention(name: str, found: Attention) -> str:
    size, value_size = found.head_sizes
    fields = _PLAIN | dict.fromkeys(_MASK_PLUMBING, "") | (_CAUSAL if found.causal else {})
    factor = f" * {number(found.scale * math.log2(math.e))}"
    fields |= {"scale": f"{factor}  # The scale, times log2(e).", "late_scale": ""}
    if found.dtype == torch.float32:
        fields |= _IN_FP32
    if found.mask is not None:
        fields |= _MASK_PLUMBING | _MASKED | {"scale": f" * {number(found.scale)}"}
        fields["masking"] += _masked_scores(found)
    elif found.scale > 0 and found.dtype != torch.float32:
        fields |= {"scale": "  # The scale, times log2(e), joins the subtraction below.", "late_scale": factor}
    if found.empty_row == 0:
        fields["divisor"] = "tl.where(total == 0.0, 1.0, total)"
    return _SOURCE.format(
        name=name,
        size=size,
        block=_block(size),
        value_size=value_size,
        value_block=_block(value_size),
        autotune=autotune(map(_config, _tiles(found)), key=["queries", "keys"]),
        allocation=_allocation(found),
        **fields,
    )


def _masked_scores(found: Attention) -> str:
    assert found.mask is not None
    if found.mask.meta["val"].is_floating_point():
        return "scores + given.to(tl.float32)"
    if found.fill is None:
        return 'tl.where(given, scores, float("-inf"))'
    return f"tl.where(given, {number(found.fill)}, scores)"


def _block(size: int) -> int:
    return max(power_of_two(size), 16)


def _tiles(found: Attention) -> list[Tile]:
    """A mask's tiles take shared memory too."""
    tiles = _TILES[found.dtype.itemsize][max(_block(max(found.head_sizes)), 64)]
    return [tile for tile in tiles if found.mask is None or tile.keys <= 64]


def _config(tile: Tile) -> str:
    return config({"BLOCK_QUERIES": tile.queries, "BLOCK_KEYS": tile.keys}, tile.warps, tile.stages)


def _allocation(found: Attention) -> str:
    """With the strides of the operator that it replaces, since a `view` may follow."""
    result, size = found.nodes[-1].meta["val"], found.head_sizes[1]
    if result.is_contiguous():
        return f"q.new_empty((batches, heads, queries, {size}))"
    order = tuple(sorted(range(3), key=lambda axis: -result[(None,) * (4 - result.dim())].stride(axis)))
    return f"torch.empty_permuted((batches, heads, queries, {size}), {(*order, 3)}, dtype=q.dtype, device=q.device)"
