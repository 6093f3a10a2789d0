import torch
import triton
import triton.language as tl

SIZES = {"tokens": 40, "experts": 24}


@triton.heuristics({"BLOCK_E": lambda args: triton.next_power_of_2(args["experts"])})
@triton.jit
def top2(logits_ptr, gates_ptr, ids_ptr, tokens, experts, BLOCK_T: tl.constexpr, BLOCK_E: tl.constexpr):
    t = tl.program_id(0).to(tl.int64) * BLOCK_T + tl.arange(0, BLOCK_T)
    e = tl.arange(0, BLOCK_E)
    real = t < tokens
    mask = real[:, None] & (e[None, :] < experts)
    logits = tl.load(logits_ptr + t[:, None] * experts + e[None, :], mask=mask, other=float("-inf"))
    first, first_id = tl.max(logits, axis=1, return_indices=True)
    rest = tl.where(e[None, :] == first_id[:, None], float("-inf"), logits)
    second, second_id = tl.max(rest, axis=1, return_indices=True)
    share = tl.sigmoid(tl.where(real, first, 0.0) - tl.where(real, second, 0.0))
    tl.store(gates_ptr + 2 * t, share, mask=real)
    tl.store(gates_ptr + 2 * t + 1, 1.0 - share, mask=real)
    tl.store(ids_ptr + 2 * t, first_id, mask=real)
    tl.store(ids_ptr + 2 * t + 1, second_id, mask=real)


def make_inputs(tokens, experts):
    return (torch.randn(tokens, experts),)


def run(logits):
    logits = logits.contiguous()
    tokens, experts = logits.shape
    assert 2 <= experts <= 4096
    gates = logits.new_empty(tokens, 2)
    ids = torch.empty(tokens, 2, dtype=torch.int32, device=logits.device)
    top2[(triton.cdiv(tokens, 16),)](logits, gates, ids, tokens, experts, BLOCK_T=16)
    return gates, ids.long()


def reference(logits):
    values, ids = logits.sort(dim=1, descending=True, stable=True)
    return values[:, :2].softmax(-1), ids[:, :2]
