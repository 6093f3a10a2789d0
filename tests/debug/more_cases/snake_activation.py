import torch
import triton
import triton.language as tl

SIZES = {"tokens": 48, "channels": 80}


@triton.jit
def snake_forward(X, Alpha, Y, T, C, BT: tl.constexpr, BC: tl.constexpr):
    t = tl.program_id(0).to(tl.int64) * BT + tl.arange(0, BT)
    c = tl.program_id(1) * BC + tl.arange(0, BC)
    inside = (t[:, None] < T) & (c[None, :] < C)
    at = t[:, None] * C + c[None, :]
    x = tl.load(X + at, mask=inside, other=0.0)
    alpha = tl.load(Alpha + c, mask=c < C, other=1.0)[None, :]
    wave = tl.sin(alpha * x)
    tl.store(Y + at, x + alpha * wave * wave, mask=inside)


@triton.jit
def snake_backward(X, Alpha, DY, DX, DAlpha, T, C, BT: tl.constexpr, BC: tl.constexpr):
    t = tl.program_id(0).to(tl.int64) * BT + tl.arange(0, BT)
    c = tl.program_id(1) * BC + tl.arange(0, BC)
    live = (t[:, None] < T) & (c[None, :] < C)
    at = t[:, None] * C + c[None, :]
    x = tl.load(X + at, mask=live, other=0.0)
    dy = tl.load(DY + at, mask=live, other=0.0)
    alpha = tl.load(Alpha + c, mask=c < C, other=1.0)[None, :]
    wave = tl.sin(alpha * x)
    slope = tl.sin(2 * alpha * x)
    tl.store(DX + at, dy * (1 + alpha * alpha * slope), mask=live)
    share = tl.sum(dy * (wave * wave + alpha * x * slope), axis=0)
    tl.atomic_add(DAlpha + c, share, mask=c < C)


class Snake(torch.autograd.Function):
    @staticmethod
    def forward(ctx, x, alpha):
        x, alpha = x.contiguous(), alpha.contiguous()
        T, C = x.shape
        y = torch.empty_like(x)
        snake_forward[(triton.cdiv(T, 16), triton.cdiv(C, 32))](x, alpha, y, T, C, BT=16, BC=32)
        ctx.save_for_backward(x, alpha)
        return y

    @staticmethod
    def backward(ctx, dy):
        x, alpha = ctx.saved_tensors
        dy = dy.contiguous()
        T, C = x.shape
        dx = torch.empty_like(x)
        dalpha = torch.zeros_like(alpha)
        grid = (triton.cdiv(T, 16), triton.cdiv(C, 32))
        snake_backward[grid](x, alpha, dy, dx, dalpha, T, C, BT=16, BC=32)
        return dx, dalpha


def make_inputs(tokens, channels):
    return torch.randn(tokens, channels), torch.rand(channels) + 0.5


def with_gradients(function, x, alpha):
    x, alpha = x.detach().requires_grad_(), alpha.detach().requires_grad_()
    with torch.enable_grad():
        y = function(x, alpha)
        return y.detach(), *torch.autograd.grad(y.sum(), (x, alpha))


def run(x, alpha):
    return with_gradients(Snake.apply, x, alpha)


def reference(x, alpha):
    return with_gradients(lambda x, alpha: x + alpha * torch.sin(alpha * x) ** 2, x, alpha)
