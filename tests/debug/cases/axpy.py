import torch
import triton
import triton.language as tl

SIZES = {"n": 1024}


@triton.jit
def axpy(x_ptr, y_ptr, out_ptr, alpha, n, BLOCK: tl.constexpr):
    offsets = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    mask = offsets < n
    x = tl.load(x_ptr + offsets, mask=mask)
    y = tl.load(y_ptr + offsets, mask=mask)
    tl.store(out_ptr + offsets, alpha * x + y, mask=mask)


def make_inputs(n):
    return torch.randn(n), torch.randn(n)


def run(x, y):
    x, y = x.contiguous(), y.contiguous()
    out = torch.empty_like(y)
    grid = (triton.cdiv(len(x), 256),)
    axpy[grid](x, y, out, 0.5, len(x), BLOCK=256)
    return out


def reference(x, y):
    return 0.5 * x + y
