import torch
import triton
import triton.language as tl

SIZES = {"tokens": 16, "outputs": 32, "inputs": 64}


@triton.jit
def int8_linear(x_ptr, w_ptr, scale_ptr, y_ptr, M, N, K, stride_wn, stride_wk, TILE: tl.constexpr):
    m = tl.program_id(0).to(tl.int64) * TILE + tl.arange(0, TILE)
    n = tl.program_id(1).to(tl.int64) * TILE + tl.arange(0, TILE)
    acc = tl.zeros((TILE, TILE), tl.float32)
    for start in range(0, K, TILE):
        k = start + tl.arange(0, TILE)
        x = tl.load(x_ptr + m[:, None] * K + k[None, :], (m[:, None] < M) & (k[None, :] < K), 0.0)
        w_ptrs = w_ptr + k[:, None] * stride_wk + n[None, :] * stride_wn
        w = tl.load(w_ptrs, (k[:, None] < K) & (n[None, :] < N), 0)
        acc += tl.dot(x, w.to(x.dtype))
    scale = tl.load(scale_ptr + n, n < N, 0.0)
    y = acc * scale[None, :]
    tl.store(y_ptr + m[:, None] * N + n[None, :], y, (m[:, None] < M) & (n[None, :] < N))


def make_inputs(tokens, outputs, inputs):
    weight = torch.randint(-127, 128, (outputs, inputs), dtype=torch.int8)
    return torch.randn(tokens, inputs).half(), weight, (torch.rand(outputs) + 0.5) / 512


def run(x, weight, scale):
    (M, K), N = x.shape, len(weight)
    y = x.new_empty(M, N)
    grid = (triton.cdiv(M, 32), triton.cdiv(N, 32))
    int8_linear[grid](x.contiguous(), weight, scale.contiguous(), y, M, N, K, *weight.stride(), TILE=32)
    return y


def reference(x, weight, scale):
    return (x.double() @ weight.double().T * scale.double()).to(x.dtype)
