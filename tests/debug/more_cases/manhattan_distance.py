import torch
import triton
import triton.language as tl

SIZES = {"queries": 40, "points": 56, "dim": 44}


@triton.jit
def l1_kernel(
    q_ptr,
    p_ptr,
    out_ptr,
    M,
    N,
    D,
    stride_qm,
    stride_qd,
    stride_pn,
    stride_pd,
    TILE: tl.constexpr,
    STEP: tl.constexpr,
):
    rm = tl.program_id(0).to(tl.int64) * TILE + tl.arange(0, TILE)
    rn = tl.program_id(1).to(tl.int64) * TILE + tl.arange(0, TILE)
    total = tl.zeros((TILE, TILE), dtype=tl.float32)
    for start in range(0, D, STEP):
        rd = (start + tl.arange(0, STEP)).to(tl.int64)
        q_ok = (rm[:, None] < M) & (rd[None, :] < D)
        p_ok = (rn[:, None] < N) & (rd[None, :] < D)
        q = tl.load(q_ptr + rm[:, None] * stride_qm + rd[None, :] * stride_qd, mask=q_ok, other=0.0)
        p = tl.load(p_ptr + rn[:, None] * stride_pn + rd[None, :] * stride_pd, mask=p_ok, other=0.0)
        total += tl.sum(tl.abs(q[:, None, :] - p[None, :, :]), axis=2)
    keep = (rm[:, None] < M) & (rn[None, :] < N)
    tl.store(out_ptr + rm[:, None] * N + rn[None, :], total, mask=keep)


def make_inputs(queries, points, dim):
    return torch.randn(queries, dim), torch.randn(points, dim)


def run(q, p):
    (M, D), N = q.shape, p.shape[0]
    out = q.new_empty((M, N))
    grid = (triton.cdiv(M, 16), triton.cdiv(N, 16))
    l1_kernel[grid](q, p, out, M, N, D, q.stride(0), q.stride(1), p.stride(0), p.stride(1), TILE=16, STEP=16)
    return out


def reference(q, p):
    return (q[:, None, :] - p[None, :, :]).abs().sum(-1)
