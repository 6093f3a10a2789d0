import torch
import triton
import triton.language as tl

SIZES = {"rows": 48, "cols": 80}


@triton.jit
def square_means(grad, row_out, col_out, rows, cols, stride_r, stride_c, BR: tl.constexpr, BC: tl.constexpr):
    r = tl.program_id(0).to(tl.int64) * BR + tl.arange(0, BR)
    c = tl.program_id(1).to(tl.int64) * BC + tl.arange(0, BC)
    inside = (r[:, None] < rows) & (c[None, :] < cols)
    g = tl.load(grad + r[:, None] * stride_r + c[None, :] * stride_c, mask=inside, other=0.0)
    squares = g * g
    tl.atomic_add(row_out + r, tl.sum(squares, axis=1) / cols, mask=r < rows)
    tl.atomic_add(col_out + c, tl.sum(squares, axis=0) / rows, mask=c < cols)


def make_inputs(rows, cols):
    return (torch.randn(rows, cols),)


def run(grad):
    rows, cols = grad.shape
    row_moment = grad.new_zeros(rows)
    col_moment = grad.new_zeros(cols)
    grid = (triton.cdiv(rows, 16), triton.cdiv(cols, 32))
    square_means[grid](grad, row_moment, col_moment, rows, cols, grad.stride(0), grad.stride(1), BR=16, BC=32)
    return row_moment, col_moment


def reference(grad):
    return grad.square().mean(1), grad.square().mean(0)
