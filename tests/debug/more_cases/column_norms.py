import torch
import triton
import triton.language as tl

SIZES = {"rows": 150, "cols": 40}


@triton.jit
def partial_squares(x_ptr, part_ptr, rows, cols, stride_r, stride_c, BR: tl.constexpr, BC: tl.constexpr):
    chunk = tl.program_id(0).to(tl.int64)
    r = chunk * BR + tl.arange(0, BR)
    c = tl.program_id(1).to(tl.int64) * BC + tl.arange(0, BC)
    inside = (r[:, None] < rows) & (c[None, :] < cols)
    x = tl.load(x_ptr + r[:, None] * stride_r + c[None, :] * stride_c, mask=inside, other=0.0)
    x = x.to(tl.float32)
    tl.store(part_ptr + chunk * cols + c, tl.sum(x * x, 0), mask=c < cols)


@triton.jit
def finish(part_ptr, norm_ptr, chunks, cols, BC: tl.constexpr):
    col = tl.program_id(0).to(tl.int64) * BC + tl.arange(0, BC)
    total = tl.zeros([BC], tl.float32)
    at = part_ptr + col
    for _ in range(chunks):
        total += tl.load(at, mask=col < cols, other=0.0)
        at += cols
    tl.store(norm_ptr + col, tl.sqrt(total), mask=col < cols)


def make_inputs(rows, cols):
    return (torch.randn(rows, cols).half(),)


def run(x):
    rows, cols = x.shape
    chunks = triton.cdiv(rows, 32)
    tiles = triton.cdiv(cols, 16)
    parts = torch.empty(chunks, cols, dtype=torch.float32, device=x.device)
    norms = torch.empty(cols, dtype=torch.float32, device=x.device)
    partial_squares[(chunks, tiles)](x, parts, rows, cols, *x.stride(), BR=32, BC=16)
    finish[(tiles,)](parts, norms, chunks, cols, BC=16)
    return norms


def reference(x):
    return x.double().square().sum(0).sqrt().float()
