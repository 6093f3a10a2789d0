import torch
import triton
import triton.language as tl

SIZES = {"heads": 2, "queries": 40, "keys": 72}


@triton.jit
def attention(Q, K, V, Out, n_q, n_k, scale, D: tl.constexpr, BLOCK: tl.constexpr):
    head = tl.program_id(1).to(tl.int64)
    qs = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    d = tl.arange(0, D)
    q_at = (head * n_q + qs[:, None]) * D + d[None, :]
    q = tl.load(Q + q_at, mask=qs[:, None] < n_q, other=0.0)
    m_i = tl.full([BLOCK], -float("inf"), tl.float32)
    l_i = tl.zeros([BLOCK], tl.float32)
    acc = tl.zeros([BLOCK, D], tl.float32)
    for start in range(0, n_k, BLOCK):
        ks = start + tl.arange(0, BLOCK)
        kv_at = (head * n_k + ks[:, None]) * D + d[None, :]
        k = tl.load(K + kv_at, mask=ks[:, None] < n_k, other=0.0)
        v = tl.load(V + kv_at, mask=ks[:, None] < n_k, other=0.0)
        s = tl.dot(q, tl.trans(k)) * scale
        s = tl.where(ks[None, :] < n_k, s, -float("inf"))
        m_new = tl.maximum(m_i, tl.max(s, 1))
        p = tl.exp(s - m_new[:, None])
        alpha = tl.exp(m_i - m_new)
        l_i = l_i * alpha + tl.sum(p, 1)
        acc = acc * alpha[:, None] + tl.dot(p.to(v.dtype), v)
        m_i = m_new
    tl.store(Out + q_at, acc / l_i[:, None], mask=qs[:, None] < n_q)


def make_inputs(heads, queries, keys):
    return tuple(torch.randn(heads, length, 32).half() for length in (queries, keys, keys))


def run(q, k, v):
    q, k, v = q.contiguous(), k.contiguous(), v.contiguous()
    heads, n_q, dim = q.shape
    out = torch.empty_like(q)
    attention[triton.cdiv(n_q, 32), heads](q, k, v, out, n_q, k.shape[1], dim**-0.5, dim, 32)
    return out


def reference(q, k, v):
    scores = q.double() @ k.double().mT * q.shape[-1] ** -0.5
    return (scores.softmax(-1) @ v.double()).to(q.dtype)
