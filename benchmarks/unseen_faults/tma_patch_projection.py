import torch
import triton
import triton.language as tl
from triton.tools.tensor_descriptor import TensorDescriptor

SIZES = {"patches": 150, "features": 72, "embed": 64}
TILE_M, TILE_N, TILE_K = 32, 32, 32
WORKERS = 4


@triton.jit
def project(x_desc, w_desc, y_desc, M, N, K, BM: tl.constexpr, BN: tl.constexpr, BK: tl.constexpr):
    across = tl.cdiv(N, BN)
    tiles = tl.cdiv(M, BM) * across
    for tile in range(tl.program_id(0), tiles, tl.num_programs(0)):
        row = (tile // across) * BM
        col = (tile % across) * BN
        acc = tl.zeros((BM, BN), tl.float32)
        for k in range(0, K, BK):
            x = x_desc.load([row, k])
            w = w_desc.load([col, k])
            acc = tl.dot(x, w.T, acc)
        y_desc.store([row, col], acc.to(tl.bfloat16))


def make_inputs(patches, features, embed):
    return torch.randn(patches, features).bfloat16(), torch.randn(embed, features).bfloat16()


def aligned(t):
    """A copy whose rows start on 16-byte boundaries."""
    rows, cols = t.shape
    return t.new_zeros(rows, triton.cdiv(cols, 8) * 8)[:, :cols].copy_(t)


def run(x, weight):
    (m, k), n = x.shape, len(weight)
    y = x.new_empty(m, triton.cdiv(n, 8) * 8)[:, :n]
    x_desc = TensorDescriptor.from_tensor(aligned(x), [TILE_M, TILE_K])
    w_desc = TensorDescriptor.from_tensor(aligned(weight), [TILE_N, TILE_K])
    y_desc = TensorDescriptor.from_tensor(y, [TILE_M, TILE_N])
    project[(WORKERS,)](x_desc, w_desc, y_desc, m, n, k, BM=TILE_M, BN=TILE_N, BK=TILE_K, num_stages=3)
    return y.contiguous()


def reference(x, weight):
    return (x.float() @ weight.float().T).bfloat16()
