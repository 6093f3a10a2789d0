import torch
import triton
import triton.language as tl

SIZES = {"n": 900}
CHUNK = 256


@triton.jit
def count_kept(scores, counts, n, threshold, BLOCK: tl.constexpr):
    pid = tl.program_id(0)
    i = pid.to(tl.int64) * BLOCK + tl.arange(0, BLOCK)
    kept = tl.load(scores + i, mask=i < n, other=float("-inf")) > threshold
    tl.store(counts + pid, tl.sum(kept.to(tl.int32)))


@triton.jit
def write_kept(scores, starts, packed, n, threshold, BLOCK: tl.constexpr):
    pid = tl.program_id(0)
    i = pid.to(tl.int64) * BLOCK + tl.arange(0, BLOCK)
    score = tl.load(scores + i, mask=i < n, other=float("-inf"))
    flag = (score > threshold).to(tl.int32)
    rank = tl.cumsum(flag, axis=0) - flag
    tl.store(packed + tl.load(starts + pid) + rank, score, mask=flag != 0)


def make_inputs(n):
    return (torch.randn(n),)


def run(scores):
    scores = scores.contiguous()
    n = scores.numel()
    blocks = triton.cdiv(n, CHUNK)
    counts = torch.empty(blocks, dtype=torch.int32, device=scores.device)
    count_kept[(blocks,)](scores, counts, n, -0.5, BLOCK=CHUNK)
    starts = counts.cumsum(0) - counts
    packed = torch.zeros_like(scores)
    write_kept[(blocks,)](scores, starts, packed, n, -0.5, BLOCK=CHUNK)
    return packed, counts.sum()


def reference(scores):
    keep = scores > -0.5
    kept = scores[keep]
    return torch.cat([kept, scores.new_zeros(len(scores) - len(kept))]), keep.sum()
