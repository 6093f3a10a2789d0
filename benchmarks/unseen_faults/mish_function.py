import torch
import triton
import triton.language as tl

SIZES = {"tokens": 12, "width": 50}


@triton.jit
def gate(x):
    s = tl.sigmoid(-x)
    return (1.0 - s * s) / (1.0 + s * s)


@triton.jit
def mish_forward(x_ptr, y_ptr, numel, BLOCK: tl.constexpr):
    at = tl.program_id(0).to(tl.int64) * BLOCK + tl.arange(0, BLOCK)
    x = tl.load(x_ptr + at, mask=at < numel, other=0.0)
    tl.store(y_ptr + at, x * gate(x), mask=at < numel)


@triton.jit
def mish_backward(x_ptr, dy_ptr, dx_ptr, numel, BLOCK: tl.constexpr):
    offsets = tl.program_id(0).to(tl.int64) * BLOCK + tl.arange(0, BLOCK)
    valid = offsets < numel
    x = tl.load(x_ptr + offsets, mask=valid, other=0.0)
    dy = tl.load(dy_ptr + offsets, mask=valid, other=0.0)
    t = gate(x)
    slope = t + x * (1.0 - t * t) * tl.sigmoid(x)
    tl.store(dx_ptr + offsets, dy * slope, mask=valid)


class Mish(torch.autograd.Function):
    @staticmethod
    def forward(ctx, x):
        x = x.contiguous()
        y = torch.empty_like(x)
        mish_forward[(triton.cdiv(x.numel(), 128),)](x, y, x.numel(), BLOCK=128)
        ctx.save_for_backward(x)
        return y

    @staticmethod
    def backward(ctx, dy):
        (x,) = ctx.saved_tensors
        dx = torch.empty_like(x)
        mish_backward[(triton.cdiv(x.numel(), 128),)](x, dy.contiguous(), dx, x.numel(), BLOCK=128)
        return dx


def make_inputs(tokens, width):
    return torch.randn(tokens, width), torch.randn(width)


def with_gradient(activation, x, probe):
    with torch.enable_grad():
        x = x.detach().requires_grad_()
        pooled = activation(x).sum(0)
        (dx,) = torch.autograd.grad(pooled, x, probe)
    return pooled.detach(), dx


def run(x, probe):
    return with_gradient(Mish.apply, x, probe)


def reference(x, probe):
    return with_gradient(torch.nn.functional.mish, x, probe)
