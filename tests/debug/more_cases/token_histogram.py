import torch
import triton
import triton.language as tl

SIZES = {"tokens": 700, "bins": 6}


@triton.autotune(
    configs=[triton.Config({"BLOCK": 128}), triton.Config({"BLOCK": 256}, num_warps=8)],
    key=["n", "bins"],
    reset_to_zero=["hist_ptr"],
)
@triton.jit
def histogram(ids_ptr, hist_ptr, n, bins, BINS: tl.constexpr, BLOCK: tl.constexpr):
    offs = tl.program_id(0).to(tl.int64) * BLOCK + tl.arange(0, BLOCK)
    ids = tl.load(ids_ptr + offs, mask=offs < n, other=-1)
    slots = tl.arange(0, BINS)
    hits = tl.sum((ids[:, None] == slots[None, :]).to(tl.int32), 0)
    tl.atomic_add(hist_ptr + slots, hits, mask=slots < bins)


def make_inputs(tokens, bins):
    return torch.randint(bins, (tokens,), dtype=torch.int32), torch.rand(bins) + 0.5


def run(ids, cost):
    ids = ids.contiguous()
    n, bins = len(ids), len(cost)
    assert bins <= 512 and n < 2**31
    hist = torch.zeros(bins, dtype=torch.int32, device=ids.device)
    histogram[lambda meta: (triton.cdiv(n, meta["BLOCK"]),)](ids, hist, n, bins, BINS=triton.next_power_of_2(bins))
    return hist * cost


def reference(ids, cost):
    return torch.bincount(ids.long(), minlength=len(cost)) * cost
