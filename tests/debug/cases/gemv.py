import torch
import triton
import triton.language as tl

SIZES = {"m": 12, "k": 2048}


@triton.jit
def gemv(A, X, Y, k, stride_a, BK: tl.constexpr):
    row = tl.program_id(0)
    acc = tl.zeros((BK,), dtype=tl.float32)
    for step in range(tl.cdiv(k, BK)):
        ks = step * BK + tl.arange(0, BK)
        a = tl.load(A + row * stride_a + ks, mask=ks < k, other=0.0)
        x = tl.load(X + ks, mask=ks < k, other=0.0)
        acc += a.to(acc.dtype) * x.to(acc.dtype)
    tl.store(Y + row, tl.sum(acc).to(tl.float16))


def make_inputs(m, k):
    return torch.rand(m, k).half(), torch.rand(k).half()


def run(a, x):
    a, x = a.contiguous(), x.contiguous()
    y = torch.empty(a.shape[0], dtype=a.dtype, device=a.device)
    gemv[(a.shape[0],)](a, x, y, a.shape[1], a.stride(0), BK=16)
    return y


def reference(a, x):
    return (a.float() @ x.float()).half()
