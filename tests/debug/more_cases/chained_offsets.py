import torch
import triton
import triton.language as tl

SIZES = {"n": 200}


@triton.jit
def block_totals(counts_ptr, totals_ptr, n, BLOCK: tl.constexpr):
    block = tl.program_id(0)
    offs = block.to(tl.int64) * BLOCK + tl.arange(0, BLOCK)
    tl.store(totals_ptr + block, tl.sum(tl.load(counts_ptr + offs, mask=offs < n, other=0).to(tl.int64)))


@triton.jit
def offsets(counts_ptr, totals_ptr, out_ptr, n, BLOCK: tl.constexpr, BLOCKS: tl.constexpr):
    pid = tl.program_id(0)
    at = pid.to(tl.int64) * BLOCK + tl.arange(0, BLOCK)
    counts = tl.load(counts_ptr + at, mask=at < n, other=0).to(tl.int64)
    earlier = tl.arange(0, BLOCKS)
    carry = tl.sum(tl.load(totals_ptr + earlier, mask=earlier < pid, other=0))
    tl.store(out_ptr + at, carry + tl.cumsum(counts, 0) - counts, mask=at < n)


def make_inputs(n):
    return (torch.randint(1000, (n,), dtype=torch.int32),)


def run(counts):
    counts = counts.contiguous()
    n = len(counts)
    blocks = triton.cdiv(n, 64)
    assert blocks <= 65536
    totals = torch.empty(blocks, dtype=torch.int64, device=counts.device)
    out = torch.empty(n, dtype=torch.int64, device=counts.device)
    block_totals[(blocks,)](counts, totals, n, BLOCK=64)
    offsets[(blocks,)](counts, totals, out, n, BLOCK=64, BLOCKS=triton.next_power_of_2(blocks))
    return out


def reference(counts):
    return counts.cumsum(0) - counts
