import torch
import triton
import triton.language as tl

SIZES = {"samples": 96, "channels": 20}


@triton.jit
def batch_stats(x_ptr, mean_ptr, var_ptr, samples, channels, stride_s, stride_c, BS: tl.constexpr, BC: tl.constexpr):
    c = tl.program_id(0) * BC + tl.arange(0, BC).to(tl.int64)
    total = tl.zeros((BC,), tl.float32)
    for start in range(0, samples, BS):
        s = start + tl.arange(0, BS).to(tl.int64)
        mask = (s[:, None] < samples) & (c[None, :] < channels)
        total += tl.sum(tl.load(x_ptr + s[:, None] * stride_s + c[None, :] * stride_c, mask, 0.0), axis=0)
    mean = total / samples
    squares = tl.zeros((BC,), tl.float32)
    for start in range(0, samples, BS):
        s = start + tl.arange(0, BS).to(tl.int64)
        mask = (s[:, None] < samples) & (c[None, :] < channels)
        x = tl.load(x_ptr + s[:, None] * stride_s + c[None, :] * stride_c, mask, 0.0)
        d = tl.where(mask, x - mean[None, :], 0.0)
        squares += tl.sum(d * d, axis=0)
    var = squares / samples
    tl.store(mean_ptr + c, mean, mask=c < channels)
    tl.store(var_ptr + c, var, mask=c < channels)


def make_inputs(samples, channels):
    return (300 + torch.randn(samples, channels),)


def run(x):
    samples, channels = x.shape
    mean, var = x.new_empty(channels), x.new_empty(channels)
    batch_stats[(triton.cdiv(channels, 16),)](x, mean, var, samples, channels, *x.stride(), BS=32, BC=16)
    return mean, var


def reference(x):
    return x.double().mean(0).to(x.dtype), x.double().var(0, correction=0).to(x.dtype)
