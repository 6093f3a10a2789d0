import torch
import triton
import triton.language as tl

SIZES = {"n": 1024}
MAX_NORM = 1.0


@triton.jit
def sum_squares(g_ptr, total_ptr, n, BLOCK: tl.constexpr):
    offs = tl.program_id(0).to(tl.int64) * BLOCK + tl.arange(0, BLOCK)
    g = tl.load(g_ptr + offs, mask=offs < n, other=0.0)
    tl.atomic_add(total_ptr, tl.sum(g * g))


@triton.jit
def rescale(g_ptr, total_ptr, out_ptr, n, max_norm, BLOCK: tl.constexpr):
    i = tl.program_id(0).to(tl.int64) * BLOCK + tl.arange(0, BLOCK)
    norm = tl.sqrt(tl.load(total_ptr))
    factor = tl.minimum(max_norm / (norm + 1e-6), 1.0)
    tl.store(out_ptr + i, tl.load(g_ptr + i, mask=i < n, other=0.0) * factor, mask=i < n)


def make_inputs(n):
    return (torch.randn(n),)


def run(grad):
    grad = grad.contiguous()
    n = grad.numel()
    total = grad.new_zeros(1)
    out = torch.empty_like(grad)
    grid = (triton.cdiv(n, 256),)
    sum_squares[grid](grad, total, n, BLOCK=256)
    rescale[grid](grad, total, out, n, MAX_NORM, BLOCK=256)
    return out


def reference(grad):
    return grad * (MAX_NORM / (grad.norm() + 1e-6)).clamp(max=1)
