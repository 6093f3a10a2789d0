import json
import subprocess
import sys
from pathlib import Path

import pytest
import typer
from typer.testing import CliRunner

from kernelsight.cli.shrink import shrink as command
from kernelsight.core.errors import InputError
from kernelsight.core.process.worker import run_in_worker
from kernelsight.debug.shrink import shrink
from kernelsight.debug.shrink.confirming import failure_of
from planted import CASES

pytest.importorskip("triton")

KERNELS = """\
import torch
import triton
import triton.language as tl


@triton.jit
def square(x, y, n, BLOCK: tl.constexpr):
    i = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    v = tl.load(x + i, i < n, 0.0)
    tl.store(y + i, v * v + 2 * v, i < n)


@triton.jit
def add_up(x, total, n, BLOCK: tl.constexpr):
    i = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    tl.atomic_add(total, tl.sum(tl.load(x + i, i < n, 0.0)))
"""
CASE = f"""\
{KERNELS}
SIZES = {{"n": 200}}
KEPT = torch.zeros(1)


def make_inputs(n):
    return (torch.randn(n),)


def run(x):
    x, grid = x.contiguous(), (triton.cdiv(len(x), 64),)
    hidden = torch.empty_like(x)
    square[grid](x, hidden, len(x), 64, num_warps=4)
    total = torch.zeros(1, device=x.device)
    add_up[grid](hidden, total, len(x), 64)
    return total.clone()


def reference(x):
    squares = x * x + 2 * x
    return squares.sum(0, keepdim=True)
"""
STRAY = ("2 * v, i < n)", "2 * v)")
FORMULA = ("v * v + 2 * v", "v * v - 2 * v")


def planted(folder, edit, source=CASE):
    assert source.count(edit[0]) == 1
    path = folder / "case.py"
    path.write_text(source.replace(*edit))
    return path


def shrunk_and_fixed(folder, edit, *files):
    """The test fails as written, and passes once the planted edit is undone in it."""
    test = folder / "test_small.py"
    shrunk = shrink(*(files or (planted(folder, edit), None)), test)
    assert shrunk.failure, shrunk.reason
    text = test.read_text()
    fixed = folder / "fixed.py"
    fixed.write_text(text.replace(edit[1], edit[0]))
    assert run_in_worker(failure_of, fixed) is None
    return shrunk, text


def invoke(*arguments):
    app = typer.Typer()
    app.command()(command)
    return CliRunner().invoke(app, [*map(str, arguments), "--device", "cpu"], catch_exceptions=False)


@pytest.fixture(scope="module")
def stray(tmp_path_factory):
    return shrunk_and_fixed(tmp_path_factory.mktemp("stray"), STRAY)


def test_a_stray_store_is_reduced_to_its_own_launch(stray):
    shrunk, text = stray
    assert shrunk.launch["number"] == 1 and shrunk.launch["kernel"] == "square"
    assert shrunk.sizes == {"n": 1} and shrunk.cause.line == 10
    assert "add_up" not in text and "num_warps=1" in text
    assert text.splitlines()[shrunk.line - 1].strip() == "tl.store(y + i, v * v + 2 * v)"
    assert f"case.py:10, which is line {shrunk.line} here" in text


def test_pytest_sees_it_fail_at_that_line(stray):
    path = Path(stray[0].output)
    done = subprocess.run([sys.executable, "-m", "pytest", path], cwd=path.parent, capture_output=True, text=True)
    assert "1 failed" in done.stdout and f"{path.name}:{stray[0].line}: out-of-bounds store" in done.stdout


def test_the_guard_bands_for_a_gpu_catch_it_too(stray, tmp_path):
    """The interpreter is made to see the bands as part of each tensor's storage, and so lets the store through."""
    text = stray[1].replace("2**16 if torch.cuda.is_available() else 0", "2**16")
    text = text.replace("set_(inside, x.storage_offset(),", "set_(raw.untyped_storage(), self.width // 4,")
    (tmp_path / "banded.py").write_text(text)
    assert "wrote out of bounds" in run_in_worker(failure_of, tmp_path / "banded.py").summary


def test_a_wrong_intermediate_is_compared_with_the_reference_s_own(tmp_path):
    shrunk, text = shrunk_and_fixed(tmp_path, FORMULA)
    assert "return hidden" in text and "return squares\n" in text and "add_up" not in text
    assert shrunk.sizes == {"n": 1} and "torch.ones" in text


@pytest.mark.parametrize(
    ("wrong", "condition"),
    [("torch.empty(1, device=x.device)", "fresh memory poisoned"), ("KEPT.to(x.device)", "a second call")],
)
def test_a_condition_is_carried_into_the_test(tmp_path, wrong, condition):
    shrunk, _ = shrunk_and_fixed(tmp_path, ("total = torch.zeros(1, device=x.device)", f"total = {wrong}"))
    assert shrunk.conditions == [condition]


def test_a_sign_is_carried_into_the_test(tmp_path):
    edit = ('other=float("inf")', "other=0.0")
    path = planted(tmp_path, edit, (CASES / "row_min.py").read_text())
    shrunk, _ = shrunk_and_fixed(tmp_path, edit, path, None)
    assert shrunk.cause.id == "wrong-padding"


def test_sizes_stop_where_the_fault_would_go(tmp_path):
    edit = ("tl.atomic_add(total, tl.sum", "tl.store(total, tl.sum")
    shrunk, text = shrunk_and_fixed(tmp_path, edit)
    assert shrunk.cause.layer == "sync" and shrunk.launch["kernel"] == "add_up"
    assert shrunk.sizes == {"n": 5} and "triton.cdiv(len(x), 4)" in text


def test_the_first_wrong_launch_of_a_kernel_that_runs_twice(tmp_path):
    once = "    add_up[grid](hidden, total, len(x), 64)\n"
    source = CASE.replace(once, f"    add_up[(1,)](hidden, torch.zeros(1, device=x.device), 1, 64)\n{once}")
    case = planted(tmp_path, ("tl.atomic_add(total, tl.sum", "tl.store(total, tl.sum"), source)
    assert shrink(case, None, tmp_path / "test_it.py", trials=1).launch["number"] == 3


def test_a_compiler_warning_fails_the_test(tmp_path):
    shrunk, _ = shrunk_and_fixed(tmp_path, ("2 * v, i < n)", "2 * v, (i < n) and (i >= 0))"))
    assert shrunk.cause.id == "warning" and shrunk.sizes == {"n": 1}


def test_a_problem_and_its_candidate_become_one_file(tmp_path):
    model = """
class Model(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.scale = torch.nn.Parameter(torch.randn(1))

    def forward(self, x):
        x = x * self.scale
"""
    problem = tmp_path / "problem.py"
    problem.write_text(
        f"import torch\nn = 200\n{model}        return x * x + 2 * x\ndef get_inputs():\n    return [torch.randn(n)]\n"
    )
    launch = "        y = torch.empty_like(x, device='cuda')\n        square[(len(x) // 64 + 1,)](x, y, len(x), 64)\n"
    candidate = planted(tmp_path, FORMULA, f"{KERNELS}{model}{launch}        return y\n")
    shrunk, text = shrunk_and_fixed(tmp_path, FORMULA, problem, candidate)
    assert shrunk.sizes == {"n": 1} and "add_up" not in text


def test_a_fault_in_a_backward_pass(tmp_path):
    source = f"""{KERNELS}
class Cubic(torch.autograd.Function):
    @staticmethod
    def forward(ctx, x):
        ctx.save_for_backward(x)
        return x**3 / 3 + x * x

    @staticmethod
    def backward(ctx, dy):
        (x,), slope = ctx.saved_tensors, torch.empty_like(dy)
        square[(triton.cdiv(len(x), 64),)](x, slope, len(x), 64)
        return slope * dy
SIZES = {{"n": 200}}
def make_inputs(n):
    return (torch.randn(n),)
def run(x):
    return Cubic.apply(x)
def reference(x):
    return x**3 / 3 + x * x
"""
    shrunk, text = shrunk_and_fixed(tmp_path, FORMULA, planted(tmp_path, FORMULA, source), None)
    assert (shrunk.sizes, shrunk.cause.line) == ({"n": 1}, 10) and "torch.autograd.grad" in text


def test_a_fault_in_training_mode(tmp_path):
    model = "import torch\nclass Model(torch.nn.BatchNorm1d):\n    def __init__(self):\n"
    problem = tmp_path / "problem.py"
    problem.write_text(
        f"{model}        super().__init__(4)\nn = 50\ndef get_inputs():\n    return [torch.randn(n, 4)]\n"
    )
    edit = "4, momentum=0.1", "4, momentum=0.0"
    candidate = planted(tmp_path, edit, f"{model}        super().__init__(4, momentum=0.1)\n")
    shrunk, _ = shrunk_and_fixed(tmp_path, edit, problem, candidate)
    assert (shrunk.cause.id, shrunk.sizes["n"]) == ("stale-statistics", 2)


def test_a_spent_budget_still_gives_a_failing_test(tmp_path):
    result = invoke(planted(tmp_path, STRAY), "-o", tmp_path / "test_it.py", "--trials", 1, "--json")
    shrunk = json.loads(result.stdout)
    assert result.exit_code == 0 and shrunk["cut_short"] and shrunk["sizes"] == {"n": 200}
    assert "OutOfBounds" in shrunk["failure"]


def test_a_correct_case_gets_no_test(tmp_path):
    (tmp_path / "case.py").write_text(CASE)
    result = invoke(tmp_path / "case.py", "-o", tmp_path / "test_it.py")
    assert result.exit_code == 0 and "nothing to shrink" in result.stdout
    assert not (tmp_path / "test_it.py").exists()


def test_nothing_is_overwritten_unasked(tmp_path):
    case, kept = planted(tmp_path, STRAY), tmp_path / "test_kept.py"
    kept.write_text("mine")
    with pytest.raises(InputError, match="--force"):
        shrink(case, None, kept)
    with pytest.raises(InputError, match="is the file to shrink"):
        shrink(case, None, case, overwrite=True)
    assert kept.read_text() == "mine" and "def run" in case.read_text()


@pytest.mark.gpu
def test_the_written_test_fails_on_a_gpu(stray):
    assert "wrote out of bounds" in run_in_worker(failure_of, Path(stray[0].output), "cuda").summary
