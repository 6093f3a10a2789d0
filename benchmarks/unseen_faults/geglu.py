import torch
import triton
import triton.language as tl

SIZES = {"tokens": 6, "width": 80}


@triton.jit
def gelu(x):
    return 0.5 * x * (1 + tl.erf(x * 0.7071067811865476))


@triton.jit
def geglu(gate_ptr, up_ptr, out_ptr, width, stride_gate, stride_up, BLOCK: tl.constexpr):
    row = tl.program_id(0).to(tl.int64)
    cols = tl.program_id(1) * BLOCK + tl.arange(0, BLOCK)
    mask = cols < width
    gate = tl.load(gate_ptr + row * stride_gate + cols, mask=mask, other=0.0).to(tl.float32)
    up = tl.load(up_ptr + row * stride_up + cols, mask=mask, other=0.0).to(tl.float32)
    tl.store(out_ptr + row * width + cols, gelu(gate) * up, mask=mask)


def make_inputs(tokens, width):
    return (torch.randn(tokens, 2 * width).half(),)


def run(projected):
    gate, up = projected.contiguous().chunk(2, dim=-1)
    tokens, width = gate.shape
    out = gate.new_empty(tokens, width)
    geglu[(tokens, triton.cdiv(width, 64))](gate, up, out, width, gate.stride(0), up.stride(0), BLOCK=64)
    return out


def reference(projected):
    gate, up = projected.double().chunk(2, dim=-1)
    return (torch.nn.functional.gelu(gate) * up).to(projected.dtype)
