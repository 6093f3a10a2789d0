"""A GEMM with its bias, activation and scale in the epilogue."""

import triton
import triton.language as tl
from torch import nn


@triton.jit
def linear_relu(x, weight, bias, out, scale, M, N, K, BLOCK: tl.constexpr):
    m = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)[:, None]
    n = tl.program_id(1) * BLOCK + tl.arange(0, BLOCK)[None, :]
    total = tl.zeros((BLOCK, BLOCK), tl.float32)
    for start in range(0, K, BLOCK):
        k = start + tl.arange(0, BLOCK)
        left = tl.load(x + m * K + k[None, :], (m < M) & (k[None, :] < K), 0.0)
        right = tl.load(weight + n * K + k[:, None], (n < N) & (k[:, None] < K), 0.0)
        total = tl.dot(left, right, total, input_precision="ieee")
    total += tl.load(bias + n, n < N)
    tl.store(out + m * N + n, tl.maximum(total, 0) * scale, (m < M) & (n < N))


class ModelNew(nn.Module):
    def __init__(self, inputs, outputs, scale):
        super().__init__()
        self.linear = nn.Linear(inputs, outputs)
        self.scale = scale

    def forward(self, x):
        M, (N, K) = len(x), self.linear.weight.shape
        out = x.new_empty(M, N)
        grid = triton.cdiv(M, 32), triton.cdiv(N, 32)
        linear_relu[grid](x.contiguous(), self.linear.weight, self.linear.bias, out, self.scale, M, N, K, 32)
        return out
