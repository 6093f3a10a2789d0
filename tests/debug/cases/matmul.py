import torch
import triton
import triton.language as tl

SIZES = {"M": 64, "N": 64, "K": 64}
CONFIGS = [
    triton.Config({"BM": 64, "BN": 32, "BK": 32}, num_stages=3),
    triton.Config({"BM": 32, "BN": 32, "BK": 64}, num_stages=2),
]


@triton.autotune(CONFIGS, key=["M", "N", "K"])
@triton.jit
def matmul(A, B, C, M, N, K, sam, sak, sbk, sbn, BM: tl.constexpr, BN: tl.constexpr, BK: tl.constexpr):
    rm = tl.program_id(0) * BM + tl.arange(0, BM)
    rn = tl.program_id(1) * BN + tl.arange(0, BN)
    rk = tl.arange(0, BK)
    a_ptrs = A + rm[:, None] * sam + rk[None, :] * sak
    b_ptrs = B + rk[:, None] * sbk + rn[None, :] * sbn
    acc = tl.zeros((BM, BN), dtype=tl.float32)
    for k in range(tl.cdiv(K, BK)):
        left = K - k * BK
        a = tl.load(a_ptrs, mask=(rm[:, None] < M) & (rk[None, :] < left), other=0.0)
        b = tl.load(b_ptrs, mask=(rk[:, None] < left) & (rn[None, :] < N), other=0.0)
        acc = tl.dot(a, b, acc)
        a_ptrs += BK * sak
        b_ptrs += BK * sbk
    c_ptrs = C + rm[:, None] * N + rn[None, :]
    tl.store(c_ptrs, acc.to(tl.float16), mask=(rm[:, None] < M) & (rn[None, :] < N))


def make_inputs(M, N, K):
    return torch.randn(M, K).half(), torch.randn(K, N).half()


def run(a, b):
    (M, K), N = a.shape, b.shape[1]
    c = a.new_empty(M, N)

    def grid(meta):
        return triton.cdiv(M, meta["BM"]), triton.cdiv(N, meta["BN"])

    matmul[grid](a, b, c, M, N, K, *a.stride(), *b.stride())
    return c


def reference(a, b):
    return (a.double() @ b.double()).to(a.dtype)
