import torch
import triton
import triton.language as tl

SIZES = {"tokens": 70, "inner": 96, "outer": 80, "rank": 8}


@triton.autotune(
    configs=[
        triton.Config({"BM": 32, "BN": 32, "BK": 32}, num_warps=4, num_stages=2),
        triton.Config({"BM": 64, "BN": 64, "BK": 32}, num_warps=4, num_stages=3),
    ],
    key=["M", "N", "K"],
)
@triton.jit
def lora_linear(
    X, W, A, B, Y, M, N, K, R, alpha, BR: tl.constexpr, BM: tl.constexpr, BN: tl.constexpr, BK: tl.constexpr
):
    rm = tl.program_id(0).to(tl.int64) * BM + tl.arange(0, BM)
    rn = tl.program_id(1).to(tl.int64) * BN + tl.arange(0, BN)
    rr = tl.arange(0, BR).to(tl.int64)
    acc = tl.zeros((BM, BN), tl.float32)
    low = tl.zeros((BM, BR), tl.float32)
    for k in range(0, K, BK):
        rk = k + tl.arange(0, BK)
        x = tl.load(X + rm[:, None] * K + rk[None, :], mask=(rm[:, None] < M) & (rk[None, :] < K), other=0.0)
        w = tl.load(W + rn[None, :] * K + rk[:, None], mask=(rn[None, :] < N) & (rk[:, None] < K), other=0.0)
        a = tl.load(A + rr[None, :] * K + rk[:, None], mask=(rr[None, :] < R) & (rk[:, None] < K), other=0.0)
        acc = tl.dot(x, w, acc)
        low = tl.dot(x, a, low)
    b_mask = (rn[None, :] < N) & (rr[:, None] < R)
    b = tl.load(B + rn[None, :] * R + rr[:, None], mask=b_mask, other=0.0)
    acc += alpha * tl.dot(low, b.to(tl.float32), input_precision="ieee")
    out_mask = (rm[:, None] < M) & (rn[None, :] < N)
    tl.store(Y + rm[:, None] * N + rn[None, :], acc.to(tl.float16), mask=out_mask)


def make_inputs(tokens, inner, outer, rank):
    x = torch.randn(tokens, inner)
    w, a = torch.randn(outer, inner) / inner, torch.randn(rank, inner) / inner
    return x.half(), w.half(), a.half(), (torch.randn(outer, rank) / rank).half()


def run(x, w, a, b):
    x, w, a, b = (t.contiguous() for t in (x, w, a, b))
    (m, k), (n, r) = x.shape, b.shape
    assert r <= 128
    y = x.new_empty(m, n)

    def grid(meta):
        return triton.cdiv(m, meta["BM"]), triton.cdiv(n, meta["BN"])

    lora_linear[grid](x, w, a, b, y, m, n, k, r, 2.0, BR=max(16, triton.next_power_of_2(r)))
    return y


def reference(x, w, a, b):
    wide = x.double()
    return (wide @ w.double().T + 2.0 * (wide @ a.double().T) @ b.double().T).to(x.dtype)
