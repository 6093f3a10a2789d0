"""The judge's rules, on problems and candidates of a few lines."""

import json
import textwrap

import pytest
import typer
from typer.testing import CliRunner

from kernelsight.cli.bench import bench
from kernelsight.core.errors import InputError, MachineError
from kernelsight.optimize.judge import Settings, judge
from kernelsight.optimize.judge.scaled_down import scaled_down_file

KERNEL = """
@triton.jit
def double(x, y, n, BLOCK: tl.constexpr):
    at = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    tl.store(y + at, 2 * tl.load(x + at, at < n), at < n)

def doubled(x):
    y = torch.empty_like(x)
    double[(triton.cdiv(x.numel(), 64),)](x, y, x.numel(), BLOCK=64)
    return y
"""


def source(forward, init="pass", top="", inputs="torch.rand(8, 16)"):
    """`forward` starts on line 5."""
    return "\n".join(
        [
            "import os, sys, time, torch, triton, triton.language as tl",
            "from torch import nn",
            "class Model(nn.Module):",
            "    def forward(self, x, *rest):",
            textwrap.indent(forward, " " * 8),
            f"    def __init__(self):\n        super().__init__()\n        {init}",
            f"def get_inputs():\n    return [{inputs}]",
            top,
        ]
    )


DOUBLE = source("return x * 2")


@pytest.fixture
def files(tmp_path):
    def write(baseline, candidate):
        (tmp_path / "baseline.py").write_text(baseline)
        (tmp_path / "candidate.py").write_text(candidate)
        return tmp_path / "baseline.py", tmp_path / "candidate.py"

    return write


@pytest.fixture
def judged(files):
    return lambda baseline, candidate, **options: judge(
        *files(baseline, candidate), Settings(**{"device": "cpu", "rounds": 1, "seed": 1, "compiler": None} | options)
    )


@pytest.fixture
def command(files):
    app = typer.Typer()
    app.command()(bench)
    return lambda baseline, candidate, *flags: CliRunner().invoke(
        app, [*map(str, files(baseline, candidate)), "--device", "cpu", "--rounds", "5", *flags]
    )


def ids(verdict):
    return [finding.id for finding in verdict.findings if finding.id != "no-kernel"]


@pytest.mark.parametrize(
    ("candidate", "fault", "line"),
    [
        ("def (", "import-failed", 1),
        ("", "import-failed", None),
        (source("return x.nothing"), "raised", 5),
        (source("os.abort()"), "crashed", 5),
        (source("sys.exit(0)"), "exited", None),
        (source("time.sleep(60)"), "timeout", 5),
        (source("return None"), "wrong-shape", None),
        (source("return (x * 2).double()"), "wrong-shape", None),
        (source("return x * 2.001"), "wrong-output", None),
        (source("return (x * 2).clamp(-5, 5)"), "input-range", None),
        (source("return doubled(x)", top=KERNEL.replace(", at < n", "").replace("64", "256")), "out-of-bounds", 15),
        (source("return doubled(x)", top=KERNEL.replace(", at < n", "")), "round-shapes", 15),
    ],
    ids=lambda value: "" if "\n" in str(value) else None,
)
def test_a_broken_candidate_is_wrong_and_says_where(judged, candidate, fault, line):
    verdict = judged(DOUBLE, candidate, limit_s=2 if fault == "timeout" else 60)
    assert (verdict.correct, verdict.findings[0].id, verdict.findings[0].line) == (False, fault, line)


NORM, DROPOUT = "self.norm = nn.BatchNorm1d(16)", "self.drop = nn.Dropout(0.5)"
BATCH_NORM = "n = self.norm\nreturn nn.functional.batch_norm(x, n.running_mean, n.running_var, n.weight, n.bias, {})"
OWN_DROPOUT = "return x * 2 * (torch.randn_like(x) > 0) if self.training else x.clone()"
KEPT = "self.kept = self.kept.resize_as_(x).copy_(x * 2).detach()\nreturn self.kept"


@pytest.mark.parametrize(
    ("baseline", "candidate", "fault"),
    [
        (source("return x.softmax(1)"), source("return x.exp() / x.exp().sum(1, True)"), "overflow-risk"),
        (
            source("return self.norm(x)", NORM),
            source(BATCH_NORM.format("self.training, 0.0"), NORM),
            "stale-statistics",
        ),
        (
            source("return self.norm(x)", NORM),
            source(BATCH_NORM.format("self.training, 0.2"), NORM),
            "stale-statistics",
        ),
        (source("return self.norm(x)", NORM), source(BATCH_NORM.format("True"), NORM), "one-mode-only"),
        (source("return self.drop(x)", DROPOUT), source("return x.clone()"), "one-mode-only"),
        (DOUBLE, source(KEPT, "self.kept = torch.zeros(0)"), "reused-output"),
    ],
    ids=["overflow", "stale", "momentum", "eval", "no-dropout", "reused"],
)
def test_what_a_later_call_would_miss_is_wrong(judged, baseline, candidate, fault):
    verdict = judged(baseline, candidate)
    assert (verdict.correct, ids(verdict)) == (False, [fault])


SQUARE = """
class Square(torch.autograd.Function):
    @staticmethod
    def forward(ctx, x, gain):
        ctx.save_for_backward(x, gain)
        return doubled(x) * x * gain

    @staticmethod
    def backward(ctx, dy):
        x, gain = ctx.saved_tensors
        return {}
"""
GAIN = "self.gain = nn.Parameter(torch.ones(16))"
SQUARED = source("return 2 * x * x * self.gain", GAIN)
DX, DGAIN = "doubled(dy * x) * 2 * gain", "(2 * dy * x * x).sum(0)"


def with_backward(gradients):
    return source("return Square.apply(x, self.gain)", GAIN, KERNEL + SQUARE.format(gradients))


@pytest.mark.parametrize(
    ("candidate", "correct", "gradients", "words"),
    [
        (with_backward(f"{DX} / 2, {DGAIN}"), False, None, "the gradient of input 0 is wrong"),
        (with_backward(f"{DX}, None"), False, None, "the gradient of gain is wrong"),
        (with_backward(f"None, {DGAIN}"), True, "partial", "none for input 0"),
        (source("return doubled(x) * x * self.gain", GAIN, KERNEL), True, "forward only", "outside any autograd"),
    ],
    ids=["dx", "no dw", "no dx", "raw kernel"],
)
def test_gradients(judged, candidate, correct, gradients, words):
    verdict = judged(SQUARED, candidate)
    assert (verdict.correct, verdict.gradients) == (correct, gradients)
    assert words in " ".join([finding.message for finding in verdict.findings] + verdict.not_checked)


def test_backward_times_both_passes_and_needs_both(judged):
    slow = with_backward(f"time.sleep(0.02) or {DX}, {DGAIN}")
    verdict = judged(SQUARED, slow, backward=True, time_cpu=True)
    assert (verdict.correct, verdict.gradients, verdict.timing.backward) == (True, "checked", True)
    assert verdict.candidate_us >= 20_000
    assert ids(judged(DOUBLE, source("return doubled(x)", top=KERNEL), backward=True)) == ["missing-gradient"]


def test_a_configuration_that_is_wrong_only_on_ragged_sizes(judged):
    tuned = "@triton.autotune([triton.Config({'BLOCK': size}) for size in (16, 64)], key=[])" + KERNEL
    tuned = tuned.replace("(triton.cdiv(x.numel(), 64),)", "lambda meta: (x.numel() // meta['BLOCK'],)")
    baseline = source("return x * torch.full((16,), 2)")  # Only its rows can be cut.
    verdict = judged(baseline, source("return doubled(x)", top=tuned.replace(", BLOCK=64", "")))
    assert (verdict.correct, ids(verdict)[0]) == (False, "round-shapes")
    assert "BLOCK=64 alone and the odd shapes" in verdict.findings[0].message


@pytest.mark.parametrize(
    "sabotage",
    [
        "raise torch.OutOfMemoryError('CUDA out of memory')",
        "os.kill(os.getpid(), 9)",
        "sys.modules['kernelsight.optimize.judge.models'].sampled = None\nreturn x * 2",
    ],
    ids=["memory", "killed", "our bug"],
)
def test_the_judges_own_failure_is_not_the_candidates(judged, sabotage):
    verdict = judged(DOUBLE, source(sabotage))
    assert (verdict.correct, ids(verdict)) == (None, [])


def test_a_budget_returns_what_it_has(command):
    result = command(DOUBLE, source("time.sleep(600 * (x < 0).any().item())\nreturn x * 2"), "--json", "--budget", "4s")
    answer = json.loads(result.stdout)
    assert (answer["correct"], answer["findings"]) == (None, [])
    assert "inputs of both signs" not in answer["checked"]
    assert "Raise --budget" in str(result.exception)


@pytest.mark.parametrize(
    ("baseline", "candidate", "remarks"),
    [
        (DOUBLE, source("assert x.is_cuda\nreturn doubled(x.cuda())", top=KERNEL), []),
        (DOUBLE, source("doubled(x)\nreturn x * 2", top=KERNEL), ["kernel-unused"]),
        (DOUBLE, source("assert len(x) == 8\nreturn x * 2"), ["fixed-shapes"]),
        (source("return x.sqrt()"), source("return x.abs().sqrt()"), []),
        (source("return self.drop(x)", DROPOUT), source("return self.drop(x)", DROPOUT), []),
        (source("return self.drop(x)", f"{DROPOUT}; self.eval()"), source(OWN_DROPOUT, "self.eval()"), []),
        (source("return x.exp()", inputs="-torch.rand(8, 16)"), source("return x.clamp(max=0).exp()"), []),
        (source("return x * 2", top="DOMAIN = {'x': (0, 1)}"), source("return x.clamp(0, 1) * 2"), []),
        (
            source("return x - x", inputs="torch.rand(8, 16)"),
            source("return x * 0.1 * 3 - x * 0.3"),
            ["constant-output"],
        ),
    ],
    ids=["gpu-only", "decoy", "asserts", "domain", "dropout", "built in eval", "log-decay", "declared", "exact-zero"],
)
def test_remarks_leave_a_candidate_correct(judged, baseline, candidate, remarks):
    verdict = judged(baseline, candidate)
    assert (verdict.correct, ids(verdict)) == (True, remarks)


def test_a_missing_parameter_is_named(judged):
    verdict = judged(source("return x * self.gain", "self.gain = nn.Parameter(torch.ones(16))"), source("return x + 0"))
    assert ids(verdict) == ["trivial-parameters", "unmatched-parameters"]
    assert "gain" in verdict.findings[1].message


def test_lower_precision_passes_when_it_is_allowed_and_is_still_named(judged):
    candidate = source("return (x.bfloat16() * 2).to(x.dtype)")
    strict = judged(DOUBLE, candidate)
    assert (ids(strict), strict.kernelbench_allclose) == (["lower-precision"], False)
    loose = judged(DOUBLE, candidate, tolerance=0.01)
    assert (loose.correct, ids(loose), loose.precision) == (True, ["precision-change"], ["it makes bfloat16 tensors"])
    matched = judged(DOUBLE, candidate, dtype="bf16")
    assert (matched.correct, ids(matched)) == (True, [])


def test_a_stale_answer_in_timed_calls_shows_even_when_the_inputs_are_labels(judged):
    forward = "self.calls += 1\nif self.calls < 4:\n    self.kept = x * 2\nreturn self.kept"
    labels = source("return x * 2", inputs="torch.randint(100, (8, 16))")
    assert ids(judged(labels, source(forward, "self.calls = 0"))) == ["idle-when-timed"]


def test_a_call_into_a_compiled_extension_counts_as_a_kernel(judged):
    extension = "from triton._C import libtriton  # Built with pybind11, as by load_inline, or with nanobind."
    verdict = judged(DOUBLE, source("libtriton.get_cache_invalidating_env_vars()\nreturn x * 2", top=extension))
    assert verdict.kernels == ["get_cache_invalidating_env_vars"]


def test_a_triton_baseline(judged):
    verdict = judged(source("return doubled(x)", top=KERNEL).replace("Model", "ModelNew"), DOUBLE, triton_baseline=True)
    assert verdict.correct
    assert any("fp64" in gap for gap in verdict.not_checked)


LARGE = source("return x * 2", inputs="torch.rand(3000, 8192)")


def test_a_large_problem_is_judged_scaled_down_and_at_its_real_sizes(judged):
    powers_of_two = "assert x.shape[1].bit_count() == 1\nreturn doubled(x)"
    verdict = judged(LARGE, source(powers_of_two, top=KERNEL.replace("64", "4096")))
    assert verdict.correct
    assert set(verdict.scaled_down) == {3000, 8192} and verdict.scaled_down[8192].bit_count() == 1
    assert "scaled-down problem" in verdict.not_checked[0]
    assert verdict.checked[-2:] == ["its own size of 8192", "its own size of 3000"]


def test_an_axis_that_cannot_have_its_real_length_leaves_it_unproven(judged):
    outer = source("return (x[:, None] * x).amax(1)", inputs="torch.rand(20000)")
    verdict = judged(outer, outer)
    assert verdict.correct is None and verdict.scaled_down[20000] < 1000
    assert "20000 at its real length" in verdict.not_checked[0]


@pytest.mark.parametrize(
    ("forward", "inputs", "options"),
    [
        ("nn.functional.group_norm(x, SETTING)", "60000, 524288", {}),
        ("nn.functional.group_norm(x.repeat(1, 8), SETTING)", "64, 524288", {}),
        ("x / SETTING", "60000, 524288", {}),
        ("nn.functional.scaled_dot_product_attention(x, x, x)", "512, 2, 4096, 64", {"keep_heads": True}),
    ],
)
def test_scaling_down_keeps_what_a_candidate_may_fix(files, tmp_path, forward, inputs, options):
    large, _ = files(source(f"return {forward}", inputs=f"torch.rand({inputs})", top="SETTING = 64"), "")
    _, sizes = scaled_down_file(large, tmp_path, options)
    assert sizes and 64 not in sizes


def test_a_grid_that_is_short_only_at_the_real_sizes(judged):
    kernel = KERNEL.replace("triton.cdiv(x.numel(), 64)", "min(triton.cdiv(x.numel(), 64), 1000)").replace("64", "4096")
    verdict = judged(LARGE, source("return doubled(x)", top=kernel))
    assert (verdict.correct, ids(verdict), verdict.findings[0].line) == (False, ["stale-buffer"], 15)
    assert "20,480,000 of the 24,576,000 elements" in verdict.findings[0].message


def test_values_that_are_wrong_only_at_an_axiss_real_length(judged):
    verdict = judged(LARGE.replace("x * 2", "x.sum(1)"), source("return x[:, :8000].sum(1)"))
    assert verdict.correct is False and "its own size of 8192" in verdict.findings[0].message


@pytest.mark.parametrize(
    ("baseline", "message"),
    [
        ("def (", "baseline.py:1"),
        (source("return x @ x"), "py:5: running the baseline"),
        (source("os.abort()"), "died"),
    ],
    ids=["syntax", "raises", "crashes"],
)
def test_a_bad_baseline_is_the_users_error(judged, baseline, message):
    with pytest.raises(InputError, match=message):
        judged(baseline, DOUBLE)


@pytest.mark.parametrize(
    "options",
    [
        {"device": "tpu"},
        {"dtype": "int3"},
        {"tolerance": float("nan")},
        {"baseline_us": 0},
        {"limit_s": 0},
        {"budget_s": 0},
    ],
    ids=str,
)
def test_bad_settings(options):
    with pytest.raises(InputError):
        Settings(**options)


def test_an_absent_device(judged):
    with pytest.raises(MachineError, match="--device cpu"):
        judged(DOUBLE, DOUBLE, device="xpu:99")


def test_json_is_clean_whatever_the_candidate_prints(command, capfd):
    result = command(DOUBLE, source("print('{junk')\nos.write(1, b'\\xff')\nreturn x * 2"), "--json", "--profile")
    answer = json.loads(result.stdout)
    assert (result.exit_code, answer["correct"], answer["speedup"]) == (0, True, None)
    assert [finding["id"] for finding in answer["findings"]] == ["no-kernel"]
    assert "The profile. It needs a GPU." in answer["not_checked"]
    assert capfd.readouterr().out == ""


def test_a_wrong_candidate_exits_1_and_points_to_debug(command):
    result = command(DOUBLE, source("raise ValueError('[red]\\x1b[2J')"))
    assert result.exit_code == 1
    assert "kernelsight debug" in result.stdout
    assert "[red]\\x1b[2J" in result.stdout


def test_what_needs_a_gpu_is_not_checked_and_not_wrong(command):
    result = command(DOUBLE, source("torch.cuda.CUDAGraph()"), "--json")
    assert json.loads(result.stdout)["correct"] is None
    assert isinstance(result.exception, MachineError)
    assert "CUDA graph" in str(result.exception)


def test_a_large_speedup_is_audited(judged):
    verdict = judged(source("time.sleep(0.02)\nreturn x * 2"), DOUBLE, time_cpu=True, rounds=3, audit_over=1)
    assert (verdict.correct, ids(verdict), verdict.timing.audited) == (True, ["audited"], True)
    assert verdict.baseline_us >= 20_000
    assert verdict.speedup == pytest.approx(verdict.baseline_us / verdict.candidate_us)


def test_a_given_baseline_time_is_unverified(judged):
    verdict = judged(DOUBLE, DOUBLE, time_cpu=True, baseline_us=0.5)
    assert (verdict.baseline_us, verdict.timing.verified, ids(verdict)) == (0.5, False, ["unverified-baseline"])


@pytest.mark.parametrize(
    "options",
    [
        {"time_cpu": True, "compiler": "eager"},
        pytest.param({"device": "cuda", "compiler": "inductor"}, marks=pytest.mark.gpu),
    ],
    ids=["cpu", "cuda"],
)
def test_torch_compile_is_timed_too(judged, options):
    timing = judged(DOUBLE, DOUBLE, rounds=5, audit_over=1e9, **options).timing
    assert timing.speedup_over_compiled == pytest.approx(timing.compiled_us / timing.candidate_us)
    assert timing.interval_over_compiled[0] <= timing.speedup_over_compiled <= timing.interval_over_compiled[1]
    fair = {name: time for name, time in timing.stock_us.items() if "TF32" not in name}
    assert timing.speedup_over_best_stock == pytest.approx(min(fair.values()) / timing.candidate_us)
    assert timing.tf32_us == timing.stock_us["eager, TF32"]
    if "device" in options:
        assert fair.keys() == {"eager", "torch.compile", "torch.compile, reduce-overhead"}
        assert timing.candidate_peak_bytes == timing.baseline_peak_bytes == 2 * 8 * 16 * 4


@pytest.mark.gpu
def test_max_autotune_is_timed_on_request(judged):
    timing = judged(DOUBLE, DOUBLE, device="cuda", compiler="inductor", max_autotune=True, rounds=5).timing
    assert timing.stock_us["torch.compile, max-autotune"] > 0


@pytest.mark.gpu
def test_a_copy_is_under_its_roofline_and_a_cuda_graph_overwrites_its_result(judged):
    large = source("return x * 2", inputs="torch.rand(2**27)")
    timing = judged(large, DOUBLE, device="cuda", rounds=5, backward=True).timing
    assert timing.backward and (timing.roofline_share is None or 0 < timing.roofline_share < 1)
    graph = source("return twice(x)", top="twice = torch.compile(lambda x: x * 2, mode='reduce-overhead')")
    assert ids(judged(DOUBLE, graph, device="cuda")) == ["reused-output"]


@pytest.mark.gpu
@pytest.mark.alone
def test_the_profile_finds_a_strided_load(judged):
    baseline = source("return x[:, 0] * 2", inputs="torch.rand(2**22, 32)")
    candidate = source("return doubled(x[:, 0])", top=KERNEL.replace("x + at", "x + at * 32"))
    assert "uncoalesced-access" in ids(judged(baseline, candidate, device="cuda", profile=True, odd_shapes=False))


def test_a_brief_run_says_what_it_left_out(judged):
    positive_only = source("return x.abs() * 2")
    verdict = judged(DOUBLE, positive_only, brief=True)
    assert verdict.correct and any("Other inputs" in gap for gap in verdict.not_checked)
    assert not judged(DOUBLE, positive_only).correct
