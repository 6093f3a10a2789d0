"""Compiles every configuration of the generated GEMM and attention kernels for sm_90, at full size. Needs no GPU.

    python benchmarks/generated_gemms.py [WORD ...]

Words choose cases by name. It exits 1 if a configuration does not fit, misses wgmma, or spills beyond MAY_SPILL.
"""

import sys
from pathlib import Path
from tempfile import TemporaryDirectory

import torch

from kernelsight.optimize.generate import Strategy
from kernelsight.optimize.generate.gemm.plan import SPLIT_AHEAD
from kernelsight.toolchain.triton_compile import compile_launch

sys.path.append(str(Path(__file__).parent.parent / "tests"))
from made_up_gemms import case

WAYS = {
    "bf16": (torch.bfloat16, "bf16x3", True),
    "bf16-pointers": (torch.bfloat16, "bf16x3", False),
    "bf16x3": (torch.float32, "bf16x3", True),
    "bf16x3-pointers": (torch.float32, "bf16x3", False),
    "ahead": (torch.float32, SPLIT_AHEAD, True),
    "tf32x3": (torch.float32, "tf32x3", True),
}
MAY_SPILL = {
    "attention-128 causal bf16x3": 352,
    "attention-128 masked bf16x3": 412,
    "attention-128 causal bf16": 64,
    "attention-128 masked bf16": 96,
}
"""Bytes. With `bf16x6` scores and heads of 128, every tile that was tried spills. In bf16 one of the fastest does."""
MAIN_WAYS = ("bf16", "bf16x3", "ahead")
LAYERS = {
    "gelu": ("F.gelu(self.fc(x))", (1024, 8192, 8192), tuple(WAYS)),
    "norm": ("F.silu(self.norm(self.fc(x)))", (1024, 8192, 8192), MAIN_WAYS),
    "logsumexp": ("F.mish(self.fc(x)).logsumexp(1)", (1024, 8192, 8192), MAIN_WAYS),
    "residual": ("self.fc(x).tanh() + x", (16384, 4096, 4096), MAIN_WAYS),
    "odd": ("self.fc(x).relu()", (1001, 4099, 2051), ("bf16", "bf16x3")),
    "deep": ("self.fc(x).relu()", (256, 256, 524288), ("bf16x3",)),
}


def cases(folder):
    for name, (body, (m, n, k), ways) in LAYERS.items():
        norm = f"; self.norm = nn.GroupNorm({n // 32}, {n})" if name == "norm" else ""
        held = f"self.fc = nn.Linear({k}, {n}){norm}"
        for way in ways:
            dtype, precision, descriptors = WAYS[way]
            strategy = Strategy(fuse_gemm=True, dot_precision=precision, descriptors=descriptors)
            yield f"{name} {way}", case(folder, f"return {body}", held, dtype, x=(m, k)), strategy
    for way in MAIN_WAYS:
        dtype, precision, _ = WAYS[way]
        strategy = Strategy(fuse_gemm=True, dot_precision=precision, descriptors=True)
        yield f"bmm {way}", case(folder, "return a @ b", dtype=dtype, a=(16, 512, 1024), b=(16, 1024, 2048)), strategy
    for way, sizes in (("bf16", (64, 128, 256)), ("bf16x3", (64, 128))):
        dtype, _, _ = WAYS[way]
        for size in sizes:
            for kind, option in (("causal", "is_causal=True"), ("masked", "attn_mask=m > 0")):
                body = f"return F.scaled_dot_product_attention(q, k, v, {option})"
                problem = case(folder, body, dtype=dtype, **dict.fromkeys("qkv", (4, 16, 4096, size)), m=(4096, 4096))
                yield f"attention-{size} {kind} {way}", problem, Strategy(fuse_attention=True)


def main(words):
    count = faults = 0
    with TemporaryDirectory() as folder:
        for name, problem, strategy in cases(Path(folder)):
            if words and not any(word in name for word in words):
                continue
            for launch in (launch for launch in problem.launches(strategy) if launch.config):
                compiled = compile_launch(launch)
                wgmma, tma = "wgmma.mma_async" in compiled.ptx, "cp.async.bulk.tensor" in compiled.ptx
                spills = compiled.spill_bytes > MAY_SPILL.get(name, 0)
                fault = spills or compiled.shared_bytes > 227 * 1024 or not wgmma
                count, faults = count + 1, faults + fault
                tile = "x".join(str(value) for key, value in launch.config.items() if key.startswith("BLOCK"))
                print(
                    f"{name:28} {tile:11} {launch.config['num_warps']} warps {launch.config['num_stages']} stages",
                    f"{compiled.registers:4} registers {compiled.spill_bytes:4} B spilled",
                    f"{compiled.shared_bytes // 1024:4} KB shared",
                    *(word for word, applies in (("wgmma", wgmma), ("TMA", tma), ("FAULT", fault)) if applies),
                    flush=True,
                )
    print(f"{count} configurations, {faults} with a fault")
    return int(faults > 0)


if __name__ == "__main__":
    sys.exit(main(sys.argv[1:]))
