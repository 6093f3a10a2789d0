import torch
import triton
import triton.language as tl

SIZES = {"rows": 5, "cols": 300}
CHUNK = 64


@triton.jit
def chunk_logsumexp(x_ptr, part_ptr, cols, splits, stride, BLOCK: tl.constexpr):
    row = tl.program_id(0).to(tl.int64)
    split = tl.program_id(1)
    offs = split * BLOCK + tl.arange(0, BLOCK)
    x = tl.load(x_ptr + row * stride + offs, mask=offs < cols, other=float("-inf"))
    peak = tl.max(x)
    tl.store(part_ptr + row * splits + split, peak + tl.log(tl.sum(tl.exp(x - peak))))


@triton.jit
def merge(part_ptr, out_ptr, splits, SPLITS: tl.constexpr):
    line = tl.program_id(0).to(tl.int64)
    s = tl.arange(0, SPLITS)
    parts = tl.load(part_ptr + line * splits + s, mask=s < splits, other=float("-inf"))
    top = tl.max(parts)
    tl.store(out_ptr + line, top + tl.log(tl.sum(tl.exp(parts - top))))


def make_inputs(rows, cols):
    return (torch.randn(rows, cols) * 2,)


def run(x):
    if x.stride(1) != 1:
        x = x.contiguous()
    rows, cols = x.shape
    splits = triton.cdiv(cols, CHUNK)
    assert splits < 2**16
    parts = x.new_empty(rows, splits)
    out = x.new_empty(rows)
    chunk_logsumexp[(rows, splits)](x, parts, cols, splits, x.stride(0), BLOCK=CHUNK)
    merge[(rows,)](parts, out, splits, SPLITS=triton.next_power_of_2(splits))
    return out


def reference(x):
    return x.logsumexp(-1)
