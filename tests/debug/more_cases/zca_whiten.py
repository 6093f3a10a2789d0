import torch
import triton
import triton.language as tl

SIZES = {"samples": 80, "features": 48}


@triton.autotune(
    configs=[
        triton.Config({"BM": 32, "BN": 32, "BK": 16}, num_warps=4, num_stages=2),
        triton.Config({"BM": 64, "BN": 32, "BK": 32}, num_warps=4, num_stages=3),
    ],
    key=["M", "F"],
)
@triton.jit
def whiten(X, Mean, W, Y, M, F, sxm, sxf, swk, swn, BM: tl.constexpr, BN: tl.constexpr, BK: tl.constexpr):
    pid = tl.program_id(0).to(tl.int64)
    tiles_n = tl.cdiv(F, BN)
    m = (pid // tiles_n) * BM + tl.arange(0, BM)
    n = (pid % tiles_n) * BN + tl.arange(0, BN)
    acc = tl.zeros((BM, BN), dtype=tl.float32)
    for step in range(tl.cdiv(F, BK)):
        k = (step * BK + tl.arange(0, BK)).to(tl.int64)
        x = tl.load(X + m[:, None] * sxm + k[None, :] * sxf, mask=(m[:, None] < M) & (k[None, :] < F), other=0.0)
        w = tl.load(W + k[:, None] * swk + n[None, :] * swn, mask=(k[:, None] < F) & (n[None, :] < F), other=0.0)
        centred = x - tl.load(Mean + k, mask=k < F, other=0.0)[None, :]
        acc += tl.dot(centred, w, input_precision="ieee")
    tl.store(Y + m[:, None] * F + n[None, :], acc, mask=(m[:, None] < M) & (n[None, :] < F))


def make_inputs(samples, features):
    return torch.randn(samples, features), torch.randn(features), torch.randn(features, features) / features**0.5


def run(x, mean, weight):
    M, F = x.shape
    y = x.new_empty((M, F))

    def grid(meta):
        return (triton.cdiv(M, meta["BM"]) * triton.cdiv(F, meta["BN"]),)

    whiten[grid](x, mean.contiguous(), weight, y, M, F, x.stride(0), x.stride(1), weight.stride(1), weight.stride(0))
    return y


def reference(x, mean, weight):
    return torch.nn.functional.linear(x - mean, weight)
