import torch
import triton
import triton.language as tl
from triton.tools.tensor_descriptor import TensorDescriptor

SIZES = {"m": 96, "n": 80, "k": 192}
BM, BN, BK = 32, 32, 64


@triton.jit
def gemm_relu(a_desc, b_desc, c_desc, M, N, K, BM: tl.constexpr, BN: tl.constexpr, BK: tl.constexpr):
    tiles_n = tl.cdiv(N, BN)
    tiles = tl.cdiv(M, BM) * tiles_n
    for tile in range(tl.program_id(0), tiles, tl.num_programs(0)):
        row = (tile // tiles_n) * BM
        col = (tile % tiles_n) * BN
        acc = tl.zeros((BM, BN), tl.float32)
        for step in range(tl.cdiv(K, BK)):
            a = a_desc.load([row, step * BK])
            b = b_desc.load([col, step * BK])
            acc = tl.dot(a, b.T, acc)
        c_desc.store([row, col], tl.maximum(acc, 0.0))


def make_inputs(m, n, k):
    return torch.randn(m, k).half(), torch.randn(n, k).half()


def aligned(t):
    """A copy whose rows start on 16-byte boundaries."""
    padded = t.new_zeros(len(t), triton.cdiv(t.shape[1], 8) * 8)
    padded[:, : t.shape[1]] = t
    return padded


def run(a, b):
    a, b = aligned(a), aligned(b)
    (m, k), n = a.shape, len(b)
    c = torch.empty(m, triton.cdiv(n, 4) * 4, dtype=torch.float32, device=a.device)
    a_desc = TensorDescriptor.from_tensor(a, [BM, BK])
    b_desc = TensorDescriptor.from_tensor(b, [BN, BK])
    c_desc = TensorDescriptor.from_tensor(c, [BM, BN])
    gemm_relu[(4,)](a_desc, b_desc, c_desc, m, n, k, BM, BN, BK, num_stages=3)
    return c[:, :n]


def reference(a, b):
    return (a.double() @ b.double().T).relu().float()
