import torch
import triton
import triton.language as tl

SIZES = {"outputs": 40, "groups": 5}
GROUP = 32


@triton.jit
def int4_matvec(packed_ptr, scale_ptr, x_ptr, y_ptr, outputs, groups, HALF: tl.constexpr, BN: tl.constexpr):
    n = tl.program_id(0).to(tl.int64) * BN + tl.arange(0, BN)
    live = n < outputs
    pair = tl.arange(0, HALF)
    acc = tl.zeros([BN], tl.float32)
    for g in range(tl.program_id(1), groups, tl.num_programs(1)):
        byte = g * HALF + pair
        packed = tl.load(packed_ptr + n[:, None] * groups * HALF + byte[None, :], mask=live[:, None], other=0)
        low = (packed & 15).to(tl.float32) - 8.0
        high = (packed >> 4).to(tl.float32) - 8.0
        even = tl.load(x_ptr + 2 * byte).to(tl.float32)
        odd = tl.load(x_ptr + 2 * byte + 1).to(tl.float32)
        scale = tl.load(scale_ptr + n * groups + g, mask=live, other=0.0)
        acc += scale * tl.sum(low * even[None, :] + high * odd[None, :], 1)
    tl.atomic_add(y_ptr + n, acc, mask=live)


def make_inputs(outputs, groups):
    packed = torch.randint(256, (outputs, groups * GROUP // 2), dtype=torch.uint8)
    return packed, torch.rand(outputs, groups) * 0.1, torch.randn(groups * GROUP).half()


def run(packed, scales, x):
    packed, scales, x = packed.contiguous(), scales.contiguous(), x.contiguous()
    outputs, groups = scales.shape
    assert len(x) < 2**31
    y = torch.zeros(outputs, dtype=torch.float32, device=x.device)
    int4_matvec[(triton.cdiv(outputs, 16), 2)](packed, scales, x, y, outputs, groups, HALF=GROUP // 2, BN=16)
    return y


def reference(packed, scales, x):
    levels = torch.stack([packed & 15, packed >> 4], -1).flatten(1).double() - 8
    return ((levels * scales.double().repeat_interleave(GROUP, 1)) @ x.double()).float()
