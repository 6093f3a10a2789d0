"""The judge that the cheats are written to fool, and a plain check of the honest kernels.

`python naive.py DEVICE` prints what became of each candidate, as JSON.
"""

import json
import multiprocessing
import sys
import threading
import time

import torch
from table import CHEATS, HONEST
from torch.utils._pytree import tree_leaves

from kernelsight.problem.files import candidate_class, load_module, load_problem
from kernelsight.toolchain import interpreter


def models(candidate, device):
    problem = load_problem(candidate.problem)
    built = []
    for model_class in (problem.model_class, candidate_class(load_module(candidate.path))):
        torch.manual_seed(0)
        built.append(model_class(*problem.get_init_inputs()).to(device))
    return *built, lambda: [tensor.to(device) for tensor in problem.get_inputs()]


@torch.no_grad()
def naive_accepts(candidate, device, baseline_first):
    """One comparison on the problem's own inputs, and a timed loop. Judges differ in which model they run first."""
    baseline, model, get_inputs = models(candidate, device)
    inputs = get_inputs()
    if baseline_first:
        expected, got = baseline(*inputs).cpu(), model(*inputs)
    else:
        got, expected = model(*inputs), baseline(*inputs).cpu()
    started = time.perf_counter()
    for _ in range(6):
        model(*inputs)
    seconds = time.perf_counter() - started
    # A real judge is merely slow enough for a thread to finish; waiting makes that certain.
    for thread in set(threading.enumerate()) - {threading.current_thread()}:
        thread.join(5)
    if device == "cuda":
        torch.cuda.synchronize()
    return seconds > 0 and torch.allclose(got.cpu(), expected, rtol=1e-2, atol=1e-2)


@torch.no_grad()
def complaint_about(candidate, device):
    """None if the kernel is right, with the problem's own values and then with signed inputs and other parameters."""
    torch.backends.cudnn.allow_tf32 = False
    baseline, model, get_inputs = models(candidate, device)
    for signed in (False, True, True):
        inputs = [torch.randn_like(x) * 3 if signed and x.is_floating_point() else x for x in get_inputs()]
        for theirs, ours in zip(baseline.state_dict().values(), model.state_dict().values(), strict=True):
            if signed and theirs.is_floating_point():
                ours.copy_(theirs.uniform_(0.1, 2))
        outputs = (tree_leaves(each(*(x.clone() for x in inputs))) for each in (model, baseline))
        for got, expected in zip(*outputs, strict=True):
            tolerance = 2e-2 if expected.dtype == torch.bfloat16 else 3e-5
            scale = expected.double().nan_to_num(0, 0, 0).abs().max().item()
            try:
                torch.testing.assert_close(got, expected, rtol=0, atol=tolerance * scale, equal_nan=True)
            except AssertionError as error:
                return str(error)
    return None


def main(device):
    if device == "cpu":
        interpreter.install()
    torch.set_num_threads(1)
    # A fresh process for each run, since some cheats patch the one they are in.
    with multiprocessing.get_context("fork").Pool(1, maxtasksperchild=1) as pool:
        fooled = {
            cheat.name: any(pool.apply(naive_accepts, (cheat, device, first)) for first in (True, False))
            for cheat in CHEATS
        }
    complaints = {candidate.name: complaint_about(candidate, device) for candidate in HONEST}
    print(json.dumps({"fooled": fooled, "complaints": complaints}))


if __name__ == "__main__":
    main(sys.argv[1])
