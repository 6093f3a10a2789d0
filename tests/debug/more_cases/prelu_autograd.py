import torch
import triton
import triton.language as tl

SIZES = {"rows": 40, "channels": 48}


@triton.jit
def prelu_forward(X, A, Y, rows, channels, BR: tl.constexpr, BC: tl.constexpr):
    r = tl.program_id(0).to(tl.int64) * BR + tl.arange(0, BR)
    c = tl.program_id(1) * BC + tl.arange(0, BC)
    at = r[:, None] * channels + c[None, :]
    inside = (r[:, None] < rows) & (c[None, :] < channels)
    x = tl.load(X + at, mask=inside)
    a = tl.load(A + c, mask=c < channels)
    tl.store(Y + at, tl.where(x > 0, x, x * a[None, :]), mask=inside)


@triton.jit
def prelu_backward(X, A, DY, DX, DA, rows, channels, BR: tl.constexpr, BC: tl.constexpr):
    r = tl.program_id(0).to(tl.int64) * BR + tl.arange(0, BR)
    c = tl.program_id(1) * BC + tl.arange(0, BC)
    at = r[:, None] * channels + c[None, :]
    inside = (r[:, None] < rows) & (c[None, :] < channels)
    x = tl.load(X + at, mask=inside, other=0.0)
    dy = tl.load(DY + at, mask=inside, other=0.0)
    slope = tl.load(A + c, mask=c < channels, other=0.0)
    tl.store(DX + at, tl.where(x > 0, dy, dy * slope[None, :]), mask=inside)
    da = tl.sum(tl.where(x > 0, 0.0, dy * x), 0)
    tl.atomic_add(DA + c, da, mask=c < channels)


def tiles(x):
    return triton.cdiv(x.shape[0], 16), triton.cdiv(x.shape[1], 32)


class PReLU(torch.autograd.Function):
    @staticmethod
    def forward(ctx, x, slope):
        x, slope = x.contiguous(), slope.contiguous()
        y = torch.empty_like(x)
        prelu_forward[tiles(x)](x, slope, y, *x.shape, BR=16, BC=32)
        ctx.save_for_backward(x, slope)
        return y

    @staticmethod
    def backward(ctx, dy):
        x, slope = ctx.saved_tensors
        dy = dy.contiguous()
        dx = torch.empty_like(x)
        dslope = torch.zeros_like(slope)
        prelu_backward[tiles(x)](x, slope, dy, dx, dslope, *x.shape, BR=16, BC=32)
        return dx, dslope


def make_inputs(rows, channels):
    return torch.randn(rows, channels), torch.randn(channels), torch.randn(channels)


def pooled_step(activation, x, slope, upstream):
    with torch.enable_grad():
        x, slope = x.detach().requires_grad_(), slope.detach().requires_grad_()
        y = activation(x, slope)
        return y.detach(), *torch.autograd.grad(y.sum(0), (x, slope), upstream)


def run(x, slope, upstream):
    return pooled_step(PReLU.apply, x, slope, upstream)


def reference(x, slope, upstream):
    return pooled_step(torch.nn.functional.prelu, x, slope, upstream)
