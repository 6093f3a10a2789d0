import torch
import triton
import triton.language as tl

SIZES = {"planes": 3, "height": 12, "width": 12}


@triton.jit
def max_pool(x_ptr, y_ptr, H, W, OH, OW, BLOCK: tl.constexpr):
    plane = tl.program_id(0).to(tl.int64)
    pixel = tl.program_id(1) * BLOCK + tl.arange(0, BLOCK)
    oy, ox = pixel // OW, pixel % OW
    live = pixel < OH * OW
    best = tl.full((BLOCK,), float("-inf"), tl.float32)
    for dy in tl.static_range(3):
        for dx in tl.static_range(3):
            iy, ix = 2 * oy + dy - 1, 2 * ox + dx - 1
            inside = live & (iy >= 0) & (iy < H) & (ix >= 0) & (ix < W)
            source = x_ptr + plane * H * W + iy * W + ix
            best = tl.maximum(best, tl.load(source, mask=inside, other=float("-inf")))
    tl.store(y_ptr + plane * OH * OW + pixel, best, mask=live)


def make_inputs(planes, height, width):
    return (torch.randn(planes, height, width),)


def run(x):
    planes, H, W = x.shape
    OH, OW = (H + 1) // 2, (W + 1) // 2
    y = x.new_empty(planes, OH, OW)
    max_pool[(planes, triton.cdiv(OH * OW, 64))](x.contiguous(), y, H, W, OH, OW, BLOCK=64)
    return y


def reference(x):
    return torch.nn.functional.max_pool2d(x, 3, stride=2, padding=1)
