import torch
import triton
import triton.language as tl

SIZES = {"seq": 24, "heads": 3, "head_dim": 40}


@triton.jit
def split_heads(packed, bias, out, seq, heads, head_dim, BLOCK_S: tl.constexpr, BLOCK_D: tl.constexpr):
    s = tl.program_id(0).to(tl.int64) * BLOCK_S + tl.arange(0, BLOCK_S)[:, None]
    head = tl.program_id(1).to(tl.int64)
    which = tl.program_id(2).to(tl.int64)
    d = tl.arange(0, BLOCK_D)[None, :]
    mask = (s < seq) & (d < head_dim)
    column = (which * heads + head) * head_dim + d
    x = tl.load(packed + s * 3 * heads * head_dim + column, mask=mask, other=0.0)
    x += tl.load(bias + column, mask=d < head_dim, other=0.0)
    plane = which * heads + head
    tl.store(out + (plane * seq + s) * head_dim + d, x, mask=mask)


def make_inputs(seq, heads, head_dim):
    return torch.randn(seq, 3 * heads * head_dim), torch.randn(3, heads, head_dim)


def run(packed, bias):
    packed, bias = packed.contiguous(), bias.contiguous()
    seq, (_, heads, head_dim) = len(packed), bias.shape
    out = packed.new_empty(3, heads, seq, head_dim)
    block_d = triton.next_power_of_2(head_dim)
    grid = (triton.cdiv(seq, 8), heads, 3)
    split_heads[grid](packed, bias, out, seq, heads, head_dim, BLOCK_S=8, BLOCK_D=block_d)
    return out[0], out[1], out[2]


def reference(packed, bias):
    return (packed.reshape(len(packed), *bias.shape) + bias).permute(1, 2, 0, 3).unbind()
