import torch
import triton
import triton.language as tl

SIZES = {"steps": 600, "channels": 24}


@triton.jit
def mean_pool(x_ptr, out_ptr, steps, channels, BLOCK: tl.constexpr):
    ch = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    acc = tl.zeros([BLOCK], dtype=tl.float32)
    for t in range(steps):
        acc += tl.load(x_ptr + t * channels + ch, mask=ch < channels, other=0.0)
    tl.store(out_ptr + ch, acc / steps, mask=ch < channels)


def make_inputs(steps, channels):
    return ((torch.rand(steps, channels) + 30).half(),)


def run(x):
    out = x.new_empty(x.shape[1])
    mean_pool[(triton.cdiv(len(out), 32),)](x.contiguous(), out, *x.shape, BLOCK=32)
    return out


def reference(x):
    return x.double().mean(0).to(x.dtype)
