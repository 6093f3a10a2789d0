"""Times every strategy of the generator beside eager and torch.compile, with no judge. It is for tuning the generator.

python benchmarks/strategies.py PROBLEM... [--dtypes float32 bfloat16] [--compilers N] [--compile-only] [--kernels]

N processes compile side by side and take turns at the GPU, which also warms the caches for kernelbench.py. A time is
the second least of seven calls, each from an empty L2. The `winner` is the fastest strategy that passes KernelBench's
own allclose, and `tf32_us` is an fp32 model's eager time with TF32.
"""

import argparse
import json
import multiprocessing
import os
import tempfile
from collections import Counter
from concurrent.futures import ProcessPoolExecutor, as_completed
from functools import partial
from pathlib import Path

import torch
import triton

import turns
from kernelsight.optimize.generate import generate, strategies
from kernelsight.optimize.graph import trace
from kernelsight.optimize.graph.modes import as_judged
from kernelsight.optimize.judge.grading import kernelbench_passes
from kernelsight.optimize.judge.models import outputs_of, seed_all
from kernelsight.optimize.judge.stock import Stock
from kernelsight.optimize.judge.stock_models import stock_settings
from kernelsight.problem.device import Device
from kernelsight.problem.files import load_module, load_problem
from kernelsight.problem.tensors import mapped
from kernelsight.toolchain import interpreter

ROUNDS = 7
EAGER, TF32, COMPILED = "eager", "eager, TF32", "torch.compile"


def variants(path: Path, dtype: torch.dtype, device: Device, folder: Path, first: int | None):
    """Each one's name and its call, one at a time, since some hold gigabytes."""
    problem = load_problem(path)
    traced = as_judged(trace(problem, dtype))
    with device.place:
        inputs = mapped(problem.get_inputs(), lambda _, x: x.to(dtype) if x.is_floating_point() else x)
        model = problem.build().to(dtype)
    if traced.evaluating:
        model.eval()
    yield EAGER, partial(model, *inputs)
    if dtype == torch.float32:
        yield TF32, partial(with_tf32, device, model, *inputs)
    torch.compiler.reset()
    yield COMPILED, partial(torch.compile(model, backend="eager" if device.is_cpu else "inductor"), *inputs)
    for number, strategy in enumerate(strategies(traced)[:first]):
        generated = generate(traced, strategy)
        (file := folder / f"strategy_{number}.py").write_text(generated.source)
        with device.place:
            candidate = load_module(file).ModelNew(*problem.get_init_inputs()).to(dtype)
        candidate.load_state_dict(model.state_dict())
        if traced.evaluating:
            candidate.eval()
        yield generated.description, partial(candidate, *inputs)


def with_tf32(device: Device, model, *inputs):
    with stock_settings(Stock(precision="tf32"), device):
        return model(*inputs)


def kernels_of(call) -> dict[str, float]:
    with torch.profiler.profile(activities=[torch.profiler.ProfilerActivity.CUDA]) as profile:
        call()
        torch.cuda.synchronize()
    totals = Counter()
    for event in profile.key_averages():
        totals[event.key[:120]] += round(event.device_time_total)
    return dict((+totals).most_common())


def cold_ns(device: Device, call) -> int:
    device.flush_cache()
    return device.timed(call)[1]


def run(path: Path, dtype: str, options: argparse.Namespace, rounds: int) -> dict:
    device, times, kernels, errors = Device(options.device), {}, {}, {}
    expected, passes = {}, {}
    if device.is_cpu:
        interpreter.install()
    with tempfile.TemporaryDirectory() as folder, torch.no_grad():
        for name, call in variants(path, getattr(torch, dtype), device, Path(folder), options.first):
            try:
                seed_all(0)
                outputs = outputs_of(call())
                if name == EAGER:
                    expected = outputs
                elif name not in (TF32, COMPILED):
                    passes[name] = kernelbench_passes(outputs, expected, getattr(torch, dtype).itemsize * 8)
                del outputs
                if rounds:
                    with turns.turn():
                        times[name] = sorted(cold_ns(device, call) for _ in range(rounds))[1] / 1000
                if rounds and options.kernels:
                    kernels[name] = kernels_of(call)
            except Exception as error:
                errors[name] = f"{type(error).__name__}: {str(error)[-300:]}"
            device.release()
    return {
        "problem": path.stem,
        "dtype": dtype,
        "winner": min((name for name in times if passes.get(name)), key=times.get, default=None),
        "tf32_us": times.pop(TF32, None),
        "us": times,
        "kernelbench_allclose": passes,
        "kernels": kernels,
        "errors": errors,
    }


def begin_worker() -> None:
    os.environ["TORCHINDUCTOR_COMPILE_THREADS"] = "1"
    # Otherwise Inductor points Triton at a cache of its own, where the judge's candidates would not look.
    os.environ["TRITON_CACHE_DIR"] = triton.knobs.cache.dir
    turns.install()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("problems", nargs="+", type=Path)
    parser.add_argument("--dtypes", nargs="+", choices=["float32", "bfloat16"], default=["float32", "bfloat16"])
    parser.add_argument("--device", default="cuda", help="cpu only tries this script out")
    parser.add_argument("--first", type=int, metavar="N", help="only the N most promising strategies")
    parser.add_argument("--compilers", type=int, default=4)
    parser.add_argument("--compile-only", action="store_true")
    parser.add_argument("--kernels", action="store_true", help="add each one's microseconds by kernel")
    options = parser.parse_args()
    cases = [(path, dtype) for path in options.problems for dtype in options.dtypes]
    spawn = multiprocessing.get_context("spawn")
    with ProcessPoolExecutor(options.compilers, spawn, initializer=begin_worker) as pool:
        for task in as_completed(
            pool.submit(run, *case, options, 0 if options.compile_only else ROUNDS) for case in cases
        ):
            print(json.dumps(task.result()), flush=True)


if __name__ == "__main__":
    main()
