import torch
import triton
import triton.language as tl

SIZES = {"images": 2, "height": 20, "width": 44}


@triton.jit
def pixel(plane, y, x, H, W):
    valid = (y >= 0) & (y < H) & (x >= 0) & (x < W)
    return tl.load(plane + y * W + x, mask=valid, other=0.0)


@triton.jit
def sobel(src, dst, H, W, BH: tl.constexpr, BW: tl.constexpr):
    x = (tl.program_id(0) * BW + tl.arange(0, BW))[None, :]
    y = (tl.program_id(1).to(tl.int64) * BH + tl.arange(0, BH))[:, None]
    base = tl.program_id(2).to(tl.int64) * H * W
    gx = tl.zeros((BH, BW), tl.float32)
    gy = tl.zeros((BH, BW), tl.float32)
    for i in tl.static_range(-1, 2):
        for j in tl.static_range(-1, 2):
            value = pixel(src + base, y + i, x + j, H, W)
            gx += value * (j * (2 - i * i))
            gy += value * (i * (2 - j * j))
    tl.store(dst + base + y * W + x, tl.sqrt(gx * gx + gy * gy), mask=(y < H) & (x < W))


def make_inputs(images, height, width):
    return (torch.rand(images, height, width),)


def run(frames):
    frames = frames.contiguous()
    B, H, W = frames.shape
    edges = torch.empty_like(frames)
    grid = (triton.cdiv(W, 16), triton.cdiv(H, 8), B)
    sobel[grid](frames, edges, H, W, BH=8, BW=16)
    return edges


def reference(frames):
    taps = frames.new_tensor([[-1, 0, 1], [-2, 0, 2], [-1, 0, 1]])
    both = torch.nn.functional.conv2d(frames[:, None], torch.stack([taps, taps.T])[:, None], padding=1)
    return both.square().sum(1).sqrt()
