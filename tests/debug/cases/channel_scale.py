import torch
import triton
import triton.language as tl

SIZES = {"batch": 3, "channels": 5, "pixels": 36}


@triton.jit
def channel_scale(x_ptr, gain_ptr, y_ptr, channels, pixels, BLOCK: tl.constexpr):
    plane, chunk = tl.program_id(0), tl.program_id(1)
    gain = tl.load(gain_ptr + plane % channels)
    p = chunk * BLOCK + tl.arange(0, BLOCK)
    at = plane.to(tl.int64) * pixels + p
    tl.store(y_ptr + at, gain * tl.load(x_ptr + at, p < pixels), p < pixels)


def make_inputs(batch, channels, pixels):
    return torch.randn(batch, pixels, channels).permute(0, 2, 1), torch.randn(channels)


def run(x, gain):
    batch, channels, pixels = x.shape
    y = x.new_empty(x.shape)
    grid = (batch * channels, triton.cdiv(pixels, 64))
    channel_scale[grid](x.contiguous(), gain.contiguous(), y, channels, pixels, 64)
    return y


def reference(x, gain):
    return x * gain[:, None]
