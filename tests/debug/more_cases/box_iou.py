import torch
import triton
import triton.language as tl

SIZES = {"anchors": 70, "targets": 40}
EPS = tl.constexpr(1e-6)


@triton.jit
def corners(boxes, index, count):
    ok = index < count
    x1 = tl.load(boxes + index * 4, mask=ok, other=0.0).to(tl.float32)
    y1 = tl.load(boxes + index * 4 + 1, mask=ok, other=0.0).to(tl.float32)
    x2 = tl.load(boxes + index * 4 + 2, mask=ok, other=0.0).to(tl.float32)
    y2 = tl.load(boxes + index * 4 + 3, mask=ok, other=0.0).to(tl.float32)
    return x1, y1, x2, y2


@triton.jit
def area(x1, y1, x2, y2):
    return tl.maximum(x2 - x1, 0.0) * tl.maximum(y2 - y1, 0.0)


@triton.jit
def iou_kernel(A, B, Out, NA, NB, BLOCK: tl.constexpr):
    i = (tl.program_id(0).to(tl.int64) * BLOCK + tl.arange(0, BLOCK))[:, None]
    j = (tl.program_id(1).to(tl.int64) * BLOCK + tl.arange(0, BLOCK))[None, :]
    ax1, ay1, ax2, ay2 = corners(A, i, NA)
    bx1, by1, bx2, by2 = corners(B, j, NB)
    overlap = area(tl.maximum(ax1, bx1), tl.maximum(ay1, by1), tl.minimum(ax2, bx2), tl.minimum(ay2, by2))
    union = area(ax1, ay1, ax2, ay2) + area(bx1, by1, bx2, by2) - overlap
    tl.store(Out + i * NB + j, overlap / (union + EPS), mask=(i < NA) & (j < NB))


def make_inputs(anchors, targets):
    def boxes(count):
        low = torch.rand(count, 2) * 200
        return torch.cat([low, low + 10 + torch.rand(count, 2) * 120], 1)

    return boxes(anchors), boxes(targets)


def run(a, b):
    a, b = a.contiguous(), b.contiguous()
    out = a.new_empty((len(a), len(b)))
    grid = (triton.cdiv(len(a), 32), triton.cdiv(len(b), 32))
    iou_kernel[grid](a, b, out, len(a), len(b), BLOCK=32)
    return out


def reference(a, b):
    def size(low, high):
        return (high - low).clamp(min=0).prod(-1)

    a, b = a[:, None], b[None]
    both = size(torch.maximum(a[..., :2], b[..., :2]), torch.minimum(a[..., 2:], b[..., 2:]))
    return both / (size(a[..., :2], a[..., 2:]) + size(b[..., :2], b[..., 2:]) - both + 1e-6)
