import torch
import triton
import triton.language as tl

SIZES = {"rows": 10, "cols": 90}
FP8_MAX = tl.constexpr(448.0)


@triton.jit
def find_amax(src, amax_ptr, count, BLOCK: tl.constexpr):
    idx = tl.program_id(0).to(tl.int64) * BLOCK + tl.arange(0, BLOCK)
    local = tl.max(tl.abs(tl.load(src + idx, mask=idx < count, other=0.0)))
    tl.atomic_max(amax_ptr, local)


@triton.jit
def rescale(src, dst, amax_ptr, count, BLOCK: tl.constexpr):
    pos = tl.program_id(0).to(tl.int64) * BLOCK + tl.arange(0, BLOCK)
    keep = pos < count
    factor = FP8_MAX / tl.maximum(tl.load(amax_ptr), 1e-12)
    scaled = tl.load(src + pos, mask=keep, other=0.0) * factor
    tl.store(dst + pos, scaled, mask=keep)


def make_inputs(rows, cols):
    return (torch.randn(rows, cols),)


def run(x):
    x = x.contiguous()
    count = x.numel()
    amax = torch.zeros(1, device=x.device)
    scaled = torch.empty_like(x)
    grid = (triton.cdiv(count, 256),)
    find_amax[grid](x, amax, count, BLOCK=256)
    rescale[grid](x, scaled, amax, count, BLOCK=256)
    return scaled, amax


def reference(x):
    amax = x.abs().max().reshape(1)
    return x * (448.0 / amax.clamp_min(1e-12)), amax
