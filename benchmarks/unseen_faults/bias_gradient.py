import torch
import triton
import triton.language as tl

SIZES = {"rows": 48, "cols": 40}


@triton.jit
def column_sums(dy_ptr, db_ptr, rows, cols, stride_r, stride_c, BR: tl.constexpr, BC: tl.constexpr):
    r = tl.program_id(0).to(tl.int64) * BR + tl.arange(0, BR)
    c = tl.program_id(1).to(tl.int64) * BC + tl.arange(0, BC)
    ptrs = dy_ptr + r[:, None] * stride_r + c[None, :] * stride_c
    dy = tl.load(ptrs, mask=(r[:, None] < rows) & (c[None, :] < cols), other=0.0)
    tl.atomic_add(db_ptr + c, tl.sum(dy, axis=0), mask=c < cols)


def make_inputs(rows, cols):
    return (torch.randn(rows, cols),)


def run(dy):
    rows, cols = dy.shape
    db = torch.zeros(cols, dtype=dy.dtype, device=dy.device)
    grid = (triton.cdiv(rows, 16), triton.cdiv(cols, 32))
    column_sums[grid](dy, db, rows, cols, *dy.stride(), BR=16, BC=32)
    return db


def reference(dy):
    return dy.sum(0)
