import torch
import triton
import triton.language as tl

SIZES = {"m": 7, "n": 300}


@triton.jit
def lse(X, OUT, stride, n, BLOCK: tl.constexpr):
    row = tl.program_id(0)
    top = -float("inf")
    total = 0.0
    for start in range(0, n, BLOCK):
        cols = start + tl.arange(0, BLOCK)
        x = tl.load(X + row * stride + cols, mask=cols < n, other=-float("inf"))
        new = tl.maximum(top, tl.max(x, 0))
        total = total * tl.exp(top - new) + tl.sum(tl.exp(x - new), 0)
        top = new
    tl.store(OUT + row, top + tl.log(total))


def make_inputs(m, n):
    return (torch.randn(m, n),)


def run(x):
    x = x.contiguous()
    out = x.new_empty(x.shape[0])
    lse[(x.shape[0],)](x, out, x.stride(0), x.shape[1], BLOCK=128)
    return out


def reference(x):
    return x.logsumexp(1)
