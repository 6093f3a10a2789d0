import torch
import triton
import triton.language as tl

SIZES = {"n": 700}
LR, BETA1, BETA2, EPS, DECAY, STEP = 0.05, 0.9, 0.99, 1e-8, 0.1, 3


@triton.autotune(
    configs=[triton.Config({"BLOCK": 256}), triton.Config({"BLOCK": 512}, num_warps=8)],
    key=["n"],
    restore_value=["p_ptr", "m_ptr", "v_ptr"],
)
@triton.jit
def adamw(p_ptr, g_ptr, m_ptr, v_ptr, n, lr, beta1, beta2, eps, decay, fix1, fix2, BLOCK: tl.constexpr):
    offs = tl.program_id(0).to(tl.int64) * BLOCK + tl.arange(0, BLOCK)
    mask = offs < n
    p = tl.load(p_ptr + offs, mask=mask, other=0.0)
    g = tl.load(g_ptr + offs, mask=mask, other=0.0)
    m = beta1 * tl.load(m_ptr + offs, mask=mask, other=0.0) + (1 - beta1) * g
    v = beta2 * tl.load(v_ptr + offs, mask=mask, other=0.0) + (1 - beta2) * g * g
    denominator = tl.sqrt(v / fix2) + eps
    p = p * (1 - lr * decay) - lr * (m / fix1) / denominator
    tl.store(p_ptr + offs, p, mask=mask)
    tl.store(m_ptr + offs, m, mask=mask)
    tl.store(v_ptr + offs, v, mask=mask)


def make_inputs(n):
    return torch.randn(n), torch.randn(n), torch.randn(n), torch.rand(n) + 0.1


def run(param, grad, mean, square):
    p, m, v = (t.contiguous().clone() for t in (param, mean, square))
    n = p.numel()
    grid = lambda meta: (triton.cdiv(n, meta["BLOCK"]),)  # noqa: E731
    adamw[grid](p, grad.contiguous(), m, v, n, LR, BETA1, BETA2, EPS, DECAY, 1 - BETA1**STEP, 1 - BETA2**STEP)
    return p, m, v


def reference(param, grad, mean, square):
    m = BETA1 * mean + (1 - BETA1) * grad
    v = BETA2 * square + (1 - BETA2) * grad * grad
    update = m / (1 - BETA1**STEP) / ((v / (1 - BETA2**STEP)).sqrt() + EPS)
    return param * (1 - LR * DECAY) - LR * update, m, v
