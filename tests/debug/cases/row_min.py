import torch
import triton
import triton.language as tl

SIZES = {"rows": 9, "cols": 50}


@triton.jit
def amin(X, OUT, cols, sr, sc, BLOCK: tl.constexpr):
    r = tl.program_id(0).to(tl.int64)
    c = tl.arange(0, BLOCK)
    x = tl.load(X + r * sr + c * sc, mask=c < cols, other=float("inf"))
    tl.store(OUT + r, tl.min(x, 0))


def make_inputs(rows, cols):
    return (torch.randn(rows, cols),)


def run(x):
    out = x.new_empty(len(x))
    amin[(len(x),)](x, out, x.shape[1], x.stride(0), x.stride(1), BLOCK=triton.next_power_of_2(x.shape[1]))
    return out


def reference(x):
    return x.amin(1)
