import torch
import triton
import triton.language as tl

SIZES = {"channels": 3, "height": 20, "width": 36}


@triton.jit
def depthwise(image, taps, out, H, W, TH: tl.constexpr, TW: tl.constexpr):
    x = tl.program_id(0) * TW + tl.arange(0, TW)[None, :]
    y = tl.program_id(1) * TH + tl.arange(0, TH)[:, None]
    channel = tl.program_id(2).to(tl.int64)
    acc = tl.zeros((TH, TW), tl.float32)
    for ky in tl.static_range(3):
        for kx in tl.static_range(3):
            sy = y + ky - 1
            sx = x + kx - 1
            y_ok = (sy >= 0) & (sy < H)
            x_ok = (sx >= 0) & (sx < W)
            pixel = tl.load(image + (channel * H + sy) * W + sx, mask=y_ok & x_ok, other=0.0)
            acc += pixel * tl.load(taps + channel * 9 + ky * 3 + kx)
    tl.store(out + (channel * H + y) * W + x, acc, mask=(y < H) & (x < W))


def make_inputs(channels, height, width):
    return torch.randn(channels, height, width), torch.randn(channels, 3, 3)


def run(image, taps):
    image, taps = image.contiguous(), taps.contiguous()
    channels, height, width = image.shape
    out = torch.empty_like(image)
    grid = (triton.cdiv(width, 16), triton.cdiv(height, 8), channels)
    depthwise[grid](image, taps, out, height, width, TH=8, TW=16)
    return out


def reference(image, taps):
    return torch.nn.functional.conv2d(image[None], taps[:, None], padding=1, groups=len(image))[0]
