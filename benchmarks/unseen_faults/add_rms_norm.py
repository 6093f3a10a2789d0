import torch
import triton
import triton.language as tl

SIZES = {"tokens": 5, "hidden": 96}


@triton.jit
def add_rms_norm(X, R, W, Y, S, hidden, eps, BLOCK: tl.constexpr):
    cols = tl.arange(0, BLOCK)
    mask = cols < hidden
    offs = tl.program_id(0).to(tl.int64) * hidden + cols
    x = tl.load(X + offs, mask=mask, other=0.0)
    r = tl.load(R + offs, mask=mask, other=0.0)
    summed = x + r
    tl.store(S + offs, summed, mask=mask)
    h = summed.to(tl.float32)
    squares = h * h
    rstd = tl.rsqrt(tl.sum(squares.to(tl.float32)) / hidden + eps)
    w = tl.load(W + cols, mask=mask, other=0.0).to(tl.float32)
    tl.store(Y + offs, h * rstd * w, mask=mask)


def make_inputs(tokens, hidden):
    return torch.randn(tokens, hidden).half(), (4 * torch.randn(tokens, hidden)).half(), torch.randn(hidden).half()


def run(x, residual, weight):
    x, residual, weight = x.contiguous(), residual.contiguous(), weight.contiguous()
    tokens, hidden = x.shape
    y, stream = torch.empty_like(x), torch.empty_like(x)
    add_rms_norm[(tokens,)](x, residual, weight, y, stream, hidden, 1e-6, BLOCK=triton.next_power_of_2(hidden))
    return y, stream


def reference(x, residual, weight):
    stream = x + residual
    h = stream.double()
    return (h * torch.rsqrt(h.square().mean(-1, keepdim=True) + 1e-6) * weight.double()).to(x.dtype), stream
