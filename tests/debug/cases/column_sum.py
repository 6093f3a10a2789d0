import torch
import triton
import triton.language as tl

SIZES = {"m": 130, "n": 48}


@triton.autotune(
    [triton.Config({"BM": 32, "BN": 16}), triton.Config({"BM": 64, "BN": 32})], key=["m", "n"], reset_to_zero=["OUT"]
)
@triton.jit
def colsum(X, OUT, m, n, sm, sn, BM: tl.constexpr, BN: tl.constexpr):
    r = tl.program_id(0) * BM + tl.arange(0, BM)
    c = tl.program_id(1) * BN + tl.arange(0, BN)
    inside = (r[:, None] < m) & (c[None, :] < n)
    x = tl.load(X + r[:, None] * sm + c[None, :] * sn, mask=inside, other=0.0)
    part = tl.sum(x, axis=0)
    tl.atomic_add(OUT + c, part, mask=c < n)


def make_inputs(m, n):
    return (torch.randn(m, n),)


def run(x):
    m, n = x.shape
    out = torch.zeros(n, dtype=x.dtype, device=x.device)

    def grid(meta):
        return triton.cdiv(m, meta["BM"]), triton.cdiv(n, meta["BN"])

    colsum[grid](x, out, m, n, x.stride(0), x.stride(1))
    return out


def reference(x):
    return x.sum(0)
