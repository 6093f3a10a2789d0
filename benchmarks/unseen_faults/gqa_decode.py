import torch
import triton
import triton.language as tl

SIZES = {"kv_heads": 2, "group": 3, "length": 50, "dim": 32}


@triton.jit
def decode(Q, K, V, Out, length, dim, group, kv_heads, scale, BLOCK_T: tl.constexpr, BLOCK_D: tl.constexpr):
    head = tl.program_id(0)
    kv_head = head // group
    d = tl.arange(0, BLOCK_D)
    q = tl.load(Q + head * dim + d, mask=d < dim, other=0.0)
    q = q * (scale * 1.4426950408889634)
    m = float("-inf")
    norm = 0.0
    acc = tl.zeros((BLOCK_D,), tl.float32)
    for start in range(0, length, BLOCK_T):
        t = start + tl.arange(0, BLOCK_T)
        offs = (t[:, None].to(tl.int64) * kv_heads + kv_head) * dim + d[None, :]
        mask = (t[:, None] < length) & (d[None, :] < dim)
        k = tl.load(K + offs, mask=mask, other=0.0)
        v = tl.load(V + offs, mask=mask, other=0.0)
        scores = tl.where(t < length, tl.sum(k * q[None, :], axis=1), float("-inf"))
        m_new = tl.maximum(m, tl.max(scores))
        p = tl.exp2(scores - m_new)
        shrink = tl.exp2(m - m_new)
        norm = norm * shrink + tl.sum(p)
        acc = acc * shrink + tl.sum(p[:, None] * v, axis=0)
        m = m_new
    tl.store(Out + head * dim + d, acc / norm, mask=d < dim)


def make_inputs(kv_heads, group, length, dim):
    return torch.randn(kv_heads * group, dim), torch.randn(length, kv_heads, dim), torch.randn(length, kv_heads, dim)


def run(q, k, v):
    q, k, v = q.contiguous(), k.contiguous(), v.contiguous()
    length, kv_heads, dim = k.shape
    out = torch.empty_like(q)
    block = triton.next_power_of_2(dim)
    decode[(len(q),)](q, k, v, out, length, dim, len(q) // kv_heads, kv_heads, dim**-0.5, BLOCK_T=32, BLOCK_D=block)
    return out


def reference(q, k, v):
    k, v = (t.repeat_interleave(len(q) // t.shape[1], dim=1) for t in (k, v))
    weights = (torch.einsum("hd,thd->ht", q, k) * q.shape[1] ** -0.5).softmax(-1)
    return torch.einsum("ht,thd->hd", weights, v)
