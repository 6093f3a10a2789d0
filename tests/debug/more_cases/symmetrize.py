import torch
import triton
import triton.language as tl
from triton.tools.tensor_descriptor import TensorDescriptor

SIZES = {"n": 80}
TILE = 32


@triton.jit
def symmetric_part(src, dst, ridge, TILE: tl.constexpr):
    r0 = tl.program_id(0) * TILE
    c0 = tl.program_id(1) * TILE
    here = src.load([r0, c0]).to(tl.float32)
    mirror = tl.trans(src.load([c0, r0])).to(tl.float32)
    lane = tl.arange(0, TILE)
    diagonal = (r0 + lane)[:, None] == (c0 + lane)[None, :]
    blended = 0.5 * (here + mirror) + tl.where(diagonal, ridge, 0.0)
    dst.store([r0, c0], blended.to(tl.float16))


def make_inputs(n):
    return (torch.randn(n, n).half(),)


def run(a):
    n = len(a)
    pitch = triton.cdiv(n, 8) * 8
    staged = a.new_zeros((n, pitch))
    staged[:, :n] = a
    result = torch.empty_like(staged)
    src = TensorDescriptor.from_tensor(staged, [TILE, TILE])
    dst = TensorDescriptor.from_tensor(result, [TILE, TILE])
    tiles = triton.cdiv(n, TILE)
    symmetric_part[(tiles, tiles)](src, dst, 0.25, TILE=TILE)
    return result[:, :n]


def reference(a):
    return (0.5 * (a.float() + a.float().T) + 0.25 * torch.eye(len(a), device=a.device)).to(a.dtype)
