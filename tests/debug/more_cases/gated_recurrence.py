import torch
import triton
import triton.language as tl

SIZES = {"batch": 3, "steps": 20, "width": 48}


@triton.jit
def recurrence(x_ptr, gate_ptr, h_ptr, batch, steps, width, stride_b, stride_t, stride_d, BLOCK: tl.constexpr):
    d = tl.program_id(0).to(tl.int64) * BLOCK + tl.arange(0, BLOCK)
    live = d < width
    for b in range(tl.program_id(1), batch, tl.num_programs(1)):
        sample = tl.cast(b, tl.int64)
        source = x_ptr + sample * stride_b + d * stride_d
        dense = sample * steps * width + d
        state = tl.zeros([BLOCK], tl.float32)
        for _ in range(steps):
            x = tl.load(source, mask=live, other=0.0)
            keep = tl.sigmoid(tl.load(gate_ptr + dense, mask=live, other=0.0))
            state = keep * state + (1 - keep) * x
            tl.store(h_ptr + dense, state, mask=live)
            source += stride_t
            dense += width


def make_inputs(batch, steps, width):
    return torch.randn(batch, steps, width), torch.randn(batch, steps, width) + 1


def run(x, gate):
    gate = gate.contiguous()
    batch, steps, width = x.shape
    h = torch.empty_like(gate)
    grid = (triton.cdiv(width, 32), min(batch, 2))
    recurrence[grid](x, gate, h, batch, steps, width, x.stride(0), x.stride(1), x.stride(2), BLOCK=32)
    return h


def reference(x, gate):
    keep, state, states = gate.sigmoid(), torch.zeros_like(x[:, 0]), []
    for t in range(x.shape[1]):
        state = keep[:, t] * state + (1 - keep[:, t]) * x[:, t]
        states.append(state)
    return torch.stack(states, 1)
