import torch
import triton
import triton.language as tl

SIZES = {"curves": 5, "samples": 700}
SEGMENT = 128


@triton.jit
def panel_sums(y_ptr, x_ptr, partial_ptr, panels, stride_curve, stride_sample, BLOCK: tl.constexpr):
    part = tl.program_id(0)
    curve = tl.program_id(1).to(tl.int64)
    i = part.to(tl.int64) * BLOCK + tl.arange(0, BLOCK)
    ok = i < panels
    row = y_ptr + curve * stride_curve
    y0 = tl.load(row + i * stride_sample, mask=ok, other=0.0)
    y1 = tl.load(row + (i + 1) * stride_sample, mask=ok, other=0.0)
    width = tl.load(x_ptr + i + 1, mask=ok, other=0.0) - tl.load(x_ptr + i, mask=ok, other=0.0)
    tl.store(partial_ptr + curve * tl.num_programs(0) + part, tl.sum(0.5 * (y0 + y1) * width))


@triton.jit
def finish(partial_ptr, area_ptr, parts, WIDTH: tl.constexpr):
    which = tl.program_id(0).to(tl.int64)
    k = tl.arange(0, WIDTH)
    pieces = tl.load(partial_ptr + which * parts + k, mask=k < parts, other=0.0)
    tl.store(area_ptr + which, tl.sum(pieces.to(tl.float32)))


def make_inputs(curves, samples):
    return torch.randn(curves, samples), torch.rand(samples).cumsum(0)


def run(y, x):
    x = x.contiguous()
    curves, samples = y.shape
    parts = max(1, triton.cdiv(samples - 1, SEGMENT))
    partial = torch.empty((curves, parts), dtype=torch.float32, device=y.device)
    areas = y.new_empty(curves)
    panel_sums[(parts, curves)](y, x, partial, samples - 1, y.stride(0), y.stride(1), BLOCK=SEGMENT)
    finish[(curves,)](partial, areas, parts, WIDTH=triton.next_power_of_2(parts))
    return areas


def reference(y, x):
    return torch.trapezoid(y, x, dim=1)
