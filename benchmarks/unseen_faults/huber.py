import torch
import triton
import triton.language as tl

SIZES = {"rows": 16, "cols": 32}


@triton.jit
def huber(pred_ptr, target_ptr, loss_ptr, n, delta, BLOCK: tl.constexpr):
    offs = tl.program_id(0).to(tl.int64) * BLOCK + tl.arange(0, BLOCK)
    mask = offs < n
    pred = tl.load(pred_ptr + offs, mask=mask, other=0.0)
    target = tl.load(target_ptr + offs, mask=mask, other=0.0)
    gap = tl.abs(pred - target)
    loss = tl.where(gap < delta, 0.5 * gap * gap, delta * (gap - 0.5 * delta))
    tl.store(loss_ptr + offs, loss, mask=mask)


def make_inputs(rows, cols):
    return torch.randn(rows, cols), torch.randn(rows, cols)


def run(pred, target):
    pred = pred.contiguous()
    target = target.contiguous()
    loss = torch.empty_like(pred)
    n = pred.numel()
    grid = (triton.cdiv(n, 128),)
    huber[grid](pred, target, loss, n, 1.5, BLOCK=128)
    return loss


def reference(pred, target):
    return torch.nn.functional.huber_loss(pred, target, reduction="none", delta=1.5)
