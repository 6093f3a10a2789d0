"""A region goes out as a problem file, and a candidate for it comes back in."""

import copy

import pytest
import torch
from torch import nn

from kernelsight.optimize.backend import decisions, timing
from kernelsight.optimize.backend.changes import CHANGES, Change, kernels
from kernelsight.optimize.backend.regions import regions_of
from kernelsight.problem.files import load_problem
from kernelsight.toolchain import interpreter

CANDIDATE = """
import torch
class ModelNew(torch.nn.Module):
    def forward(self, x, weight, bias):
        torch.calls.append(x.shape)
        return torch.addmm(bias, x, weight.T).relu() * {}
"""


def network():
    return nn.Sequential(nn.Linear(8, 8), nn.ReLU(), nn.Linear(8, 8), nn.ReLU(), nn.Linear(8, 4), nn.LayerNorm(4))


def run(model, folder, *inputs):
    torch._dynamo.reset()
    return torch.compile(model, backend="kernelsight", options={"regions": folder, "budget": 1000})(*inputs)


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16], ids=["plain", "autocast"])
def test_each_distinct_region_is_a_problem(compiles, tmp_path, dtype):
    with torch.autocast("cpu", enabled=dtype == torch.bfloat16):
        run(network(), tmp_path / "regions", torch.randn(5, 8, dtype=dtype))
    first, second = sorted((tmp_path / "regions").iterdir())
    assert (first.stem[:-9], second.stem[:-9]) == ("linear_layer_norm", "linear_relu")
    problem = load_problem(second)
    x, weight, bias = inputs = problem.get_inputs()
    torch.testing.assert_close(problem.build()(*inputs), (x.to(dtype) @ weight.to(dtype).T + bias.to(dtype)).relu())


def test_a_region_may_branch_if_it_meets_again(compiles, tmp_path):
    def model(x, weight):
        product = x @ weight
        gated = (product * product.sigmoid()).max(1)[0]
        leaked = gated.exp()
        return leaked.sin() + 1, leaked

    x, weight = torch.randn(5, 8), torch.randn(8, 8)
    expected = run(model, tmp_path / "regions", x, weight)[1]
    first, second = sorted((tmp_path / "regions").iterdir())
    assert (first.stem[:-9], second.stem[:-9]) == ("matmul_sigmoid_mul", "sin_add")
    torch.testing.assert_close(load_problem(first).build()(x, weight), expected)


@pytest.mark.parametrize(("factor", "outcome"), [(1, "kept"), (1.01, "wrong")])
def test_the_users_candidate_is_used_if_it_is_right(compiles, all_gain, tmp_path, monkeypatch, factor, outcome):
    monkeypatch.setattr(torch, "calls", [], raising=False)
    model, x, folder = network(), torch.randn(5, 8), tmp_path / "regions"
    twin = copy.deepcopy(model)
    run(model, folder, x)
    [problem] = folder.glob("linear_relu_*")
    problem.write_text(edited := problem.read_text() + "# Mine\n")
    (folder / f"{problem.stem}_triton.py").write_text(CANDIDATE.format(factor))
    result = run(model, folder, x)
    assert [(trial.changes, trial.outcome) for trial in decisions()[-1].trials] == [(("your-kernels",), outcome)]
    assert problem.read_text() == edited

    for each in (result, twin(x)):
        each[:, 0].sum().backward()
    torch.testing.assert_close(*([one.grad for one in each.parameters()] for each in (model, twin)))
    torch.calls.clear()
    run(model, folder, x)
    assert len(torch.calls) == 2 * (outcome == "kept")


@pytest.mark.parametrize("device", ["cpu", pytest.param("cuda", marks=pytest.mark.gpu)])
def test_a_generated_kernel_takes_a_region(all_gain, monkeypatch, device):
    def model(x, y, weight):
        return nn.functional.layer_norm(x + y, (32,), weight)

    def last(stopwatch, default_ns, forms, examples):
        assert default_ns > 0
        return list(forms)[-1]

    monkeypatch.setattr("kernelsight.optimize.backend.compiling.cached", lambda _: None)
    monkeypatch.setattr(kernels, "promising_regions", regions_of)
    monkeypatch.setitem(
        CHANGES, "generated-kernels", Change(kernels.plug_in_generated, regions_of, kernels.choose_generated)
    )
    monkeypatch.setattr(timing.Stopwatch, "faster", last)
    monkeypatch.setattr(timing.Stopwatch, "is_worth_saving", lambda *_: True)
    inputs = [torch.randn(shape, device=device, requires_grad=True) for shape in ((4, 32), (4, 32), (32,))]
    interpreter.install()
    try:
        result = torch.compile(model, backend="kernelsight", options={"budget": 1000})(*inputs)
    finally:
        interpreter.uninstall()
    assert "generated-kernels" in decisions()[-1].plan, decisions()[-1]
    torch.testing.assert_close(
        *([one, *torch.autograd.grad(one[:, 0].sum(), inputs)] for one in (result, model(*inputs)))
    )
