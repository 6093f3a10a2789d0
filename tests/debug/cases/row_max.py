import torch
import triton
import triton.language as tl

SIZES = {"rows": 12, "cols": 150}


@triton.jit
def row_max(src, dst, rows, cols, stride_r, stride_c, ROWS: tl.constexpr, COLS: tl.constexpr):
    r = tl.program_id(0) * ROWS + tl.arange(0, ROWS)
    best = tl.full((ROWS,), float("-inf"), tl.float32)
    for first in range(0, cols, COLS):
        c = first + tl.arange(0, COLS)
        valid = (r < rows)[:, None] & (c < cols)[None, :]
        ptrs = src + r[:, None] * stride_r + c[None, :] * stride_c
        tile = tl.load(ptrs, mask=valid, other=float("-inf"))
        best = tl.maximum(best, tl.max(tile, axis=1))
    tl.store(dst + r, best, mask=r < rows)


def make_inputs(rows, cols):
    return (torch.randn(rows, cols),)


def run(x):
    out = x.new_empty(len(x))
    row_max[(triton.cdiv(len(x), 4),)](x, out, *x.shape, *x.stride(), ROWS=4, COLS=64)
    return out


def reference(x):
    return x.amax(1)
