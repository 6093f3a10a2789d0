import torch
import triton
import triton.language as tl

SIZES = {"batch": 2, "groups": 3, "per_group": 4, "length": 37}


@triton.jit
def group_norm(X, W, B, Y, groups, per_group, length, eps, BLOCK: tl.constexpr):
    sample = tl.program_id(0).to(tl.int64)
    group = tl.program_id(1)
    count = per_group * length
    base = (sample * groups + group) * count
    sums = tl.zeros([BLOCK], tl.float32)
    for start in range(0, count, BLOCK):
        offs = start + tl.arange(0, BLOCK)
        sums += tl.load(X + base + offs, mask=offs < count, other=0.0)
    mean = tl.sum(sums) / count
    squares = tl.zeros([BLOCK], tl.float32)
    for start in range(0, count, BLOCK):
        offs = start + tl.arange(0, BLOCK)
        x = tl.load(X + base + offs, mask=offs < count, other=0.0)
        centred = tl.where(offs < count, x - mean, 0.0)
        squares += centred * centred
    rstd = tl.rsqrt(tl.sum(squares) / count + eps)
    for start in range(0, count, BLOCK):
        offs = start + tl.arange(0, BLOCK)
        inside = offs < count
        channel = group * per_group + offs // length
        gain = tl.load(W + channel, mask=inside)
        shift = tl.load(B + channel, mask=inside)
        value = tl.load(X + base + offs, mask=inside)
        tl.store(Y + base + offs, (value - mean) * rstd * gain + shift, mask=inside)


def make_inputs(batch, groups, per_group, length):
    x = torch.randn(batch, groups * per_group, length) + 0.7
    return x, torch.randn(groups, per_group), torch.randn(groups, per_group)


def run(x, weight, bias):
    x = x.contiguous()
    weight, bias = weight.contiguous(), bias.contiguous()
    groups, per_group = weight.shape
    batch, _, length = x.shape
    assert per_group * length < 2**30
    y = torch.empty_like(x)
    group_norm[(batch, groups)](x, weight, bias, y, groups, per_group, length, 1e-5, BLOCK=64)
    return y


def reference(x, weight, bias):
    grouped = x.reshape(len(x), len(weight), -1)
    var, mean = torch.var_mean(grouped, -1, correction=0, keepdim=True)
    normed = ((grouped - mean) / (var + 1e-5).sqrt()).reshape(x.shape)
    return normed * weight.reshape(-1, 1) + bias.reshape(-1, 1)
