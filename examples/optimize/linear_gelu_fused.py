"""linear_gelu.py as one kernel: descriptors, swizzled tiles, a split-precision dot and an epilogue."""

import triton
import triton.language as tl
from torch import nn
from triton.tools.tensor_descriptor import TensorDescriptor

from kernelsight.optimize.prune import gemm_pruner


def size_descriptors(arguments):
    """A descriptor carries its tile's shape, so each configuration sets its own before it is launched."""
    rows, columns, depth = (arguments[name] for name in ("BLOCK_M", "BLOCK_N", "BLOCK_K"))
    arguments["x"].block_shape = [rows, depth]
    arguments["weight"].block_shape = [columns, depth]


CONFIGS = [
    triton.Config(
        {"BLOCK_M": m, "BLOCK_N": n, "BLOCK_K": 32}, num_warps=warps, num_stages=stages, pre_hook=size_descriptors
    )
    for m, n, warps, stages in [(128, 128, 8, 3), (128, 64, 4, 4), (64, 64, 4, 4), (256, 256, 8, 4)]
]


@triton.autotune(CONFIGS, key=["M", "N", "K"], prune_configs_by={"early_config_prune": gemm_pruner(split=True)})
@triton.jit
def linear_gelu(x, weight, bias, out, M, N, K, BLOCK_M: tl.constexpr, BLOCK_N: tl.constexpr, BLOCK_K: tl.constexpr):
    across = tl.cdiv(N, BLOCK_N)
    tile = tl.program_id(0)
    tile_m, tile_n = tl.swizzle2d(tile // across, tile % across, tl.cdiv(M, BLOCK_M), across, 8)
    top, left = tile_m * BLOCK_M, tile_n * BLOCK_N

    total = tl.zeros((BLOCK_M, BLOCK_N), tl.float32)
    for k in range(0, K, BLOCK_K):
        total = tl.dot(x.load([top, k]), weight.load([left, k]).T, total, input_precision="bf16x3")

    rows = (top + tl.arange(0, BLOCK_M)).to(tl.int64)[:, None]
    columns = left + tl.arange(0, BLOCK_N)[None, :]
    total += tl.load(bias + columns, columns < N, 0.0)
    total *= 0.5 + 0.5 * tl.erf(total * 0.7071067811865476)
    tl.store(out + rows * N + columns, total, (rows < M) & (columns < N))


class ModelNew(nn.Module):
    def __init__(self, inputs, outputs):
        super().__init__()
        self.linear = nn.Linear(inputs, outputs)

    def forward(self, x):
        M, (N, K) = len(x), self.linear.weight.shape
        out = x.new_empty(M, N)
        operands = [TensorDescriptor.from_tensor(each.contiguous(), [64, 32]) for each in (x, self.linear.weight)]

        def grid(meta):
            return (triton.cdiv(M, meta["BLOCK_M"]) * triton.cdiv(N, meta["BLOCK_N"]),)

        linear_gelu[grid](*operands, self.linear.bias, out, M, N, K)
        return out
