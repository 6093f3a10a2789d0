import torch
import triton
import triton.language as tl

SIZES = {"tokens": 6, "heads": 3, "half": 16}


@triton.jit
def rope(Q, Angles, Out, heads, half, BLOCK: tl.constexpr):
    token, head = tl.program_id(0), tl.program_id(1)
    i = tl.arange(0, BLOCK)
    base = (token * heads + head) * 2 * half
    angle = tl.load(Angles + token * half + i, mask=i < half)
    low = tl.load(Q + base + i, mask=i < half)
    high = tl.load(Q + base + half + i, mask=i < half)
    cos, sin = tl.cos(angle), tl.sin(angle)
    tl.store(Out + base + i, low * cos - high * sin, mask=i < half)
    tl.store(Out + base + half + i, high * cos + low * sin, mask=i < half)


def make_inputs(tokens, heads, half):
    return torch.randn(tokens, heads, 2 * half), torch.rand(tokens, half) * 1000


def run(q, angles):
    q, half = q.contiguous(), angles.shape[1]
    out = torch.empty_like(q)
    rope[q.shape[:2]](q, angles.contiguous(), out, q.shape[1], half, triton.next_power_of_2(half))
    return out


def reference(q, angles):
    low, high = q.chunk(2, -1)
    cos, sin = angles.cos()[:, None], angles.sin()[:, None]
    return torch.cat([low * cos - high * sin, high * cos + low * sin], -1)
