import torch
import triton
import triton.language as tl

SIZES = {"n": 1500}
CHUNK = 256


@triton.jit
def partial_squares(weight_ptr, update_ptr, partial_ptr, n, BLOCK: tl.constexpr):
    chunk = tl.program_id(0)
    offs = chunk.to(tl.int64) * BLOCK + tl.arange(0, BLOCK)
    w = tl.load(weight_ptr + offs, mask=offs < n, other=0.0).to(tl.float32)
    u = tl.load(update_ptr + offs, mask=offs < n, other=0.0).to(tl.float32)
    slot = partial_ptr + 2 * chunk
    tl.store(slot, tl.sum(w * w))
    tl.store(slot + 1, tl.sum(u * u))


@triton.jit
def finish(partial_ptr, ratio_ptr, chunks, BLOCK: tl.constexpr):
    w_total = 0.0
    u_total = 0.0
    for first in range(0, chunks, BLOCK):
        c = first + tl.arange(0, BLOCK)
        w_total += tl.sum(tl.load(partial_ptr + 2 * c, mask=c < chunks, other=0.0))
        u_total += tl.sum(tl.load(partial_ptr + 2 * c + 1, mask=c < chunks, other=0.0))
    tl.store(ratio_ptr, tl.sqrt(w_total) / (tl.sqrt(u_total) + 1e-6))


def make_inputs(n):
    return torch.randn(n).half(), (0.1 * torch.randn(n)).half()


def run(weight, update):
    weight, update = weight.contiguous(), update.contiguous()
    n = weight.numel()
    chunks = triton.cdiv(n, CHUNK)
    partial = torch.empty(chunks, 2, dtype=torch.float32, device=weight.device)
    ratio = torch.empty(1, dtype=torch.float32, device=weight.device)
    partial_squares[(chunks,)](weight, update, partial, n, BLOCK=CHUNK)
    finish[(1,)](partial, ratio, chunks, BLOCK=32)
    return ratio


def reference(weight, update):
    return (weight.float().norm() / (update.float().norm() + 1e-6)).reshape(1)
