import torch
import triton
import triton.language as tl
from triton.tools.tensor_descriptor import TensorDescriptor

SIZES = {"M": 128, "N": 192, "K": 64}


@triton.jit
def persistent(a_desc, b_desc, C, M, N, K, TILE: tl.constexpr, STEP: tl.constexpr):
    across = tl.cdiv(N, TILE)
    tiles = tl.cdiv(M, TILE) * across
    for tile in range(tl.program_id(0), tiles, tl.num_programs(0)):
        top, left = tile // across * TILE, tile % across * TILE
        acc = tl.zeros((TILE, TILE), tl.float32)
        for k in range(0, K, STEP):
            a = a_desc.load([top, k])
            b = b_desc.load([left, k])
            acc = tl.dot(a, b.T, acc)
        rows, cols = top + tl.arange(0, TILE)[:, None], left + tl.arange(0, TILE)[None, :]
        tl.store(C + rows * N + cols, acc.to(tl.bfloat16), (rows < M) & (cols < N))


def described(x, block):
    padded = x.new_zeros(len(x), triton.cdiv(x.shape[1], 8) * 8)
    padded[:, : x.shape[1]] = x
    return TensorDescriptor.from_tensor(padded, block)


def make_inputs(M, N, K):
    return torch.randn(M, K).bfloat16(), torch.randn(N, K).bfloat16()


def run(x, weight):
    (M, K), N = x.shape, len(weight)
    out = x.new_empty(M, N)
    tile, step, stages = 64, 32, 3
    a, b = described(x, [tile, step]), described(weight, [tile, step])
    persistent[(4,)](a, b, out, M, N, K, tile, step, num_stages=stages)
    return out


def reference(x, weight):
    return (x.double() @ weight.double().T).to(x.dtype)
