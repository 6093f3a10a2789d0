import torch
import triton
import triton.language as tl

SIZES = {"tokens": 20, "top_k": 3, "hidden": 96}


@triton.jit
def unpermute(expert_out, slots, gates, out, hidden, stride_slot, stride_h, TOP_K: tl.constexpr, BLOCK: tl.constexpr):
    token = tl.program_id(0).to(tl.int64)
    h = tl.program_id(1).to(tl.int64) * BLOCK + tl.arange(0, BLOCK)
    in_row = h < hidden
    mixed = tl.zeros((BLOCK,), dtype=tl.float32)
    for choice in tl.static_range(TOP_K):
        slot = tl.load(slots + token * TOP_K + choice).to(tl.int64)
        weight = tl.load(gates + token * TOP_K + choice)
        row = tl.load(expert_out + slot * stride_slot + h * stride_h, mask=in_row, other=0.0)
        mixed += weight * row
    tl.store(out + token * hidden + h, mixed, mask=in_row)


def make_inputs(tokens, top_k, hidden):
    slots = torch.randperm(tokens * top_k).view(tokens, top_k).int()
    return torch.randn(tokens * top_k, hidden), slots, torch.randn(tokens, top_k).softmax(-1)


def run(expert_out, slots, gates):
    slots, gates = slots.contiguous(), gates.contiguous()
    tokens, top_k = slots.shape
    hidden = expert_out.shape[1]
    out = expert_out.new_empty(tokens, hidden)
    grid = (tokens, triton.cdiv(hidden, 64))
    unpermute[grid](expert_out, slots, gates, out, hidden, *expert_out.stride(), TOP_K=top_k, BLOCK=64)
    return out


def reference(expert_out, slots, gates):
    return (expert_out[slots.long()] * gates[..., None]).sum(1)
