import torch
import triton
import triton.language as tl

SIZES = {"samples": 96000, "points": 30000}


@triton.jit
def resample(signal, out, n_in, n_out, BLOCK: tl.constexpr):
    i = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    nearest = i.to(tl.int64) * n_in // n_out
    value = tl.load(signal + nearest, mask=i < n_out)
    tl.store(out + i, value, mask=i < n_out)


def make_inputs(samples, points):
    return torch.randn(samples), torch.randn(points)


def run(signal, like):
    out = signal.new_empty(len(like))
    resample[(triton.cdiv(len(out), 4096),)](signal.contiguous(), out, len(signal), len(out), 4096)
    return out


def reference(signal, like):
    return signal[torch.arange(len(like), device=signal.device) * len(signal) // len(like)]
