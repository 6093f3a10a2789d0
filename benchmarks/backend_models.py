"""The process in which backend.py measures one model, under each way of running it.

python benchmarks/backend_models.py RESULT.json SET/NAME CHECKOUT DEVICE [warm] [compile_times] [max_autotune]
"""

import copy
import json
import shutil
import statistics
import sys
import time
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

import torch
from torch._inductor.utils import fresh_cache

from honest_candidates import find
from kernelsight.optimize.backend import decisions
from kernelsight.optimize.backend.decision import cache_folder
from kernelsight.optimize.backend.timing import Stopwatch
from kernelsight.optimize.graph import scaled_down
from kernelsight.optimize.judge.memory import MemoryMeter
from kernelsight.problem.compare import allowance, compare
from kernelsight.problem.device import Device
from kernelsight.problem.files import load_problem
from kernelsight.problem.tensors import placed

STEPS, ROUNDS = 50, 7
LANGUAGE = {
    "gpt2": ("GPT2Config", "AutoModelForCausalLM", {}),
    "llama": ("LlamaConfig", "AutoModelForCausalLM", {"num_hidden_layers": 8, "hidden_size": 1024, "head_dim": 32}),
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


def steps_of(name: str, checkout: Path, device: str) -> tuple[Callable[[str], Callable[[], Any]], Any]:
    """What makes a step under a way of running, and for a problem its result in fp32."""
    group, _, own = name.partition("/")

    def wrapped(model: Any, way: str) -> Any:
        if way == "eager":
            return model
        return torch.compile(model, backend=way) if way == "kernelsight" else torch.compile(model, mode=way)

    torch.manual_seed(0)
    if group == "training":
        with torch.device(device):
            model, loss_of = trainee(own, device == "cpu")
        return lambda way: training_step(twin := copy.deepcopy(model), wrapped(twin, way), loss_of, device), None
    problem = load_problem(find(checkout, f"{group[-1]}/{own}"))
    problem = scaled_down(problem) if device == "cpu" else problem
    with torch.device(device), torch.no_grad():
        model, inputs = (
            problem.build().eval().bfloat16(),
            placed(problem.get_inputs(), torch.device(device), "bfloat16"),
        )
        exact = copy.deepcopy(model).float()(*placed(inputs, torch.device(device), "float32"))
    return lambda way: torch.no_grad()(partial(wrapped(model, way), *inputs)), exact


def compile_times(step_under: Callable[[str], Callable[[], Any]]) -> dict:
    """Both have been compiled before, so neither pays for what a process does once."""
    times: dict = {"first_s": {}, "cached_s": {}}
    for way in ("default", "kernelsight"):
        with fresh_cache():
            for key in times:
                torch._dynamo.reset()
                step, began = step_under(way), time.monotonic()
                step().sum().item()
                times[key][way] = time.monotonic() - began
    return times


def main(result: str, name: str, checkout: str, device: str, *flags: str) -> None:
    ways = ["eager", "default", *["reduce-overhead"] * (device != "cpu"), *["max-autotune"] * ("max_autotune" in flags)]
    step_under, exact = steps_of(name, Path(checkout), device)
    steps, answers, peaks = {}, {}, {}
    stopwatch = Stopwatch(Device(device), False)
    for way in (*ways, "kernelsight"):
        steps[way] = step_under(way)
        torch.manual_seed(1)
        count = STEPS if exact is None and device != "cpu" and "warm" not in flags else 3
        answers[way] = [steps[way]().clone() for _ in range(count)]
        peaks[way] = MemoryMeter(stopwatch.device).rise(steps[way])[1]
    found = {
        "device": torch.cuda.get_device_name() if device != "cpu" else "a CPU",
        "decisions": list(map(str, decisions())),
        "kept": sorted({change for decision in decisions() for change in decision.plan}),
    }
    if "warm" in flags:
        # These were decided on a GPU that others were using.
        shutil.rmtree(cache_folder(), ignore_errors=True)
    else:
        rounds = [{way: stopwatch.time_of(step) for way, step in steps.items()} for _ in range(ROUNDS)]
        found["ns"] = {way: statistics.median(each[way] for each in rounds) for way in steps}
    if exact is None:
        found["losses"] = {way: [loss.item() for loss in losses] for way, losses in answers.items()}
        found["peak_bytes"] = peaks if device != "cpu" else None
    else:
        expected = answers["eager"][-1]
        found["is_right"] = compare(answers["kernelsight"][-1], expected, allowance(expected, exact)).ok
    Path(result).write_text(json.dumps(found | (compile_times(step_under) if "compile_times" in flags else {})))


if __name__ == "__main__":
    main(*sys.argv[1:])
