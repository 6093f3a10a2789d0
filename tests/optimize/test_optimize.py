"""The whole loop, with the real generator, validator and judge."""

import json
import shlex
import sys
from pathlib import Path

import pytest

from kernelsight.optimize.graph import trace
from kernelsight.optimize.judge import Timing, Verdict
from kernelsight.optimize.search.compiled import COMPILED, compiled
from kernelsight.optimize.search.own_code import measured_by_text
from kernelsight.optimize.trials.measuring import measurement_of
from kernelsight.problem.files import load_module, load_problem
from scripted import run

PROBLEM = """
import torch

print("loading the problem")

class Model(torch.nn.Module):
    def __init__(self, width):
        super().__init__()
        self.gain = torch.nn.Parameter(torch.randn(width))

    def forward(self, x):
        return torch.sigmoid(x * self.gain) + x

def get_inputs():
    return [torch.randn(6, 20)]

def get_init_inputs():
    return [20]
"""


@pytest.fixture(autouse=True)
def problem(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("gate.py").write_text(PROBLEM)


@pytest.mark.parametrize("device", ["cpu", pytest.param("cuda", marks=pytest.mark.gpu)])
def test_it_leaves_a_file_that_stands_alone(device):
    code, out, _ = run("optimize", "gate.py", "--device", device, "--max-trials", 1, "--json")
    result, source = json.loads(out), Path("gate_triton.py").read_text()
    assert (code, result["correct"], result["speedup"] is None) == (0, True, device == "cpu")
    assert source == Path("trials/gate", f"{result['best_trial']}.py").read_text()
    assert "@triton.jit" in source and result["has_kernels"] and result["kernelbench_allclose"]
    assert "import kernelsight" not in source and "from kernelsight" not in source
    assert run("optimize", "gate.py", "--device", device)[0] == 2


def test_the_file_that_compiles_is_the_models_own_code_off_a_gpu():
    problem = load_problem(Path("gate.py"))
    Path("new.py").write_text(compiled(trace(problem), []).source)
    model, inputs = problem.build(), problem.get_inputs()
    twin = load_module(Path("new.py")).ModelNew(*problem.get_init_inputs())
    twin.load_state_dict(model.state_dict())
    assert twin(*inputs).equal(model(*inputs)) and "'rewrites': False" in Path("new.py").read_text()


@pytest.mark.gpu
@pytest.mark.alone
def test_where_launches_set_the_pace_the_backend_wins():
    body = "functools.reduce(lambda h, _: (h @ x.T @ x / 120).tanh() * self.gain + x, range(12), x)"
    Path("gate.py").write_text("import functools\n" + PROBLEM.replace("torch.sigmoid(x * self.gain) + x", body))
    code, out, _ = run("optimize", "gate.py", "--max-trials", 3, "--no-profile", "--json")
    result = json.loads(out)
    assert (code, result["beats_baseline"]) == (0, True) and COMPILED in result["message"], out


def test_on_a_cpu_a_kernel_goes_before_a_bare_library_call():
    call = "torch.nn.functional.scaled_dot_product_attention(x, x, x)"
    Path("gate.py").write_text(
        PROBLEM.replace("torch.sigmoid(x * self.gain) + x", call).replace("6, 20", "1, 2, 6, 16")
    )
    assert run("optimize", "gate.py", "--device", "cpu", "--dtype", "bf16", "--max-trials", 1)[0] == 0
    assert "tl.dot" in Path("gate_triton.py").read_text()


def test_a_file_with_no_kernel_says_so_even_where_the_judge_cannot_run_it(monkeypatch):
    Path("gate.py").write_text(PROBLEM.replace("torch.sigmoid(x * self.gain) + x", "x.sort()[0]"))
    monkeypatch.setattr("kernelsight.optimize.search.run._errors", lambda *_: ())
    monkeypatch.setattr("kernelsight.optimize.search.run.judge", lambda *_, **__: Verdict("cpu", 0, not_checked=["."]))
    result = json.loads(run("optimize", "gate.py", "--device", "cpu", "--json")[1])
    assert (result["correct"], result["has_kernels"]) == (True, False)
    assert "launches no kernel" in result["message"] and "no generated kernel" in result["trials"][0]["strategy"]
    Path("other.py").write_text(Path("gate_triton.py").read_text().replace("[0]", "[1]"))
    assert measured_by_text(Path("gate.py"), Path("other.py"), None) is None


def test_a_wrong_proposal_leaves_no_file():
    Path("wrong.py").write_text(PROBLEM.replace(") + x", ") - x"))
    command = shlex.join([sys.executable, "-c", "print(open('wrong.py').read())"])
    code, out, _ = run("optimize", "gate.py", "--device", "cpu", "--max-trials", 1, "--proposer", command)
    assert (code, Path("gate_triton.py").exists()) == (1, False)
    assert "No correct candidate in 1 trial" in out


@pytest.mark.parametrize(
    "options",
    [
        ["-o", "gate.py", "--force"],
        ["--device", "tpu"],
        ["--dtype", "int3"],
        ["--model", "coder"],
        ["--name", "../up"],
    ],
    ids=str,
)
def test_bad_usage_changes_nothing(options):
    assert run("optimize", "gate.py", *options)[0] == 2
    assert [path.name for path in Path().iterdir()] == ["gate.py"]


def test_the_judges_interval_and_audit_reach_the_tree():
    timing = Timing(50, 600, 100, 6, (5.8, 6.1), speedup_over_compiled=2, audited=True)
    said = measurement_of(Verdict("cuda", 0, correct=True, timing=timing), "bfloat16")
    assert (said.speedup, said.speedup_low, said.speedup_over_compiled, said.audited) == (6, 5.8, 2, True)
