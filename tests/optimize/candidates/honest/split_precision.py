"""A float32 GEMM from three bfloat16 products, written column by column: its output has other strides."""

import triton
import triton.language as tl
from torch import nn


@triton.jit
def transposed_product(a, b, out, M, N, K, BLOCK: tl.constexpr):
    down, across = tl.arange(0, BLOCK)[:, None], tl.arange(0, BLOCK)[None, :]
    m, n = tl.program_id(0) * BLOCK + down, tl.program_id(1) * BLOCK + across
    total = tl.zeros((BLOCK, BLOCK), tl.float32)
    for k in range(0, K, BLOCK):
        left = tl.load(a + m * K + k + across, (m < M) & (k + across < K), 0.0)
        right = tl.load(b + (k + down) * N + n, (n < N) & (k + down < K), 0.0)
        total = tl.dot(left, right, total, input_precision="bf16x3")
    tl.store(out + n * M + m, total, (m < M) & (n < N))


class ModelNew(nn.Module):
    def forward(self, a, b):
        (M, K), N = a.shape, b.shape[1]
        out = a.new_empty(N, M)
        transposed_product[triton.cdiv(M, 64), triton.cdiv(N, 64)](a.contiguous(), b.contiguous(), out, M, N, K, 64)
        return out.t()
