import torch
import triton
import triton.language as tl

SIZES = {"n": 900}
_workspace = {}


@triton.jit
def squared_error(pred, target, total, n, BLOCK: tl.constexpr):
    idx = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    p = tl.load(pred + idx, mask=idx < n, other=0.0)
    t = tl.load(target + idx, mask=idx < n, other=0.0)
    part = tl.sum((p - t) * (p - t))
    tl.atomic_add(total, part)


def make_inputs(n):
    return torch.randn(n), torch.randn(n)


def run(pred, target):
    if pred.device not in _workspace:
        _workspace[pred.device] = torch.zeros(1, device=pred.device)
    total = _workspace[pred.device].zero_()
    squared_error[(triton.cdiv(len(pred), 256),)](pred.contiguous(), target.contiguous(), total, len(pred), 256)
    return total[0] / len(pred)


def reference(pred, target):
    return torch.nn.functional.mse_loss(pred, target)
