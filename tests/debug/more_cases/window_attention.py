import torch
import triton
import triton.language as tl

SIZES = {"heads": 2, "seq": 75, "dim": 32}
WINDOW = 24


@triton.jit
def window_attention(Q, K, V, Out, seq, dim, window, scale, BM: tl.constexpr, BN: tl.constexpr, BD: tl.constexpr):
    first = tl.program_id(0) * BM
    head = tl.program_id(1).to(tl.int64) * seq * dim
    qi = first + tl.arange(0, BM)
    d = tl.arange(0, BD)
    q_mask = (qi[:, None] < seq) & (d[None, :] < dim)
    q = tl.load(Q + head + qi[:, None] * dim + d[None, :], mask=q_mask, other=0.0)
    top = tl.full([BM], -1e30, tl.float32)
    total = tl.zeros([BM], tl.float32)
    acc = tl.zeros([BM, BD], tl.float32)
    for start in range(tl.maximum(first - window + 1, 0), tl.minimum(first + BM, seq), BN):
        kj = start + tl.arange(0, BN)
        kv_mask = (kj[:, None] < seq) & (d[None, :] < dim)
        k = tl.load(K + head + kj[:, None] * dim + d[None, :], mask=kv_mask, other=0.0)
        v = tl.load(V + head + kj[:, None] * dim + d[None, :], mask=kv_mask, other=0.0)
        scores = tl.dot(q, tl.trans(k)) * scale
        back = qi[:, None] - kj[None, :]
        scores = tl.where((back >= 0) & (back < window), scores, float("-inf"))
        new_top = tl.maximum(top, tl.max(scores, 1))
        fade = tl.exp(top - new_top)
        p = tl.exp(scores - new_top[:, None])
        total = total * fade + tl.sum(p, 1)
        acc = acc * fade[:, None] + tl.dot(p.to(v.dtype), v)
        top = new_top
    out = acc / tl.where(total > 0, total, 1.0)[:, None]
    tl.store(Out + head + qi[:, None] * dim + d[None, :], out.to(tl.float16), mask=q_mask)


def make_inputs(heads, seq, dim):
    return tuple(torch.randn(heads, seq, dim).half() for _ in range(3))


def run(q, k, v):
    q, k, v = q.contiguous(), k.contiguous(), v.contiguous()
    heads, seq, dim = q.shape
    assert dim <= 256 and seq * dim < 2**30
    out = torch.empty_like(q)
    width = max(16, triton.next_power_of_2(dim))
    grid = (triton.cdiv(seq, 32), heads)
    window_attention[grid](q, k, v, out, seq, dim, WINDOW, dim**-0.5, BM=32, BN=32, BD=width)
    return out


def reference(q, k, v):
    at = torch.arange(q.shape[1], device=q.device)
    back = at[:, None] - at[None, :]
    scores = q.double() @ k.double().mT * q.shape[-1] ** -0.5
    scores = scores.masked_fill((back < 0) | (back >= WINDOW), -torch.inf)
    return (scores.softmax(-1) @ v.double()).to(q.dtype)
