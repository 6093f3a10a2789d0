"""Which differences in gradients and probes are faults, and where the line of such a fault is."""

import pytest

from kernelsight.debug.diagnose import diagnose
from kernelsight.debug.experiments.examination import Examination

KERNEL = """import torch, triton, triton.language as tl
@triton.jit
def times(a, b, out, n):
    at = tl.arange(0, 16)
    first = tl.load(a + at, at < n, 0.0)
    second = tl.load(b + at, at < n, 0.0)
    tl.store(out + at, first * second, at < n)
def product(a, b):
    times[(1,)](a, b, out := torch.empty(len(a)), len(a))
    return out
"""
POWERS = f"""{KERNEL}
SIZES = dict(n=12)
class Powers(torch.autograd.Function):
    @staticmethod
    def forward(ctx, x):
        ctx.save_for_backward(x)
        return product(x, x), product(x, x) * x
    @staticmethod
    def backward(ctx, of_square, of_cube):
        (x,) = ctx.saved_tensors
        return 2 * product(x, of_square) + 3 * x * x * of_cube
def make_inputs(n):
    return (torch.randn(n),)
def run(x):
    return Powers.apply(x)
def reference(x):
    return x * x, x**3
"""


@pytest.fixture
def diagnosed(tmp_path):
    def run(source, *edits):
        for old, new in edits:
            assert old in source
            source = source.replace(old, new)
        (tmp_path / "case.py").write_text(source)
        return diagnose(tmp_path / "case.py")

    return run


@pytest.fixture
def no_probes(monkeypatch):
    monkeypatch.setattr(Examination, "_probed", lambda self, passing: None)


@pytest.mark.parametrize(("term", "ok"), [("", True), (" + x * x * of_cube", False)])
def test_a_later_outputs_gradient_may_be_ignored_but_not_misused(diagnosed, no_probes, term, ok):
    result = diagnosed(POWERS, (" + 3 * x * x * of_cube", term))
    assert result.ok is ok
    assert ("takes no gradient from output 1" in result.findings[0].message) is ok


@pytest.mark.parametrize(("statement", "ok"), [("raise RuntimeError('not on this chip')", True), ("x.view(5)", False)])
def test_a_backward_pass_may_refuse_but_not_break(diagnosed, no_probes, statement, ok):
    result = diagnosed(POWERS, ("        return 2 *", f"        {statement}\n        return 2 *"))
    assert result.ok is ok
    assert any("not on this chip" in gap for gap in result.not_checked) is ok


def test_an_upstream_gradient_that_is_read_as_a_scalar(diagnosed):
    scalar = "@triton.jit\ndef scale(a, by, out):\n    factor = tl.load(by)\n    at = tl.arange(0, 8)\n"
    scalar += "    tl.store(out + at, tl.load(a + at) * factor)\nSIZES = {}"
    launch = "scale[(1,)](2 * x, of_square, out := torch.empty(8))\n        return out"
    edits = ("SIZES = dict(n=12)", scalar), ("(n):", "(n=8):"), (", product(x, x) * x", ""), (", x**3", "")
    edits += ("return 2 * product(x, of_square) + 3 * x * x * of_cube", launch), (", of_cube", "")
    first = diagnosed(POWERS, *edits).findings[0]
    assert (first.id, first.line) == ("wrong-index", 14)


@pytest.mark.parametrize(("tolerance", "ok"), [("TOLERANCE = 5e-3", True), ("", False)])
def test_tf32_in_a_gradient_is_a_fault_unless_the_tolerance_admits_it(diagnosed, no_probes, tolerance, ok):
    result = diagnosed(f"""{KERNEL}
SIZES = {{}}
{tolerance}
@triton.jit
def through_a_dot(dy, dx):
    at = tl.arange(0, 16)
    block = at[:, None] * 16 + at
    tl.store(dx + block, tl.dot(tl.load(dy + block) + 200, (at[:, None] == at).to(tl.float32)) - 200)
class Same(torch.autograd.Function):
    forward = staticmethod(lambda ctx, x: x.clone())
    @staticmethod
    def backward(ctx, dy):
        through_a_dot[(1,)](dy, dx := torch.empty_like(dy))
        return dx
make_inputs, run, reference = lambda: (torch.randn(16, 16),), Same.apply, torch.clone
""")
    assert (result.ok, result.findings[0].id) == (ok, "tf32")


@pytest.mark.parametrize(("rows", "ok"), [(8, True), (1, False)])
def test_an_empty_sequence_is_a_fault_only_where_the_case_has_one(diagnosed, rows, ok):
    result = diagnosed(f"""{KERNEL}
SIZES = dict(n={rows})
@triton.jit
def last_of_each(x, offsets, out, n):
    end = tl.load(offsets + tl.program_id(0) + 1)
    tl.store(out + tl.program_id(0), tl.load(x + end - 1))
def make_inputs(n):
    return torch.randn(n), torch.tensor([0, n // 2, n])
def run(x, offsets):
    last_of_each[(2,)](x, offsets, out := torch.empty(2), len(x))
    return out
def reference(x, offsets):
    return x[offsets[1:] - 1]
""")
    assert (result.ok, result.findings[0].id) == (ok, "out-of-bounds")


def test_a_copy_of_an_input_that_only_a_dropped_branch_uses(diagnosed):
    first = diagnosed(f"""{KERNEL}
SIZES = {{}}
@triton.jit
def gated(x, gate, out, A: tl.constexpr):
    at = tl.arange(0, 8)
    value = tl.load(x + at)
    if A:
        value = tl.sin(value) * tl.load(gate + at)
    tl.store(out + at, value)
def run(x, gate):
    gated[(1,)](x, gate.clone(), out := torch.empty(8), False)
    return out
make_inputs, reference = lambda: (torch.randn(8), torch.randn(8)), torch.mul
""").findings[0]
    assert first.line == 18 and "`gate`" in first.message


def test_a_search_does_not_shrink_past_a_size_that_passes(diagnosed):
    """Below one tile this kernel has a second fault, and no one edit mends both."""
    first = diagnosed(f"""{KERNEL}
SIZES = dict(n=2**14)
@triton.jit
def halve(x, out, n):
    factor = 1.0
    for start in range(0, n, 4096):
        at = start + tl.arange(0, 4096)
        factor *= 0.5
        tl.store(out + at, tl.load(x + at, at < n, 0.0) * factor + (n % 4096 != 0), at < n)
def run(x):
    halve[(1,)](x, out := torch.empty(len(x)), len(x))
    return out
make_inputs, reference = lambda n: (torch.randn(n),), lambda x: x / 2
""").findings[0]
    assert (first.id, first.line, first.confirmed) == ("stale-value", 18, True)


def test_a_narrow_sum_within_one_tile_is_a_limit(diagnosed):
    result = diagnosed(f"""{KERNEL}
SIZES = {{}}
@triton.jit
def totals(x, out):
    at = tl.arange(0, 64)
    tl.store(out + at, tl.sum(tl.load(x + at[:, None] * 64 + at), 1))
def run(x):
    totals[(1,)](x, out := x.new_empty(64))
    return out
TOLERANCE = 1e-2
make_inputs, reference = lambda: (torch.randn(64, 64).half(),), lambda x: x.sum(1)
""")
    assert result.ok and "narrow-accumulator" in [one.id for one in result.findings]


def test_work_in_place_on_a_tensor_of_one_stored_element(diagnosed):
    first = diagnosed(f"""{KERNEL}
SIZES = {{}}
def run(x):
    ones = torch.ones(1).expand(12)
    times[(1,)](ones, x, ones, 12)
    return ones
make_inputs, reference = lambda: (torch.randn(12),), torch.clone
""").findings[0]
    assert first.id == "write-write-race" and "stride of 0" in first.message
