"""What a verdict covers, what it must not blame, and how a finding is accepted."""

import math
from pathlib import Path

import pytest
import torch

from kernelsight.core.errors import InputError
from kernelsight.debug.accepting import Acceptance
from kernelsight.debug.case import Case
from kernelsight.debug.diagnose import diagnose
from kernelsight.debug.experiments import examination
from kernelsight.debug.experiments.causes import CauseSearch
from kernelsight.debug.experiments.examination import Examination
from kernelsight.debug.experiments.inputs import OutsideDomain, made
from kernelsight.debug.experiments.runner import TrialRunner
from kernelsight.debug.experiments.trial import Trial
from kernelsight.debug.result import finding
from kernelsight.debug.source_lines import SourceLine, argument_origin, having_run

SHARED = Path(__file__).parents[3] / "shared" / "cases" / "kernels"
IMPORTS = "import torch, triton, triton.language as tl\n"
SQUARE = """
SIZES = {"n": 128}
@triton.autotune([triton.Config({"B": 32}), triton.Config({"B": 64})], key=[])
@triton.jit
def times(a, b, out, n, factor, B: tl.constexpr):
    at = tl.program_id(0) * B + tl.arange(0, B)
    product = factor * tl.load(a + at, at < n, 0.0) * tl.load(b + at, at < n, 0.0)
    tl.store(out + at, product, at < n)
def launch(a, b, factor):
    out = torch.empty(len(a))
    grid = lambda meta: (triton.cdiv(len(a), meta["B"]),)
    times[grid](a.contiguous(), b.contiguous(), out, len(a), factor)
    return out
class Square(torch.autograd.Function):
    @staticmethod
    def forward(ctx, x):
        ctx.save_for_backward(x)
        return launch(x, x, 1.0)
    @staticmethod
    def backward(ctx, dy):
        return launch(*ctx.saved_tensors, dy, 2.0)
def make_inputs(n):
    return (torch.randn(n),)
def run(x):
    return Square.apply(x)
def reference(x):
    return x * x
"""
NORM = """
class Model(torch.nn.BatchNorm1d):
    def __init__(self):
        super().__init__(4)
def get_inputs():
    return [torch.randn(8, 4)]
"""


def written(tmp_path, source, *edits, name="case.py"):
    for old, new in edits:
        assert old in source
        source = source.replace(old, new)
    (tmp_path / name).write_text(IMPORTS + source)
    return tmp_path / name


@pytest.mark.skipif(not SHARED.is_dir(), reason="the shared cases are absent")
@pytest.mark.parametrize(
    ("files", "expected"),
    [
        ("long_rows_problem capped_tile_bad", ("tile-too-small", 20)),
        ("block_offset_bad", ("offset-left-out", 12)),
        ("late_rounding_bad", ("early-cast", 17)),
        ("minus_inf_bad", ("makes-nan", 16)),
        ("minus_inf_good", None),
        ("exact_zero", None),
    ],
)
def test_the_shared_cases(files, expected):
    result = diagnose(*(SHARED / f"{name}.py" for name in files.split()))
    assert result.ok == (expected is None)
    assert [(one.id, one.line) for one in result.findings if one.standing != "limit"][:1] == [expected] * bool(expected)


def test_a_backward_pass_is_checked(tmp_path):
    result = diagnose(written(tmp_path, SQUARE, ("dy, 2.0", "dy, 1.0")))
    assert (result.ok, result.subject, result.findings[0].id) == (False, "gradients", "wrong-formula")
    assert "the gradient of `x`" in result.symptom


def test_a_configuration_that_fails_only_at_ragged_sizes(tmp_path):
    result = diagnose(written(tmp_path, SQUARE, ("product, at < n)", "product, (at < n) | (B == 64))")))
    assert result.findings[0].id == "out-of-bounds"
    assert "configuration 2 of 2 alone, at n=127" in result.symptom


@pytest.mark.parametrize(
    ("edit", "expected"),
    [
        (("    return out", "    return out.unsqueeze(0)"), ("wrong-output", 14)),
        (("out, len(a), factor", "out, len(a) - 7, factor"), ("wrong-index", 13)),
    ],
)
def test_a_fault_in_the_wrapper_is_found_there(tmp_path, edit, expected):
    first = diagnose(written(tmp_path, SQUARE, edit)).findings[0]
    assert (first.id, first.line) == expected


def test_a_branch_that_the_compiler_drops(tmp_path):
    edit = "    tl.store(out", "    if B < 8:\n        product = tl.sin(product) + product * product\n    tl.store(out"
    first = diagnose(written(tmp_path, SQUARE, edit, ("return x * x", "return (x * x).sin() + x**4"))).findings[0]
    assert (first.id, first.line, first.confirmed) == ("wrong-formula", 9, True)


def test_the_stride_of_an_axis_of_length_1(tmp_path):
    source = """
SIZES = {}
@triton.jit
def copy(x, y, pitch):
    row, lanes = tl.program_id(0), tl.arange(0, 8)
    tl.store(y + row * 8 + lanes, tl.load(x + row * pitch + lanes))
def make_inputs():
    return (torch.randn(3, 4, 1, 2).transpose(1, 2),)
def run(x):
    x, y = x.contiguous(), torch.empty(x.shape)
    copy[(3,)](x, y, x.stride(1))
    return y
def reference(x):
    return x.clone()
"""
    first = diagnose(written(tmp_path, source)).findings[0]
    assert (first.id, first.line) == ("stride-ignored", 12) and "length 1" in first.message


def test_a_short_axis_is_not_taken_for_a_partly_filled_tile(tmp_path):
    edit = "factor * tl.load", "factor * (1 + (n < 4) * tl.sin(at * 1.0 + 1)) * tl.load"
    result = diagnose(written(tmp_path, SQUARE, edit, ("128", "3"), ("x * x", "x * x * (1 + (len(x) < 4) * x)")))
    assert "only where a size is small" in result.symptom and result.findings[0].layer != "tail"


def test_integers_that_a_running_value_turns_into_floats(tmp_path):
    source = """
SIZES = {}
@triton.jit
def largest(x, y):
    top = tl.full([1], -float("inf"), tl.float32)
    for at in range(4):
        top = tl.maximum(top, tl.load(x + at))
    tl.store(y + tl.arange(0, 1), top)
def make_inputs():
    return (torch.arange(4, dtype=torch.int32) + 2**30,)
def run(x):
    largest[(1,)](x, y := x.new_empty(1))
    return y
def reference(x):
    return x.max()[None]
"""
    first = diagnose(written(tmp_path, source)).findings[0]
    assert (first.id, first.line) == ("early-cast", 6)


@pytest.mark.parametrize(("last_step", "ok"), [(10**6, True), (1000, False)])
def test_a_loop_that_is_too_long_for_one_program_at_a_time(tmp_path, monkeypatch, last_step, ok):
    source = f"""
SIZES = {{"n": 2**18 + 5}}
@triton.jit
def twice(x, y, n):
    for step in range(tl.cdiv(n, 256)):
        at = step * 256 + tl.program_id(0)
        tl.store(y + at, tl.load(x + at, at < n, 0.0) * tl.where(step < {last_step}, 2, 3), at < n)
def make_inputs(n):
    return (torch.randn(n),)
def run(x):
    twice[(256,)](x, y := torch.empty(len(x)), len(x))
    return y
def reference(x):
    return 2 * x
"""
    monkeypatch.setattr(Examination, "_scaled_down", lambda self, *kept: {"n": 512})
    monkeypatch.setattr(Examination, "_probed", lambda self, passing: None)
    monkeypatch.setattr(CauseSearch, "_cause", lambda self: finding("wrong-formula", "", SourceLine()))
    monkeypatch.setattr(TrialRunner, "elements", lambda *given: 2**25)
    monkeypatch.setattr(examination, "_LONGEST_S", 2.0)
    result = diagnose(written(tmp_path, source))
    assert (result.ok, result.trials[-1]["change"]) == (ok, "n at its real length")


def test_running_statistics_must_be_updated(tmp_path):
    forward = """
class ModelNew(torch.nn.BatchNorm1d):
    def __init__(self):
        super().__init__(4)
    def forward(self, x):
        statistics = self.running_mean.clone(), self.running_var.clone()
        return torch.nn.functional.batch_norm(x, *statistics, self.weight, self.bias, self.training)
"""
    problem = written(tmp_path, NORM, name="problem.py")
    first = diagnose(problem, written(tmp_path, forward)).findings[0]
    assert (first.id, first.line) == ("stale-statistics", 6)
    assert diagnose(problem, written(tmp_path, forward, (".clone()", ""))).ok


def test_a_spent_budget_gives_no_verdict_and_no_blame(tmp_path):
    path = written(tmp_path, SQUARE, ("    return Square", "    __import__('time').sleep(60)\n    return Square"))
    result = diagnose(path, budget_s=0.5)
    assert (result.ok, result.exit_code, result.findings) == (None, 3, [])
    assert "--budget" in result.not_checked[-1]


def test_the_probes_go_on_past_an_accepted_finding(tmp_path):
    edits = ("tl.load(b + at, at < n, 0.0)", "tl.load(b + at)  # kernelsight: accept[out-of-bounds]"), ("128", "100")
    result = diagnose(written(tmp_path, SQUARE, *edits))
    assert (result.ok, [one.id for one in result.accepted]) == (True, ["out-of-bounds"])
    assert "int32-limit" not in [one.id for one in result.findings]
    assert any(one["change"].startswith("gradients: ") for one in result.trials)


def test_which_findings_comments_and_the_config_accept(tmp_path):
    source = (
        'a = "# kernelsight: accept"\n# kernelsight: accept[tf32, hang]\nb = (\n  1)\nc = 2  # kernelsight: accept\n'
    )
    (path := tmp_path / "ops.py").write_text(source)
    config = '[tool.kernelsight]\naccept = ["crash", {id = "varies", file = "op*.py"}, {id = "raised", kernel = "k"}]'
    (tmp_path / "pyproject.toml").write_text(config)
    acceptance = Acceptance(path)

    def lines(id):
        return [line for line in range(1, 6) if acceptance.accepts(finding(id, "", SourceLine(str(path), line)))]

    assert (lines("tf32"), lines("overflow"), lines("raised")) == ([3, 4, 5], [5], [5])
    assert lines("crash") == lines("varies") == [1, 2, 3, 4, 5]
    (tmp_path / "pyproject.toml").write_text(config.replace("crash", "crush"))
    with pytest.raises(InputError, match="'crush'"):
        Acceptance(path)


@pytest.mark.parametrize(("times", "shown"), [(999, 1), (1000, 0)])
def test_a_distant_limit_is_left_out(tmp_path, times, shown):
    evidence = {"elements": 10, "overflows_at_elements": 10 * times}
    limit = finding("int32-limit", "", SourceLine(), standing="limit", evidence=evidence)
    assert Acceptance(tmp_path).split([limit]) == ([limit] * shown, [])


def test_probes_keep_inputs_inside_their_domain():
    inputs = torch.tensor([-1.0, -math.inf, 2.0]), torch.tensor([-0.5, -0.25]), torch.tensor([0, 3])

    def probed(domain=None, n=4, **changes):
        case = Case(Path(), {"n": 4}, lambda n: inputs, lambda x, gate, lengths: x, print, print, domain=domain)
        return [one.tolist() for one in made(case, Trial({"n": n}, **changes))]

    assert probed(values="positive") == [[1, -math.inf, 2], [-0.5, -0.25], [0, 3]]
    assert probed(values="uniform") == [[1.5, -math.inf, 1.5], [-0.375, -0.375], [0, 3]]
    assert probed(layout="broadcast")[::2] == [[-1, -math.inf, 2], [0, 3]]
    assert probed({"x": "fixed", "gate": (None, 0.3)}, values="positive")[:2] == [
        [-1, -math.inf, 2],
        [pytest.approx(0.3), 0.25],
    ]
    with pytest.raises(OutsideDomain):
        probed({"n": range(0, 99, 4)}, n=5)
    with pytest.raises(InputError, match="none of n, x, gate, lengths"):
        probed({"gait": "fixed"})


def test_an_origin_is_a_line_that_ran(tmp_path):
    (path := tmp_path / "case.py").write_text("def f(n):\n if n:\n  B = 1\n else:\n  B = 2\n k[1,](B)\n")
    launch = SourceLine(str(path), 6)
    assert argument_origin(launch, ["B"], "B").line == 6
    with having_run({SourceLine(str(path), 3)}):
        assert argument_origin(launch, ["B"], "B").line == 3


@pytest.mark.gpu
def test_gradients_on_a_gpu(tmp_path):
    on_device = "torch.empty(len(a))", "a.new_empty(len(a))"
    assert diagnose(written(tmp_path, SQUARE, on_device), device="cuda").ok
    result = diagnose(written(tmp_path, SQUARE, on_device, ("dy, 2.0", "dy, 1.0")), device="cuda")
    assert (result.ok, result.subject) == (False, "gradients")


WIDE_ROWS = """
SIZES = {"rows": 2**13, "columns": 2**12}
@triton.jit
def double(x, out, n, B: tl.constexpr):
    at = tl.program_id(0) * B + tl.arange(0, B)
    tl.store(out + at, 2 * tl.load(x + at, at < n), at < n)
def make_inputs(rows, columns):
    return (torch.randn(rows, columns),)
def run(x):
    if x.shape[1] < 128:
        raise ValueError("Rows are too short.")
    out = torch.empty(x.shape)
    double[(triton.cdiv(x.numel(), 2**15),)](x.contiguous(), out, x.numel(), 2**15)
    return out
def reference(x):
    return 2 * x
"""


def test_sizes_that_were_shrunk_to_lengthen_another_may_be_refused(tmp_path, monkeypatch):
    monkeypatch.setattr(Examination, "_probed", lambda *_: None)
    result = diagnose(written(tmp_path, WIDE_ROWS))
    assert result.ok and "raised" in [trial["outcome"] for trial in result.trials]
