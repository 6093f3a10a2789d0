import torch
import triton
import triton.language as tl

SIZES = {"frames": 6, "bins": 150}


@triton.jit
def cross_power(a_ptr, b_ptr, out_ptr, frames, bins, BLOCK: tl.constexpr):
    f = tl.program_id(0).to(tl.int64) * BLOCK + tl.arange(0, BLOCK)
    ok = f < bins
    re = tl.zeros((BLOCK,), tl.float32)
    im = tl.zeros((BLOCK,), tl.float32)
    at = 2 * f
    for _ in range(frames):
        ar = tl.load(a_ptr + at, mask=ok, other=0.0)
        ai = tl.load(a_ptr + at + 1, mask=ok, other=0.0)
        br = tl.load(b_ptr + at, mask=ok, other=0.0)
        bi = tl.load(b_ptr + at + 1, mask=ok, other=0.0)
        re += ar * br + ai * bi
        im += ai * br - ar * bi
        at += 2 * bins
    tl.store(out_ptr + 2 * f, re / frames, mask=ok)
    tl.store(out_ptr + 2 * f + 1, im / frames, mask=ok)


def make_inputs(frames, bins):
    return torch.randn(frames, bins, 2), torch.randn(frames, bins, 2)


def run(a, b):
    a, b = a.contiguous(), b.contiguous()
    frames, bins, _ = a.shape
    out = a.new_empty((bins, 2))
    cross_power[(triton.cdiv(bins, 64),)](a, b, out, frames, bins, BLOCK=64)
    return out


def reference(a, b):
    za, zb = torch.complex(a[..., 0], a[..., 1]), torch.complex(b[..., 0], b[..., 1])
    return torch.view_as_real((za * zb.conj()).mean(0))
