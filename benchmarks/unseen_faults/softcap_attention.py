import torch
import triton
import triton.language as tl

SIZES = {"heads": 2, "queries": 40, "keys": 72, "dim": 32}
CAP = 20.0


@triton.jit
def tanh(x):
    return 2.0 * tl.sigmoid(2.0 * x) - 1.0


@triton.jit
def attend(Q, K, V, Out, n_q, n_k, dim, scale, cap, BM: tl.constexpr, BN: tl.constexpr, BD: tl.constexpr):
    head = tl.program_id(1).to(tl.int64)
    m = tl.program_id(0) * BM + tl.arange(0, BM)
    d = tl.arange(0, BD)
    q_offs = (head * n_q + m[:, None]) * dim + d[None, :]
    q_mask = (m[:, None] < n_q) & (d[None, :] < dim)
    q = tl.load(Q + q_offs, mask=q_mask, other=0.0)
    top = tl.full((BM,), float("-inf"), tl.float32)
    total = tl.zeros((BM,), tl.float32)
    acc = tl.zeros((BM, BD), tl.float32)
    for start in range(0, n_k, BN):
        n = start + tl.arange(0, BN)
        kv_offs = (head * n_k + n[:, None]) * dim + d[None, :]
        kv_mask = (n[:, None] < n_k) & (d[None, :] < dim)
        k = tl.load(K + kv_offs, mask=kv_mask, other=0.0)
        v = tl.load(V + kv_offs, mask=kv_mask, other=0.0)
        s = tl.dot(q, tl.trans(k)) * scale
        s = cap * tanh(s / cap)
        s = tl.where(n[None, :] < n_k, s, float("-inf"))
        new_top = tl.maximum(top, tl.max(s, axis=1))
        p = tl.exp(s - new_top[:, None])
        alpha = tl.exp(top - new_top)
        total = total * alpha + tl.sum(p, axis=1)
        acc = acc * alpha[:, None] + tl.dot(p.to(v.dtype), v)
        top = new_top
    tl.store(Out + q_offs, (acc / total[:, None]).to(Out.dtype.element_ty), mask=q_mask)


def make_inputs(heads, queries, keys, dim):
    return tuple(torch.randn(heads, length, dim).half() for length in (queries, keys, keys))


def run(q, k, v):
    q, k, v = q.contiguous(), k.contiguous(), v.contiguous()
    heads, n_q, dim = q.shape
    assert dim <= 256
    out = torch.empty_like(q)
    block_d = max(16, triton.next_power_of_2(dim))
    block_n = 32
    grid = (triton.cdiv(n_q, 32), heads)
    attend[grid](q, k, v, out, n_q, k.shape[1], dim, dim**-0.5, CAP, BM=32, BN=block_n, BD=block_d)
    return out


def reference(q, k, v):
    scores = q.float() @ k.float().mT * q.shape[-1] ** -0.5
    return ((CAP * torch.tanh(scores / CAP)).softmax(-1) @ v.float()).to(q.dtype)
