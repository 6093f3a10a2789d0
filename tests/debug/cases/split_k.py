import torch
import triton
import triton.language as tl

SIZES = {"m": 24, "n": 40, "k": 192}


@triton.autotune(
    configs=[triton.Config({"SPLIT": 2}), triton.Config({"SPLIT": 4})],
    key=["m", "n", "k"],
    reset_to_zero=["c_ptr"],
)
@triton.jit
def split_k(a_ptr, b_ptr, c_ptr, m, n, k, TILE: tl.constexpr, SPLIT: tl.constexpr):
    rows = tl.program_id(0) * TILE + tl.arange(0, TILE)[:, None]
    cols = tl.program_id(1) * TILE + tl.arange(0, TILE)[None, :]
    total = tl.zeros((TILE, TILE), tl.float32)
    for start in range(tl.program_id(2) * TILE, k, SPLIT * TILE):
        ks = start + tl.arange(0, TILE)
        a = tl.load(a_ptr + rows * k + ks[None, :], (rows < m) & (ks[None, :] < k), 0.0)
        b = tl.load(b_ptr + ks[:, None] * n + cols, (ks[:, None] < k) & (cols < n), 0.0)
        total += tl.dot(a, b, input_precision="ieee")
    where, keep = c_ptr + rows * n + cols, (rows < m) & (cols < n)
    tl.atomic_add(where, total, keep)


def make_inputs(m, n, k):
    return torch.randn(m, k), torch.randn(k, n)


def run(a, b):
    (m, k), n = a.shape, b.shape[1]
    c = torch.zeros(m, n, device=a.device)
    tiles = triton.cdiv(m, 32), triton.cdiv(n, 32)
    split_k[lambda meta: (*tiles, meta["SPLIT"])](a.contiguous(), b.contiguous(), c, m, n, k, TILE=32)
    return c


def reference(a, b):
    return a @ b
