import torch
import triton
import triton.language as tl

SIZES = {"n": 1000}
_scratch = {}


@triton.jit
def partial(X, P, n, BLOCK: tl.constexpr):
    pid = tl.program_id(0)
    i = pid * BLOCK + tl.arange(0, BLOCK)
    x = tl.load(X + i, mask=i < n, other=0.0)
    tl.atomic_add(P, tl.sum(x * x))


@triton.jit
def scale(X, P, Y, n, BLOCK: tl.constexpr):
    i = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    x = tl.load(X + i, mask=i < n)
    tl.store(Y + i, x / tl.sqrt(tl.load(P)), mask=i < n)


def make_inputs(n):
    return (torch.randn(n),)


def run(x):
    x = x.contiguous()
    total = _scratch.setdefault(x.device, torch.zeros(1, device=x.device))
    total.zero_()
    y = torch.empty_like(x)
    grid = (triton.cdiv(len(x), 256),)
    partial[grid](x, total, len(x), BLOCK=256)
    scale[grid](x, total, y, len(x), BLOCK=256)
    return y


def reference(x):
    return x / x.norm()
