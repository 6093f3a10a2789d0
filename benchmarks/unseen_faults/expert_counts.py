import torch
import triton
import triton.language as tl

SIZES = {"tokens": 256, "experts": 12}


@triton.jit
def count_tokens(ids_ptr, counts_ptr, tokens, BLOCK: tl.constexpr):
    offs = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    live = offs < tokens
    expert = tl.load(ids_ptr + offs, mask=live, other=0)
    tl.atomic_add(counts_ptr + expert, 1, mask=live)


def make_inputs(tokens, experts):
    return (torch.randn(tokens, experts),)


def run(scores):
    tokens, experts = scores.shape
    ids = scores.argmax(-1).contiguous()
    counts = torch.zeros(experts, dtype=torch.int32, device=scores.device)
    count_tokens[(triton.cdiv(tokens, 64),)](ids, counts, tokens, BLOCK=64)
    return counts


def reference(scores):
    return torch.bincount(scores.argmax(-1), minlength=scores.shape[1]).int()
