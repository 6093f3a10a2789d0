"""The loops that overhead.py times. Prints, for each, the seconds that every repeat took."""

import json
import os
import sys
import time
from collections.abc import Callable
from contextlib import nullcontext

import torch
from torch import nn

from kernelsight.demo.resnet import ResNet

LAUNCHES_IN_A_RANGE = 10


def launch_bound() -> Callable[[], None]:
    x = torch.zeros(64, device="cuda")

    def step() -> None:
        torch.cuda.nvtx.range_push("step")
        for _ in range(LAUNCHES_IN_A_RANGE):
            x.add_(1)
        torch.cuda.nvtx.range_pop()

    return step


def training(model: nn.Module, x: torch.Tensor) -> Callable[[], None]:
    optimizer = torch.optim.AdamW(model.parameters(), lr=1e-5, fused=True)

    def step() -> None:
        with torch.cuda.nvtx.range("step"):
            with torch.autocast("cuda", torch.bfloat16):
                loss = model(x).float().square().mean()
            loss.backward()
            optimizer.step()
            optimizer.zero_grad()

    return step


def transformer() -> Callable[[], None]:
    layers = [nn.TransformerEncoderLayer(2048, 16, 8192, 0.0, batch_first=True, device="cuda") for _ in range(4)]
    return training(nn.Sequential(*layers), torch.randn(16, 1024, 2048, device="cuda"))


def resnet() -> Callable[[], None]:
    x = torch.randn(512, 3, 224, 224, device="cuda").to(memory_format=torch.channels_last)
    return training(ResNet().to("cuda", memory_format=torch.channels_last), x)


# Steps in a repeat, and repeats. Each takes two or three seconds in all, which spans many bursts of samples.
WORKLOADS = {launch_bound: (200, 80), transformer: (5, 8), resnet: (10, 8)}


def timed(step: Callable[[], None], count: int) -> float:
    began = time.perf_counter()
    for _ in range(count):
        step()
    torch.cuda.synchronize()
    return (time.perf_counter() - began) / count


def main(result_path: str, *flags: str) -> None:
    torch.manual_seed(0)
    torch.ones(1, device="cuda").sum().item()
    results = {}
    for make, (count, repeats) in WORKLOADS.items():
        step = make()
        timed(step, count)
        # Only this thread is pinned. The profilers' own threads, which have started by now, run where they like.
        cores = os.sched_getaffinity(0)
        os.sched_setaffinity(0, {max(cores)})
        profiled = "--torch-profiler" in flags
        if profiled and make is launch_bound:
            repeats //= 4  # it holds every event in memory, and takes many times the run to stop
        with torch.profiler.profile() if profiled else nullcontext():
            results[make.__name__] = [timed(step, count) for _ in range(repeats)]
        os.sched_setaffinity(0, cores)
    with open(result_path, "w") as file:
        json.dump({"gpu": torch.cuda.get_device_name(), **results}, file)


if __name__ == "__main__":
    main(*sys.argv[1:])
