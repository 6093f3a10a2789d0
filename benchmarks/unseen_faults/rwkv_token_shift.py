import torch
import triton
import triton.language as tl

SIZES = {"batch": 2, "time": 12, "channels": 48}


@triton.jit
def shift_mix(x_ptr, state_ptr, mu_ptr, y_ptr, T, C, BLOCK_C: tl.constexpr):
    t = tl.program_id(0)
    b = tl.program_id(1).to(tl.int64)
    c = tl.program_id(2) * BLOCK_C + tl.arange(0, BLOCK_C)
    mask = c < C
    here = (b * T + t) * C + c
    x = tl.load(x_ptr + here, mask=mask, other=0.0)
    previous = tl.load(x_ptr + here - C, mask=mask & (t > 0), other=0.0)
    if t == 0:
        previous = tl.load(state_ptr + b * C + c, mask=mask, other=0.0)
    mu = tl.load(mu_ptr + c, mask=mask, other=0.0)
    tl.store(y_ptr + here, x + mu * (previous - x), mask=mask)


def make_inputs(batch, time, channels):
    return torch.randn(batch, time, channels), torch.randn(batch, channels), torch.rand(channels)


def run(x, state, mu):
    batch, time, channels = x.shape
    x = x.clone(memory_format=torch.contiguous_format)
    y = torch.empty_like(x)
    grid = (time, batch, triton.cdiv(channels, 32))
    shift_mix[grid](x, state.contiguous(), mu.contiguous(), y, time, channels, BLOCK_C=32)
    return y


def reference(x, state, mu):
    return x + mu * (torch.cat([state[:, None], x[:, :-1]], 1) - x)
