import torch
import triton
import triton.language as tl

SIZES = {"rows": 44, "cols": 48}


@triton.jit
def backward(DY, X, Gamma, DX, DGamma, Lock, rows, cols, ROWS: tl.constexpr, COLS: tl.constexpr):
    r = tl.program_id(0).to(tl.int64) * ROWS + tl.arange(0, ROWS)
    c = tl.program_id(1) * COLS + tl.arange(0, COLS)
    col_ok = c < cols
    ok = (r[:, None] < rows) & col_ok[None, :]
    offs = r[:, None] * cols + c[None, :]
    dy = tl.load(DY + offs, mask=ok, other=0.0).to(tl.float32)
    x = tl.load(X + offs, mask=ok, other=0.0).to(tl.float32)
    gamma = tl.load(Gamma + c, mask=col_ok, other=0.0)
    tl.store(DX + offs, (dy * gamma[None, :]).to(DX.dtype.element_ty), mask=ok)
    part = tl.sum(dy * x, axis=0)
    lock = Lock + tl.program_id(1)
    while tl.atomic_cas(lock, 0, 1) == 1:
        pass
    so_far = tl.load(DGamma + c, mask=col_ok, other=0.0, volatile=True)
    tl.store(DGamma + c, so_far + part, mask=col_ok)
    tl.debug_barrier()
    tl.atomic_xchg(lock, 0)


def make_inputs(rows, cols):
    return torch.randn(rows, cols).bfloat16(), torch.randn(rows, cols).bfloat16(), torch.randn(cols)


def run(dy, x, gamma):
    dy, x, gamma = dy.contiguous(), x.contiguous(), gamma.contiguous()
    rows, cols = x.shape
    grid = (triton.cdiv(rows, 16), triton.cdiv(cols, 32))
    dx = torch.empty_like(x)
    dgamma = torch.zeros(cols, dtype=torch.float32, device=x.device)
    locks = torch.zeros(grid[1], dtype=torch.int32, device=x.device)
    backward[grid](dy, x, gamma, dx, dgamma, locks, rows, cols, ROWS=16, COLS=32)
    return dx, dgamma.float()


def reference(dy, x, gamma):
    return (dy.float() * gamma).to(x.dtype), (dy.float() * x.float()).sum(0)
