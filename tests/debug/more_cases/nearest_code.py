import torch
import triton
import triton.language as tl

SIZES = {"vectors": 40, "codes": 300, "dim": 12}


@triton.jit
def assign(z_ptr, book_ptr, index_ptr, N, K, D, BN: tl.constexpr, BK: tl.constexpr, BD: tl.constexpr):
    n = tl.program_id(0).to(tl.int64) * BN + tl.arange(0, BN)
    d = tl.arange(0, BD)
    z = tl.load(z_ptr + n[:, None] * D + d[None, :], mask=(n[:, None] < N) & (d[None, :] < D), other=0)
    best = tl.full((BN,), float("inf"), tl.float32)
    winner = tl.zeros((BN,), tl.int32)
    for k0 in range(0, K, BK):
        k = k0 + tl.arange(0, BK)
        present = (k[:, None] < K) & (d[None, :] < D)
        code = tl.load(book_ptr + k[:, None].to(tl.int64) * D + d[None, :], mask=present, other=0)
        gap = z.to(tl.int32)[:, None, :] - code.to(tl.int32)[None, :, :]
        dist = tl.sum(gap * gap, axis=2).to(tl.float32)
        dist = tl.where(k[None, :] < K, dist, float("inf"))
        low, spot = tl.min(dist, axis=1, return_indices=True)
        winner = tl.where(low < best, k0 + spot, winner)
        best = tl.minimum(best, low)
    tl.store(index_ptr + n, winner, mask=n < N)


def make_inputs(vectors, codes, dim):
    z = torch.randint(-128, 128, (vectors, dim), dtype=torch.int8)
    return z, torch.randint(-128, 128, (codes, dim), dtype=torch.int8)


def run(z, book):
    z, book = z.contiguous(), book.contiguous()
    (N, D), K = z.shape, len(book)
    assert D <= 256, "vectors of up to 256 components"
    index = torch.empty(N, dtype=torch.int32, device=z.device)
    assign[(triton.cdiv(N, 16),)](z, book, index, N, K, D, BN=16, BK=64, BD=triton.next_power_of_2(D))
    return index.long()


def reference(z, book):
    return (z.long()[:, None] - book.long()[None]).square().sum(-1).argmin(1)
