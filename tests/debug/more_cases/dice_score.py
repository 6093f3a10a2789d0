import torch
import triton
import triton.language as tl

SIZES = {"batch": 4, "voxels": 600}


@triton.jit
def overlap_sums(logit_ptr, truth_ptr, sums_ptr, voxels, BLOCK: tl.constexpr):
    sample = tl.program_id(1).to(tl.int64)
    v = tl.program_id(0).to(tl.int64) * BLOCK + tl.arange(0, BLOCK)
    inside = v < voxels
    logit = tl.load(logit_ptr + sample * voxels + v, mask=inside, other=0.0).to(tl.float32)
    truth = tl.load(truth_ptr + sample * voxels + v, mask=inside, other=0).to(tl.float32)
    prob = tl.where(inside, tl.sigmoid(logit), 0.0)
    tl.atomic_add(sums_ptr + 2 * sample, tl.sum(prob * truth))
    tl.atomic_add(sums_ptr + 2 * sample + 1, tl.sum(prob + truth))


@triton.jit
def ratio(sums_ptr, dice_ptr, batch, smooth, BLOCK: tl.constexpr):
    b = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    both = tl.load(sums_ptr + 2 * b, mask=b < batch, other=0.0)
    either = tl.load(sums_ptr + 2 * b + 1, mask=b < batch, other=0.0)
    tl.store(dice_ptr + b, (2 * both + smooth) / (either + smooth), mask=b < batch)


_workspaces = {}


def workspace(batch, device):
    if (batch, device) not in _workspaces:
        _workspaces[batch, device] = torch.zeros((batch, 2), dtype=torch.float32, device=device)
    return _workspaces[batch, device]


def make_inputs(batch, voxels):
    return torch.randn(batch, voxels).bfloat16(), (torch.rand(batch, voxels) < 0.3).to(torch.uint8)


def run(logits, truth):
    logits, truth = logits.contiguous(), truth.contiguous()
    batch, voxels = logits.shape
    sums = workspace(batch, logits.device)
    sums.zero_()
    overlap_sums[(triton.cdiv(voxels, 256), batch)](logits, truth, sums, voxels, BLOCK=256)
    dice = torch.empty(batch, dtype=torch.float32, device=logits.device)
    ratio[(triton.cdiv(batch, 32),)](sums, dice, batch, 20.0, BLOCK=32)
    return dice


def reference(logits, truth):
    prob = logits.float().sigmoid()
    return (2 * (prob * truth).sum(1) + 20.0) / ((prob + truth).sum(1) + 20.0)
