import torch
import triton
import triton.language as tl

SIZES = {"heads": 3, "rows": 40}


@triton.jit
def normalise(X, Y, rows, WIDTH: tl.constexpr, TILE: tl.constexpr):
    head = tl.program_id(1) * rows * WIDTH
    r = tl.program_id(0) * TILE + tl.arange(0, TILE)[:, None]
    c = tl.arange(0, WIDTH)[None, :]
    x = tl.load(X + head + r * WIDTH + c, mask=r < rows, other=1.0)
    y = x * tl.rsqrt(tl.sum(x * x, axis=1, keep_dims=True))
    tl.store(Y + head + r * WIDTH + c, y, mask=r < rows)


def make_inputs(heads, rows):
    return (torch.randn(heads, rows, 32),)


def run(x):
    x = x.contiguous()
    y = torch.empty_like(x)
    normalise[triton.cdiv(x.shape[1], 16), len(x)](x, y, x.shape[1], WIDTH=32, TILE=16)
    return y


def reference(x):
    return torch.nn.functional.normalize(x, dim=-1)
