"""The process in which backend.py measures one model, under each way of running it.

python benchmarks/backend_models.py RESULT.json SET/NAME CHECKOUT DEVICE [compile_times] [max_autotune] [kernels]
"""

import copy
import gc
import json
import os
import sys
import tempfile
from collections.abc import Callable, Sequence
from functools import partial
from pathlib import Path
from typing import Any

import torch
from torch._inductor.utils import clear_caches

import turns
from honest_candidates import find
from kernelsight.optimize.backend import decisions
from kernelsight.optimize.graph import scaled_down
from kernelsight.problem.compare import allowance, compare
from kernelsight.problem.device import Device
from kernelsight.problem.files import load_problem
from kernelsight.problem.tensors import placed
from strategies import kernels_of

STEPS, ROUNDS, SAMPLE_NS = 50, 6, 8_000_000
OURS, DEFAULT = "kernelsight", "default"
SMALL_LLAMA = {"num_hidden_layers": 8, "hidden_size": 1024, "intermediate_size": 2816, "num_attention_heads": 16}
LANGUAGE = {
    "gpt2": ("GPT2Config", "AutoModelForCausalLM", {}),
    "llama": ("LlamaConfig", "AutoModelForCausalLM", SMALL_LLAMA),
    "bert": ("BertConfig", "AutoModelForMaskedLM", {}),
    "t5": ("T5Config", "AutoModelForSeq2SeqLM", {"decoder_start_token_id": 0}),
}
VISION = {
    "resnet50": "torchvision",
    "mobilenet_v3_large": "torchvision",
    "vit_small_patch16_224": "timm",
    "convnext_tiny": "timm",
}


def trainee(name: str, is_tiny: bool) -> tuple[Any, Callable[[Any], Any]]:
    """A model with random weights, and its loss on one batch."""
    if name in LANGUAGE:
        import transformers

        configuration, kind, settings = LANGUAGE[name]
        settings = settings | ({"num_hidden_layers": 1, "vocab_size": 1003} if is_tiny else {})
        config = getattr(transformers, configuration)(**settings, use_cache=False)
        tokens = torch.randint(config.vocab_size, (2, 16) if is_tiny else (16, 512))
        return getattr(transformers, kind).from_config(config), lambda run: run(input_ids=tokens, labels=tokens).loss
    library = __import__(VISION[name])
    model = library.create_model(name) if VISION[name] == "timm" else library.models.get_model(name)
    images = torch.randn(2 if is_tiny else 128, 3, 224, 224)
    labels = torch.randint(1000, images.shape[:1])
    return model, lambda run: torch.nn.functional.cross_entropy(run(images), labels)


def training_step(model: Any, run: Any, loss_of: Callable[[Any], Any], device: str) -> Callable[[], Any]:
    optimizer = torch.optim.AdamW(model.parameters(), lr=1e-4, fused=True)

    def step() -> Any:
        with torch.autocast(device, torch.bfloat16):
            loss = loss_of(run)
        loss.backward()
        optimizer.step()
        optimizer.zero_grad()
        return loss.detach().clone()

    return step


def converted(model: Any, dtype: torch.dtype) -> Any:
    """With the tensors that it holds as plain attributes."""
    for layer in model.modules():
        loose = {key: one for key, one in vars(layer).items() if torch.is_tensor(one) and one.is_floating_point()}
        vars(layer).update({key: one.to(dtype) for key, one in loose.items()})
    return model.to(dtype)


def steps_of(name: str, checkout: Path, device: str) -> tuple[Callable[[str], Callable[[], Any]], Any]:
    """What makes a step under a way of running, and for a problem its result in fp32."""
    group, _, own = name.partition("/")

    def wrapped(model: Any, way: str) -> Any:
        if way == "eager":
            return model
        return torch.compile(model, backend=way) if way == OURS else torch.compile(model, mode=way)

    torch.manual_seed(0)
    if group == "training":
        with torch.device(device):
            model, loss_of = trainee(own, device == "cpu")
        return lambda way: training_step(twin := copy.deepcopy(model), wrapped(twin, way), loss_of, device), None
    problem = load_problem(find(checkout, f"{group[-1]}/{own}"))
    problem = scaled_down(problem) if device == "cpu" else problem

    def built() -> Any:
        """Anew each time: in a copy, a lambda would still call the original's layers."""
        torch.manual_seed(0)
        with torch.device(device):
            return converted(problem.build().eval(), torch.bfloat16)

    with torch.device(device), torch.no_grad():
        inputs = placed(problem.get_inputs(), torch.device(device), "bfloat16")
        with turns.turn():
            exact = converted(built(), torch.float32)(*placed(inputs, torch.device(device), "float32"))
    return lambda way: torch.no_grad()(partial(wrapped(built(), way), *inputs)), exact


def first_step(step_under: Callable[[str], Callable[[], Any]], way: str) -> tuple[Callable[[], Any], Any, float]:
    """The step, its first result, and the seconds that this took."""
    step, began = step_under(way), turns.clock()
    torch.manual_seed(1)
    return step, step().clone(), turns.clock() - began


def use_cache(folder: Path) -> None:
    clear_caches()
    os.environ.update(TORCHINDUCTOR_CACHE_DIR=str(folder), TRITON_CACHE_DIR=str(folder / "triton"))


def held_bytes() -> int:
    """In tensors, and in the rest of CUDA graphs' pools, which nothing else can use."""
    gc.collect()
    torch.cuda.empty_cache()
    pooled = [one for one in torch.cuda.memory_snapshot() if any(one["segment_pool_id"])]
    return torch.cuda.memory_allocated() + sum(one["total_size"] - one["allocated_size"] for one in pooled)


def peak_bytes(step: Callable[[], Any]) -> int:
    idle = held_bytes() - torch.cuda.memory_allocated()
    torch.cuda.reset_peak_memory_stats()
    with turns.turn():
        step()
    return idle + torch.cuda.max_memory_allocated()


def measure(name: str, checkout: Path, device: str, flags: Sequence[str], scratch: Path) -> dict:
    graphed = ["reduce-overhead"] * (device != "cpu") + ["max-autotune"] * ("max_autotune" in flags)
    use_cache(scratch / DEFAULT)
    # What a process does once is charged to nobody.
    torch.compile(torch.sin)(torch.ones(2, device=device, requires_grad=True)).sum().backward()
    step_under, exact = steps_of(name, checkout, device)
    steps, answers, seconds, peaks = {}, {}, {}, {}
    for way in (DEFAULT, "eager", OURS, *graphed):
        if way == OURS and "compile_times" in flags:
            use_cache(scratch / OURS)
        before = held_bytes() if device != "cpu" else 0
        more = STEPS - 1 if exact is None and device != "cpu" else 3
        try:
            steps[way], first, seconds[way] = first_step(step_under, way)
            print(f"{name}: {way} took {seconds[way]:.0f} s to begin", flush=True)
            with turns.turn():
                answers[way] = [first, *(steps[way]().clone() for _ in range(more))][0 if exact is None else -1 :]
        except RuntimeError as error:
            if way not in graphed:
                raise
            print(f"{name}: {way} cannot run it: {error}")
            steps.pop(way, None)
            continue
        if exact is None and device != "cpu":
            peaks[way] = peak_bytes(steps[way]) - before
    found = {
        "device": torch.cuda.get_device_name() if device != "cpu" else "a CPU",
        "decisions": list(map(str, decisions())),
        "kept": sorted({change for decision in decisions() for change in decision.plan}),
    }
    with turns.turn():
        found["ns"] = times_of(steps, Device(device))
        if exact is None:
            found["losses"] = {way: [loss.item() for loss in losses] for way, losses in answers.items()}
            found["peak_bytes"] = peaks
        else:
            stock = (answers[way][-1] for way in ("eager", DEFAULT))
            found["is_right"] = any(compare(answers[OURS][-1], one, allowance(one, exact)).ok for one in stock)
    if "kernels" in flags:
        found["kernels"] = {way: kernels_of(turns.turn()(steps[way])) for way in (DEFAULT, OURS)}
    if "compile_times" in flags:
        steps.clear()
        found["first_s"], found["cached_s"] = seconds, {}
        for way in (DEFAULT, OURS):
            torch._dynamo.reset()
            use_cache(scratch / way)
            found["cached_s"][way] = first_step(step_under, way)[2]
    return found


def times_of(steps: dict[str, Callable[[], Any]], device: Device) -> dict[str, float]:
    """They take turns. A sample is several steps, so that the host can run ahead as it does in a loop.

    The second least counts, since what other processes do meanwhile can only add to it.
    """
    samples: dict[str, list[float]] = {way: [] for way in steps}
    repeats = {way: max(SAMPLE_NS // device.timed(step)[1], 3) for way, step in steps.items()}
    for way in [*steps] * ROUNDS:
        samples[way].append(device.timed(lambda way=way: [steps[way]() is None for _ in range(repeats[way])])[1])
    return {way: sorted(samples[way])[1] / repeats[way] for way in steps}


def main(result: str, name: str, checkout: str, device: str, *flags: str) -> None:
    turns.install()
    with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as scratch:
        Path(result).write_text(json.dumps(measure(name, Path(checkout), device, flags, Path(scratch))))


if __name__ == "__main__":
    main(*sys.argv[1:])
