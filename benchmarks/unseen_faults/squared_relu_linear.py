import torch
import triton
import triton.language as tl

SIZES = {"m": 48, "n": 80, "k": 200}


@triton.autotune(
    configs=[
        triton.Config({"BM": 32, "BN": 32, "BK": 32}, num_warps=4, num_stages=2),
        triton.Config({"BM": 64, "BN": 64, "BK": 32}, num_warps=4, num_stages=3),
    ],
    key=["M", "N", "K"],
)
@triton.jit
def linear(X, W, Bias, Y, M, N, K, sxm, sxk, swn, swk, BM: tl.constexpr, BN: tl.constexpr, BK: tl.constexpr):
    pid = tl.program_id(0).to(tl.int64)
    tiles_n = tl.cdiv(N, BN)
    rm = (pid // tiles_n) * BM + tl.arange(0, BM)
    rn = (pid % tiles_n) * BN + tl.arange(0, BN)
    acc = tl.zeros((BM, BN), dtype=tl.float32)
    for step in range(tl.cdiv(K, BK)):
        rk = step * BK + tl.arange(0, BK).to(tl.int64)
        x = tl.load(X + rm[:, None] * sxm + rk[None, :] * sxk, (rm[:, None] < M) & (rk[None, :] < K), 0.0)
        w = tl.load(W + rk[:, None] * swk + rn[None, :] * swn, (rk[:, None] < K) & (rn[None, :] < N), 0.0)
        acc += tl.dot(x, w)
    acc += tl.load(Bias + rn, mask=rn < N, other=0.0).to(tl.float32)[None, :]
    hidden = tl.maximum(acc, 0.0)
    tl.store(Y + rm[:, None] * N + rn[None, :], hidden * hidden, mask=(rm[:, None] < M) & (rn[None, :] < N))


def make_inputs(m, n, k):
    return torch.randn(m, k).half(), (torch.randn(n, k) / k**0.5).half(), torch.randn(n).half()


def run(x, weight, bias):
    (m, k), n = x.shape, weight.shape[0]
    y = torch.empty(m, n, dtype=torch.float32, device=x.device)

    def grid(meta):
        return (triton.cdiv(m, meta["BM"]) * triton.cdiv(n, meta["BN"]),)

    linear[grid](x, weight, bias.contiguous(), y, m, n, k, x.stride(0), x.stride(1), weight.stride(0), weight.stride(1))
    return y


def reference(x, weight, bias):
    return torch.nn.functional.linear(x.float(), weight.float(), bias.float()).relu().square()
