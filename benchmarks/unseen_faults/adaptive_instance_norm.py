import torch
import triton
import triton.language as tl

SIZES = {"batch": 2, "channels": 5, "pixels": 150}


@triton.jit
def adain(X, Gain, Shift, Y, pixels, eps, BLOCK: tl.constexpr):
    plane = tl.program_id(0).to(tl.int64)
    X += plane * pixels
    Y += plane * pixels
    lane = tl.arange(0, BLOCK)
    acc = tl.zeros([BLOCK], tl.float32)
    for lo in range(0, pixels, BLOCK):
        acc += tl.load(X + lo + lane, mask=lo + lane < pixels, other=0.0)
    mean = tl.sum(acc) / pixels
    acc = tl.zeros_like(acc)
    for lo in range(0, pixels, BLOCK):
        values = tl.load(X + lo + lane, mask=lo + lane < pixels, other=0.0)
        centred = tl.where(lo + lane < pixels, values - mean, 0.0)
        acc += centred * centred
    rstd = tl.rsqrt(tl.sum(acc) / pixels + eps)
    gain = tl.load(Gain + plane)
    shift = tl.load(Shift + plane)
    for lo in range(0, pixels, BLOCK):
        x = tl.load(X + lo + lane, mask=lo + lane < pixels, other=0.0)
        tl.store(Y + lo + lane, (x - mean) * rstd * gain + shift, mask=lo + lane < pixels)


def make_inputs(batch, channels, pixels):
    return torch.randn(batch, channels, pixels) + 1.0, torch.randn(batch, channels), torch.randn(batch, channels)


def run(x, gain, shift):
    x = x.contiguous()
    batch, channels, pixels = x.shape
    y = torch.empty_like(x)
    adain[(batch * channels,)](x, gain.contiguous(), shift.contiguous(), y, pixels, 1e-5, BLOCK=64)
    return y


def reference(x, gain, shift):
    var, mean = torch.var_mean(x, -1, correction=0, keepdim=True)
    return (x - mean) * torch.rsqrt(var + 1e-5) * gain[..., None] + shift[..., None]
