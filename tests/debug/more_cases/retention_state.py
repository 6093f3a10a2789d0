import torch
import triton
import triton.language as tl

SIZES = {"heads": 3, "steps": 200, "dk": 32, "dv": 24}


@triton.heuristics(
    {
        "BK": lambda args: max(16, triton.next_power_of_2(args["DK"])),
        "BV": lambda args: max(16, triton.next_power_of_2(args["DV"])),
    }
)
@triton.jit
def state_kernel(K, V, Rate, S, H, T, DK, DV, BT: tl.constexpr, BK: tl.constexpr, BV: tl.constexpr):
    ik = tl.arange(0, BK)
    iv = tl.arange(0, BV)
    state = tl.zeros((BK, BV), dtype=tl.float32)
    for head in range(tl.program_id(0), H, tl.num_programs(0)):
        h = tl.cast(head, tl.int64)
        rate = tl.abs(tl.load(Rate + h))
        for t0 in range(0, T, BT):
            t = t0 + tl.arange(0, BT)
            row = h * T + t
            k = tl.load(K + row[None, :] * DK + ik[:, None], mask=(t[None, :] < T) & (ik[:, None] < DK), other=0.0)
            v = tl.load(V + row[:, None] * DV + iv[None, :], mask=(t[:, None] < T) & (iv[None, :] < DV), other=0.0)
            age = tl.maximum(T - 1 - t, 0)
            faded = k.to(tl.float32) * tl.exp(-rate * age)[None, :]
            state = tl.dot(faded, v.to(tl.float32), state, input_precision="ieee")
        where = S + (h * DK + ik[:, None]) * DV + iv[None, :]
        tl.store(where, state, mask=(ik[:, None] < DK) & (iv[None, :] < DV))
        state = tl.zeros_like(state)


def make_inputs(heads, steps, dk, dv):
    k = torch.randn(heads, steps, dk).half()
    v = torch.randn(heads, steps, dv).half()
    return k, v, torch.rand(heads) * 0.02 + 0.005


def run(k, v, rate):
    k, v, rate = k.contiguous(), v.contiguous(), rate.contiguous()
    H, T, DK = k.shape
    DV = v.shape[-1]
    assert DK <= 128 and DV <= 128, "head sizes up to 128"
    states = torch.empty((H, DK, DV), dtype=torch.float32, device=k.device)
    state_kernel[(min(H, 2),)](k, v, rate, states, H, T, DK, DV, BT=32)
    return states


def reference(k, v, rate):
    age = torch.arange(k.shape[1] - 1, -1, -1, device=k.device)
    fade = torch.exp(-rate.double().abs()[:, None] * age)
    return torch.einsum("htk,htv,ht->hkv", k.double(), v.double(), fade).to(rate.dtype)
