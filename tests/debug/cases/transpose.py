import torch
import triton
import triton.language as tl

SIZES = {"height": 48, "width": 48}


@triton.jit
def transpose(src, dst, H, W, stride_h, stride_w, T: tl.constexpr):
    y, x = tl.program_id(0) * T, tl.program_id(1) * T
    source = tl.make_block_ptr(src, (H, W), (stride_h, stride_w), (y, x), (T, T), (1, 0))
    target = tl.make_block_ptr(dst, (W, H), (H, 1), (x, y), (T, T), (1, 0))
    tile = tl.load(source, boundary_check=(0, 1))
    tl.store(target, tl.trans(tile), boundary_check=(0, 1))


def make_inputs(height, width):
    return (torch.randn(height, width),)


def run(x):
    h, w = x.shape
    out = x.new_empty(w, h)
    transpose[triton.cdiv(h, 32), triton.cdiv(w, 32)](x, out, h, w, *x.stride(), T=32)
    return out


def reference(x):
    return x.T.contiguous()
