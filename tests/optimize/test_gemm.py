import contextvars
from dataclasses import replace

import pytest

torch = pytest.importorskip("torch")
triton = pytest.importorskip("triton")

from kernelsight.optimize.generate import Strategy, strategies  # noqa: E402
from kernelsight.optimize.generate.gemm.plan import SPLIT_AHEAD  # noqa: E402
from made_up_gemms import assert_suits_hopper, case  # noqa: E402

FUSED = Strategy(fuse_gemm=True, descriptors=True)
AHEAD = replace(FUSED, dot_precision=SPLIT_AHEAD)
POINTERS = replace(FUSED, descriptors=False)
DEVICES = ["cpu", pytest.param("cuda", marks=pytest.mark.gpu)]


def layer(folder, body, m=70, n=88, k=136, held="", **more):
    return case(folder, body, f"self.fc = nn.Linear({k}, {n}); {held}", x=(m, k), **more)


@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize(
    ("strategy", "dtype", "sizes", "trait"),
    [
        (FUSED, torch.float32, (135, 77, 136), "tensor descriptors, bf16x3)"),
        (FUSED, torch.float32, (67, 141, 131), "masked loads"),
        (replace(FUSED, dot_precision="tf32x3"), torch.float32, (33, 65, 72), "tf32x3"),
        (AHEAD, torch.float32, (70, 131, 136), SPLIT_AHEAD),
        (AHEAD, torch.float32, (131, 70, 136), SPLIT_AHEAD),
        (FUSED, torch.bfloat16, (135, 263, 136), "tensor descriptors)"),
        (POINTERS, torch.float16, (9, 11, 136), "masked loads)"),
        (FUSED, torch.float32, (19, 70, 2088), "K in spans of 1088"),
    ],
)
def test_a_layer_with_a_residual_matches_torch(tmp_path, device, strategy, dtype, sizes, trait):
    body = "h = self.fc(x); return F.gelu(h) * self.gain + h - other"
    gain = f"self.gain = nn.Parameter(torch.ones({sizes[1]}))"
    notes = layer(tmp_path, body, *sizes, gain, dtype=dtype, other=sizes[:2]).check(strategy, device)
    assert "A Triton GEMM for linear, gelu, mul, add, sub" in notes
    assert trait in notes


@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize("strategy", [AHEAD, POINTERS], ids=["ahead", "pointers"])
@pytest.mark.parametrize(
    ("body", "shapes"),
    [
        ("a @ b", [(40, 72), (72, 24)]),
        ("a.T @ b.t()", [(72, 40), (24, 72)]),
        ("a @ b.permute(1, 0)", [(3, 5, 72), (24, 72)]),
        ("torch.bmm(a, b.mT).relu() + c", [(3, 20, 72), (3, 24, 72), (3, 20, 24)]),
        ("a @ b", [(20, 72), (2, 2, 72, 24)]),
        ("(a.transpose(1, 2) @ b).sum(2)", [(3, 72, 16), (72, 24)]),
        ("torch.addmm(c, a, b, alpha=0.5, beta=-2)", [(40, 72), (72, 24), (1, 24)]),
        ("torch.baddbmm(c, a, b)", [(2, 9, 72), (2, 72, 24), (2, 9, 24)]),
    ],
)
def test_transposes_and_batches(tmp_path, device, strategy, body, shapes):
    gemm = case(tmp_path, f"return {body}", **dict(zip("abc", shapes, strict=False)))
    assert "A Triton GEMM" in gemm.check(strategy, device)


@pytest.mark.parametrize(
    ("body", "k", "fused"),
    [
        ("self.norm(self.fc(x).tanh()).relu()", 72, "linear, tanh, group_norm, relu ("),
        ("F.group_norm(self.fc(x), 3)", 72, "linear ("),
        ("self.fc(x).sigmoid().sum(1, keepdim=True)", 72, "linear, sigmoid, sum ("),
        ("self.norm(self.fc(x)).mean(-1)", 2048, "linear, group_norm, mean ("),
        ("(self.fc(x) * 60).logsumexp(1) + 1", 72, "linear, mul, logsumexp ("),
        ("self.fc(x).sum(0)", 72, "linear ("),
    ],
)
def test_norms_and_reductions_join_the_kernel_where_a_tile_holds_them(tmp_path, body, k, fused):
    gemm = layer(tmp_path, f"return {body}", 21, 144, k, "self.norm = nn.GroupNorm(9, 144)")
    assert f"A Triton GEMM for {fused}" in gemm.check(FUSED)


def test_half_tiles_keep_groups_and_stretches_whole(tmp_path):
    norm = "self.norm = nn.GroupNorm(5, 320)"
    gemm = layer(tmp_path, "return self.norm(self.fc(x)).relu().sum(1)", 70, 320, 72, norm, dtype=torch.float16)
    assert "linear, group_norm, relu, sum" in gemm.check(FUSED)


def test_the_swizzle_reaches_every_tile_of_an_uneven_grid(tmp_path):
    layer(tmp_path, "return self.fc(x)", 128 * 9 + 5, 130, 8).check(FUSED)


@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize("batch", [(), (2,)])
def test_programs_that_stay_take_every_tile(tmp_path, monkeypatch, device, batch):
    monkeypatch.setattr("kernelsight.optimize.generate.gemm.kernel.SMS", 2)
    gemm = case(tmp_path, "return (a @ b).relu()", dtype=torch.float16, a=(*batch, 300, 72), b=(*batch, 72, 264))
    gemm.check(FUSED, device)
    assert "staying = 2 *" in gemm.source


def test_inputs_need_not_lie_as_they_did_in_the_trace(tmp_path):
    def shifted_and_transposed(inputs):
        a, b = inputs
        return [torch.cat([a.new_zeros(1), a.flatten()])[1:].view_as(a), b.T.contiguous().T]

    case(tmp_path, "return a @ b", a=(16, 24), b=(24, 32)).check(FUSED, change=shifted_and_transposed)


@pytest.mark.parametrize(
    ("body", "shapes"),
    [
        ("a @ b", [(40, 72), (72,)]),
        ("a @ b", [(2, 72), (72, 40)]),
        ("a @ b", [(2, 1, 16, 16), (1, 3, 16, 16)]),
        ("torch.addmm(c, a, b)", [(16, 16), (16, 16), (16, 1)]),
    ],
)
def test_other_gemms_stay_with_the_library(tmp_path, body, shapes):
    gemm = case(tmp_path, f"return {body}", **dict(zip("abc", shapes, strict=False)))
    assert "Triton GEMM" not in gemm.check(FUSED)


@pytest.mark.parametrize("strategy", [FUSED, AHEAD], ids=["fused", "ahead"])
def test_other_sizes_need_not_be_aligned(tmp_path, strategy):
    gemm = case(tmp_path, "return (a @ b).relu() + c", a=(2, 16, 24), b=(2, 24, 32), c=(2, 16, 32))
    gemm.check(strategy, change=lambda _: [torch.randn(3, 67, 28), torch.randn(3, 28, 9), torch.randn(3, 67, 9)])
    gemm.check(strategy, change=lambda inputs: [*inputs[:2], torch.randn(2, 1, 32)], fused=False)


@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize("rows", [16, 48])
def test_an_infinity_survives_being_split(tmp_path, device, rows):
    def infinite(inputs):
        inputs[0][1, 2], inputs[0][3, 70], inputs[1][5, 6] = float("inf"), float("nan"), float("-inf")
        return inputs

    case(tmp_path, "return a @ b", a=(rows, 72), b=(72, 32)).check(AHEAD, device, change=infinite)


def test_the_users_allocator_stays(tmp_path):
    def mine(size, alignment, stream):
        raise AssertionError

    def allocator_after():
        triton.set_allocator(mine)
        layer(tmp_path, "return self.fc(x)", 8, 8, 8).check(FUSED)
        return triton.runtime._allocation._allocator.get()

    assert contextvars.copy_context().run(allocator_after) is mine


def test_both_operands_are_split_ahead_when_both_are_used_widely(tmp_path, monkeypatch):
    monkeypatch.setattr("kernelsight.optimize.generate.gemm.plan._WIDE_REUSE", 64)
    gemm = layer(tmp_path, "return self.fc(x)")
    gemm.check(AHEAD)
    assert "*bf16_halves(a), *bf16_halves(b)" in gemm.source


def test_the_library_is_tried_first_only_in_16_bits(tmp_path):
    for dtype, first in ((torch.float32, True), (torch.bfloat16, False)):
        tried = strategies(layer(tmp_path, "return self.fc(x).relu()", dtype=dtype).traced)
        assert tried[0].fuse_gemm == first
        assert {strategy.fuse_gemm for strategy in tried} == {True, False}


@pytest.mark.parametrize(
    ("strategy", "dtype"), [(FUSED, torch.float32), (AHEAD, torch.float32), (FUSED, torch.bfloat16)]
)
def test_the_largest_tile_suits_hopper(tmp_path, strategy, dtype):
    launches = layer(tmp_path, "return F.silu(self.fc(x))", 1024, 8192, 8192, dtype=dtype).launches(strategy)
    assert_suits_hopper(next(launch for launch in launches if launch.config))
