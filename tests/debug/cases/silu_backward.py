import torch
import triton
import triton.language as tl

SIZES = {"batch": 7, "features": 90}


@triton.jit
def silu_backward(x_ptr, dy_ptr, dx_ptr, count, BLOCK: tl.constexpr):
    i = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    x = tl.load(x_ptr + i, i < count)
    dy = tl.load(dy_ptr + i, i < count)
    gate = tl.sigmoid(x)
    dx = dy * gate * (1 + x * (1 - gate))
    tl.store(dx_ptr + i, dx, i < count)


class Silu(torch.autograd.Function):
    @staticmethod
    def forward(ctx, x):
        ctx.save_for_backward(x.contiguous())
        return torch.nn.functional.silu(x)

    @staticmethod
    def backward(ctx, grad):
        (x,) = ctx.saved_tensors
        dx = torch.empty_like(x)
        silu_backward[(triton.cdiv(x.numel(), 128),)](x, grad.contiguous(), dx, x.numel(), 128)
        return dx


@torch.enable_grad()
def gradient(function, x):
    x = x.detach().requires_grad_()
    return torch.autograd.grad(function(x).sum(), x)[0]


def make_inputs(batch, features):
    return (torch.randn(batch, features),)


def run(x):
    return gradient(Silu.apply, x)


def reference(x):
    return gradient(torch.nn.functional.silu, x)
