import torch
import triton
import triton.language as tl

SIZES = {"planes": 3, "height": 10, "width": 18}
FACTOR = 2


@triton.jit
def pixel_shuffle(
    src, dst, out_h, out_w, stride_c, stride_h, stride_w, R: tl.constexpr, BH: tl.constexpr, BW: tl.constexpr
):
    plane = tl.program_id(2).to(tl.int64)
    y = (tl.program_id(1).to(tl.int64) * BH + tl.arange(0, BH))[:, None]
    x = (tl.program_id(0).to(tl.int64) * BW + tl.arange(0, BW))[None, :]
    inside = (y < out_h) & (x < out_w)
    channel = (plane * R + y % R) * R + x % R
    pixel = tl.load(src + channel * stride_c + (y // R) * stride_h + (x // R) * stride_w, mask=inside)
    tl.store(dst + (plane * out_h + y) * out_w + x, pixel, mask=inside)


def make_inputs(planes, height, width):
    return (torch.randn(planes * FACTOR**2, height, width).bfloat16(),)


def run(image):
    channels, height, width = image.shape
    planes, out_h, out_w = channels // FACTOR**2, height * FACTOR, width * FACTOR
    out = image.new_empty(planes, out_h, out_w)
    grid = (triton.cdiv(out_w, 16), triton.cdiv(out_h, 8), planes)
    pixel_shuffle[grid](image, out, out_h, out_w, *image.stride(), R=FACTOR, BH=8, BW=16)
    return out


def reference(image):
    return torch.nn.functional.pixel_shuffle(image, FACTOR)
