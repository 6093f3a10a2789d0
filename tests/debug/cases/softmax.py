import torch
import triton
import triton.language as tl

SIZES = {"rows": 6, "cols": 100}


@triton.jit
def softmax(X, Y, stride_row, stride_col, cols, BLOCK: tl.constexpr):
    row = tl.program_id(0).to(tl.int64)
    col = tl.arange(0, BLOCK)
    x = tl.load(X + row * stride_row + col * stride_col, mask=col < cols, other=-float("inf"))
    top = tl.exp(x - tl.max(x, axis=0))
    tl.store(Y + row * cols + col, top / tl.sum(top, axis=0), mask=col < cols)


def make_inputs(rows, cols):
    return (torch.randn(rows, cols),)


def run(x):
    rows, cols = x.shape
    y = x.new_empty(rows, cols)
    block = triton.next_power_of_2(cols)
    softmax[(rows,)](x, y, x.stride(0), x.stride(1), cols, BLOCK=block)
    return y


def reference(x):
    return torch.softmax(x, dim=1)
