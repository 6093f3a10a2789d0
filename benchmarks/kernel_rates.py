"""The generated bf16 GEMM against cuBLAS, and the generated attention against torch's, on a GPU.

python benchmarks/kernel_rates.py

Each pair takes turns, on random data, in CUDA graphs of 10 calls so that the host does not count.
The exit code is 1 if a target is missed.
"""

import statistics
import sys
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory

import torch

import turns
from backend_models import times_of
from generated_gemms import LAYERS, case
from kernelsight.optimize.generate import Strategy
from kernelsight.problem.device import Device

OF_CUBLAS, ATTENTION_TFLOPS, CALLS = 0.95, 460, 10
SIZES = sorted({sizes for _, sizes, ways in LAYERS.values() if "bf16" in ways})
OTHER_SIZES = [(32768, 4096, 1024), (128, 32768, 32768), (8192, 3072, 768), (8192, 768, 3072), (4096, 4096, 4096)]
HEADS = [(4, 16, 8192, 128), (4, 16, 4096, 128)]
OTHER_HEADS = [(8, 16, 2048, 64)]
GEMM, ATTENTION = Strategy(fuse_gemm=True, descriptors=True), Strategy(fuse_attention=True)


def cases(folder):
    """Each one's name, FLOPs, problem and strategy, and whether the target is about it."""
    bf16 = partial(case, folder, dtype=torch.bfloat16)
    for m, n, k in SIZES + OTHER_SIZES:
        problem = bf16("return F.linear(x, w, b)", x=(m, k), w=(n, k), b=(n,))
        yield f"{m} x {n} x {k}", 2 * m * n * k, problem, GEMM, (m, n, k) in SIZES
    batched = bf16("return a @ b", a=(16, 512, 1024), b=(16, 1024, 2048))
    yield "16 x 512 x 2048 x 1024", 2 * 16 * 512 * 2048 * 1024, batched, GEMM, True
    for shape in HEADS + OTHER_HEADS:
        for causal in (False, True):
            body = f"return F.scaled_dot_product_attention(q, k, v, is_causal={causal})"
            name = f"{'Causal attention' if causal else 'Attention'}, {' x '.join(map(str, shape))}"
            flops = 4 * torch.Size(shape).numel() * shape[2] // (1 + causal)
            yield name, flops, bf16(body, **dict.fromkeys("qkv", shape)), ATTENTION, shape in HEADS


def replay_of(model, inputs):
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        for _ in range(CALLS):
            model(*inputs)
    return graph.replay


@torch.no_grad()
def main():
    turns.install()
    print(torch.cuda.get_device_name(), "| Case | Ours, TFLOP/s | Stock | Ratio |", "|---|---|---|---|", sep="\n")
    ratios, rates = [], []
    with TemporaryDirectory() as folder:
        for name, flops, made, strategy, counts in cases(Path(folder)):
            with torch.device("cuda"):
                inputs = [one.bfloat16() for one in made.problem.get_inputs()]
            models = {"ours": made.generated(strategy)[1](), "stock": made.problem.build()}
            got, expected = (model(*inputs) for model in models.values())
            torch.testing.assert_close(got, expected, rtol=0, atol=0.02 * expected.abs().max().item())
            with turns.turn():
                ns = times_of({way: replay_of(model, inputs) for way, model in models.items()}, Device("cuda"))
            ours, stock = (CALLS * flops / each / 1e3 for each in ns.values())
            print(f"| {name} | {ours:.0f} | {stock:.0f} | {ours / stock:.2f} |", flush=True)
            if counts:
                ratios += [ours / stock] * (strategy is GEMM)
                rates += [ours] * (strategy is ATTENTION)
    mean = statistics.geometric_mean(ratios)
    print(f"GEMM: {mean:.2f} of cuBLAS, against {OF_CUBLAS}. Attention: {min(rates):.0f}, against {ATTENTION_TFLOPS}.")
    return mean < OF_CUBLAS or min(rates) < ATTENTION_TFLOPS


if __name__ == "__main__":
    sys.exit(main())
