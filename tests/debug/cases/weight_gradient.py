import torch
import triton
import triton.language as tl

SIZES = {"rows": 20, "cols": 60}


@triton.jit
def weight_gradient(X, DY, DW, Lock, rows, cols, ROWS: tl.constexpr, COLS: tl.constexpr):
    r = tl.program_id(0) * ROWS + tl.arange(0, ROWS)[:, None]
    c = tl.arange(0, COLS)
    mask = (r < rows) & (c[None, :] < cols)
    x = tl.load(X + r * cols + c[None, :], mask=mask, other=0.0)
    dy = tl.load(DY + r * cols + c[None, :], mask=mask, other=0.0)
    rstd = tl.rsqrt(tl.sum(x * x, axis=1, keep_dims=True) / cols + 1e-6)
    partial = tl.sum(dy * x * rstd, axis=0)
    while tl.atomic_cas(Lock, 0, 1) == 1:
        pass
    partial += tl.load(DW + c, mask=c < cols)
    tl.store(DW + c, partial, mask=c < cols)
    tl.debug_barrier()
    tl.atomic_xchg(Lock, 0)


def make_inputs(rows, cols):
    return torch.randn(rows, cols), torch.randn(rows, cols)


def run(x, dy):
    rows, cols = x.shape
    dw = x.new_zeros(cols)
    lock = x.new_zeros(1, dtype=torch.int32)
    block = triton.next_power_of_2(cols)
    weight_gradient[(triton.cdiv(rows, 4),)](x.contiguous(), dy.contiguous(), dw, lock, rows, cols, 4, block)
    return dw


def reference(x, dy):
    return (dy * x * torch.rsqrt(x.square().mean(1, keepdim=True) + 1e-6)).sum(0)
