import torch
import triton
import triton.language as tl

SIZES = {"rows": 24, "cols": 50}
TAU = 0.005
STEPS = 4


@triton.autotune(
    configs=[triton.Config({"BLOCK": 256}, num_warps=4), triton.Config({"BLOCK": 128}, num_warps=2)],
    key=["numel"],
    restore_value=["target_ptr"],
)
@triton.jit
def soft_update(target_ptr, online_ptr, numel, tau, BLOCK: tl.constexpr):
    first = tl.program_id(0).to(tl.int64) * BLOCK
    hop = tl.num_programs(0) * BLOCK
    for start in range(first, numel, hop):
        idx = start + tl.arange(0, BLOCK)
        todo = idx < numel
        target = tl.load(target_ptr + idx, mask=todo, other=0.0)
        online = tl.load(online_ptr + idx, mask=todo, other=0.0).to(tl.float32)
        moved = target + tau * (online - target)
        tl.store(target_ptr + idx, moved, mask=todo)


def make_inputs(rows, cols):
    return torch.randn(rows, cols), torch.randn(rows, cols).bfloat16()


def run(target, online):
    online = online.contiguous()
    updated = target.clone(memory_format=torch.contiguous_format)
    for _ in range(STEPS):
        soft_update[(3,)](updated, online, updated.numel(), TAU)
    return updated


def reference(target, online):
    for _ in range(STEPS):
        target = target + TAU * (online.to(target.dtype) - target)
    return target
