import torch
import triton
import triton.language as tl

SIZES = {"n": 700}


@triton.jit
def block_totals(x_ptr, totals_ptr, n, BLOCK: tl.constexpr):
    pid = tl.program_id(0)
    at = pid * BLOCK + tl.arange(0, BLOCK)
    tl.store(totals_ptr + pid, tl.sum(tl.load(x_ptr + at, at < n, 0.0)))


@triton.jit
def scan(x_ptr, totals_ptr, y_ptr, n, BLOCK: tl.constexpr):
    block = tl.program_id(0)
    offsets = block * BLOCK + tl.arange(0, BLOCK)
    x = tl.load(x_ptr + offsets, offsets < n, 0.0)
    carry = 0.0
    for earlier in range(block):
        carry += tl.load(totals_ptr + earlier)
    tl.store(y_ptr + offsets, carry + tl.cumsum(x), offsets < n)


def make_inputs(n):
    return (torch.randn(n),)


def run(x):
    x, blocks = x.contiguous(), triton.cdiv(len(x), 128)
    totals, y = x.new_empty(blocks), torch.empty_like(x)
    block_totals[(blocks,)](x, totals, len(x), 128)
    scan[(blocks,)](x, totals, y, len(x), 128)
    return y


def reference(x):
    return x.cumsum(0)
