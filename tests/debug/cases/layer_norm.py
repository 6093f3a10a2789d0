import torch
import triton
import triton.language as tl

SIZES = {"tokens": 5, "width": 200}


@triton.jit
def layer_norm(X, W, B, Y, N, eps, BLOCK: tl.constexpr):
    start = tl.program_id(0).to(tl.int64) * N
    cols = tl.arange(0, BLOCK)
    inside = cols < N
    x = tl.load(X + start + cols, mask=inside, other=0.0).to(tl.float32)
    mean = tl.sum(x) / N
    centred = tl.where(inside, x - mean, 0.0)
    variance = tl.sum(centred * centred) / N
    w = tl.load(W + cols, mask=inside)
    b = tl.load(B + cols, mask=inside)
    y = centred * tl.rsqrt(variance + eps) * w + b
    tl.store(Y + start + cols, y, mask=inside)


def make_inputs(tokens, width):
    return torch.randn(tokens, width) + 1, torch.rand(width) + 0.5, torch.randn(width)


def run(x, weight, bias):
    x = x.contiguous()
    y = torch.empty_like(x)
    n = x.shape[1]
    layer_norm[(len(x),)](x, weight.contiguous(), bias.contiguous(), y, n, 1e-5, triton.next_power_of_2(n))
    return y


def reference(x, weight, bias):
    return torch.nn.functional.layer_norm(x, x.shape[1:], weight, bias, 1e-5)
