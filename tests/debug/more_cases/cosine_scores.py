import torch
import triton
import triton.language as tl

SIZES = {"queries": 40, "docs": 72, "dim": 80}


@triton.jit
def cosine(Q, D, S, nq, nd, dim, BQ: tl.constexpr, BD: tl.constexpr, BK: tl.constexpr):
    i = tl.program_id(0).to(tl.int64) * BQ + tl.arange(0, BQ)
    j = tl.program_id(1).to(tl.int64) * BD + tl.arange(0, BD)
    dots = tl.zeros((BQ, BD), tl.float32)
    q_sq = tl.zeros((BQ,), tl.float32)
    d_sq = tl.zeros((BD,), tl.float32)
    for start in range(0, dim, BK):
        k = start + tl.arange(0, BK)
        q = tl.load(Q + i[:, None] * dim + k[None, :], mask=(i[:, None] < nq) & (k[None, :] < dim), other=0.0)
        d = tl.load(D + j[None, :] * dim + k[:, None], mask=(j[None, :] < nd) & (k[:, None] < dim), other=0.0)
        dots += tl.dot(q, d, input_precision="ieee")
        q_sq += tl.sum(q * q, 1)
        d_sq += tl.sum(d * d, 0)
    q_len = tl.maximum(tl.sqrt(q_sq), 1e-12)
    d_len = tl.maximum(tl.sqrt(d_sq), 1e-12)
    scores = dots / (q_len[:, None] * d_len[None, :])
    tl.store(S + i[:, None] * nd + j[None, :], scores, mask=(i[:, None] < nq) & (j[None, :] < nd))


def make_inputs(queries, docs, dim):
    return torch.randn(queries, dim), torch.randn(docs, dim)


def run(queries, docs):
    queries = queries.contiguous()
    docs = docs.contiguous()
    (nq, dim), nd = queries.shape, len(docs)
    scores = queries.new_empty(nq, nd)
    block_k = 32
    grid = (triton.cdiv(nq, 16), triton.cdiv(nd, 32))
    cosine[grid](queries, docs, scores, nq, nd, dim, BQ=16, BD=32, BK=block_k)
    return scores


def reference(queries, docs):
    unit = torch.nn.functional.normalize
    return unit(queries, dim=1) @ unit(docs, dim=1).T
