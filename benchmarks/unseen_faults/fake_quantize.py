import torch
import triton
import triton.language as tl

SIZES = {"rows": 6, "cols": 200}


@triton.jit
def fake_quantize(x_ptr, y_ptr, cols, BLOCK: tl.constexpr):
    lane = tl.arange(0, BLOCK)
    offs = tl.program_id(0).to(tl.int64) * cols + lane
    x = tl.load(x_ptr + offs, mask=lane < cols, other=0.0)
    largest = tl.maximum(tl.max(tl.abs(x)), 1e-8)
    step = tl.div_rn(largest, 127.0)
    level = tl.floor(tl.div_rn(x, step) + 0.5)
    tl.store(y_ptr + offs, level * step, mask=lane < cols)


def make_inputs(rows, cols):
    return (torch.randn(rows, cols),)


def run(x):
    x = x.contiguous()
    rows, cols = x.shape
    y = torch.empty_like(x)
    block = triton.next_power_of_2(cols)
    fake_quantize[(rows,)](x, y, cols, BLOCK=block)
    return y


def reference(x):
    step = x.abs().amax(-1, keepdim=True).clamp(min=1e-8) / 127
    return (x / step + 0.5).floor() * step
