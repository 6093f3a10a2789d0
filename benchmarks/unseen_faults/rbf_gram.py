import torch
import triton
import triton.language as tl

SIZES = {"left": 40, "right": 24, "dim": 32}


@triton.jit
def rbf_gram(X, Y, G, n, m, dim, gamma, TILE: tl.constexpr):
    i = tl.program_id(0).to(tl.int64) * TILE + tl.arange(0, TILE)[:, None]
    j = tl.program_id(1).to(tl.int64) * TILE + tl.arange(0, TILE)[None, :]
    distance = tl.zeros((TILE, TILE), tl.float32)
    for start in range(0, dim, TILE):
        d = start + tl.arange(0, TILE)
        x = tl.load(X + i * dim + d[None, :], mask=(i < n) & (d[None, :] < dim), other=0.0)
        y = tl.load(Y + j * dim + d[:, None], mask=(j < m) & (d[:, None] < dim), other=0.0)
        cross = tl.dot(x, y, input_precision="ieee")
        distance += tl.sum(x * x, 1)[:, None] + tl.sum(y * y, 0)[None, :] - 2 * cross
    tl.store(G + i * m + j, tl.exp(-gamma * distance), mask=(i < n) & (j < m))


def make_inputs(left, right, dim):
    return torch.randn(left, dim) + 1, torch.randn(right, dim) + 1


def run(x, y):
    (n, dim), m = x.shape, len(y)
    gram = x.new_empty(n, m)
    grid = (triton.cdiv(n, 32), triton.cdiv(m, 32))
    rbf_gram[grid](x.contiguous(), y.contiguous(), gram, n, m, dim, 1 / dim, TILE=32)
    return gram


def reference(x, y):
    return (-(x.double()[:, None] - y.double()).square().mean(-1)).exp().to(x.dtype)
