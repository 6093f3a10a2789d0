import ast
import itertools
from dataclasses import replace

import pytest

torch = pytest.importorskip("torch")
tl = pytest.importorskip("triton.language")

from kernelsight.core.errors import InputError  # noqa: E402
from kernelsight.optimize.generate import Strategy, generate, strategies  # noqa: E402
from kernelsight.optimize.graph import trace  # noqa: E402
from kernelsight.problem.files import load_module, load_problem  # noqa: E402
from kernelsight.toolchain import interpreter  # noqa: E402
from kernelsight.toolchain.triton.fake_gpu import pretend_gpu  # noqa: E402
from kernelsight.toolchain.triton_compile import compile_launch, recording  # noqa: E402
from made_up_gemms import problem_text, ran_kernels  # noqa: E402

LAST = Strategy(channels_last=True)
CONV = "self.conv = nn.Conv2d(3, 6, 3)"
GAIN = "self.gain = nn.Parameter(torch.ones(6, 1, 1))"
BATCH_NORM = "self.norm = nn.BatchNorm2d(6, momentum=0.3)"


@pytest.fixture(scope="module", autouse=True)
def interpreted():
    interpreter.install()
    with torch.no_grad():
        yield
    interpreter.uninstall()


class Case:
    """A problem, and the file generated for it."""

    numbers = itertools.count()

    def __init__(self, folder, forward, shape, layers=(), strategy=LAST, dtype=torch.float32, top=""):
        forward = forward if "return" in forward else f"return {forward}"
        path = folder / f"problem_{next(self.numbers)}.py"
        path.write_text(problem_text(forward, "\n".join(layers), {"x": shape}, top))
        self.problem, self.shape, self.dtype = load_problem(path), shape, dtype
        self.traced = trace(self.problem, dtype)
        self.generated = generate(self.traced, strategy)
        path.with_suffix(".new.py").write_text(self.generated.source)
        self.module = load_module(path.with_suffix(".new.py"))
        self.left = [note for note in self.generated.notes if note.startswith("Left to torch")]
        self.kernels = len(self.generated.notes) - len(self.left)

    def models(self, device="cpu"):
        torch.manual_seed(0)
        model, new = (each.to(device, self.dtype) for each in (self.problem.build(), self.module.ModelNew()))
        for name, tensor in model.state_dict().items():
            if tensor.is_floating_point():
                tensor.copy_(torch.rand_like(tensor) + 0.5 if "var" in name else torch.randn_like(tensor) / 2)
        new.load_state_dict(model.state_dict())
        return model, new

    def check(self, x=None, tolerance=2e-5, device="cpu", fused=True):
        model, new = self.models(device)
        x = torch.randn(self.shape).to(device, self.dtype) if x is None else x
        mine, theirs = x.clone(), x.clone()
        torch.testing.assert_close(
            (new(mine), mine, new.state_dict()),
            (model(theirs), theirs, model.state_dict()),
            rtol=tolerance,
            atol=tolerance,
            equal_nan=True,
        )
        assert not self.generated.has_kernels or ran_kernels(self.module) == fused
        return self


ACTIVATIONS = """F.relu(x), F.relu6(x), F.leaky_relu(x, 0.2), F.elu(x, 0.7), F.celu(x, 0.6), F.selu(x), F.gelu(x),
F.gelu(x, approximate="tanh"), F.silu(x), F.mish(x), F.softplus(x), F.softplus(x, 2, 3), F.logsigmoid(x), x.tanh(),
x.sigmoid(), F.hardswish(x), F.hardsigmoid(x), F.hardtanh(x, -2, 0.5), F.hardshrink(x), F.softshrink(x), F.softsign(x),
F.threshold(x, 0.25, 3), x.clamp(min=-1), x.clamp(max=1), x.clamp(1, -1), torch.min(x, -x), 1 - x, 2 / x, x**3, x.exp(),
x.abs() ** 0.5, x.abs().log1p(), x.expm1(), torch.sub(x, x * x, alpha=-2), x.erf(), x.abs().rsqrt()"""


def test_activations_hold_their_relative_error_from_tiny_to_huge(tmp_path):
    sizes = torch.logspace(-8, 4, 97)
    x = torch.cat([sizes, -sizes, torch.tensor([0.0, float("nan")])])
    case = Case(tmp_path, f"({ACTIVATIONS})", (len(x),))
    model, new = case.models()
    assert not case.left and case.kernels
    for place, (got, expected) in enumerate(zip(new(x), model(x.double()), strict=True)):
        floor = 3e-7 * x.abs().clamp(max=5).nan_to_num()
        close = torch.isclose(got, expected.float(), rtol=1e-5, atol=1e-30, equal_nan=True)
        assert (close | ((got - expected).abs() <= floor)).all(), place


EPILOGUES = {
    "broadcast": ("(self.conv(x) * self.gain - 1).tanh()", [GAIN], 1),
    "residual": ("y = self.conv(x)\nkept = y.clone().detach()\ny += 2\nreturn y.relu_() * kept", [], 1),
    "padded max pool": ("F.max_pool2d(self.conv(x), (3, 2), 2, 1, (1, 2)) - 9", [], 1),
    "padded averages": ("F.avg_pool2d(F.avg_pool2d(self.conv(x), 3, 2, 1), 2, 1, 1, count_include_pad=False)", [], 1),
    "softmax then pool": ("F.max_pool2d(self.conv(x).softmax(1), 2).amin(1)", [], 1),
    "min then sum": ("F.gelu(self.conv(x).min(1, keepdim=True)[0].sum(2, keepdim=True)) + self.gain", [GAIN], 3),
    "global pool": ("F.adaptive_avg_pool2d(self.conv(x).relu(), 1).flatten(1).logsumexp(1)", [], 3),
    "softmax over width": ("self.conv(x).log_softmax(-1)", [], 1),
    "centring": ("y = self.conv(x)\nreturn y - y.mean((2, 3), keepdim=True)", [], 3),
    "batch norm": ("self.norm(self.conv(x).sigmoid())", [BATCH_NORM], 3),
    "batch norm in eval mode": ("self.norm(self.conv(x))", [BATCH_NORM, "self.eval()"], 1),
    "group norm": ("F.max_pool2d(self.norm(self.conv(x)), 2)", ["self.norm = nn.GroupNorm(2, 6)"], 3),
    "instance norm": ("self.norm(self.conv(x)).amax(1)", ["self.norm = nn.InstanceNorm2d(6, affine=True)"], 3),
    "layer norm": ("F.avg_pool2d(self.norm(self.conv(x)), 2)", ["self.norm = nn.LayerNorm(21)"], 2),
}


@pytest.mark.parametrize("channels_last", [True, False])
@pytest.mark.parametrize("name", EPILOGUES)
def test_epilogues_behind_a_convolution(tmp_path, name, channels_last):
    forward, layers, most = EPILOGUES[name]
    case = Case(tmp_path, forward, (2, 3, 19, 23), [CONV, *layers], Strategy(channels_last=channels_last)).check()
    assert not case.left
    assert 1 <= case.kernels - channels_last <= most


@pytest.mark.parametrize(
    ("forward", "shape", "layers"),
    [
        ("F.avg_pool3d(self.conv(x), 3).mean(2)", (2, 2, 3, 4, 5), ["self.conv = nn.ConvTranspose3d(2, 3, 3, 2, 1)"]),
        (
            "F.max_pool1d(self.conv(x), 3, 2, 1)",
            (1, 4, 30),
            ["self.conv = nn.Conv1d(4, 6, 3, padding='same', groups=2)"],
        ),
        ("F.max_pool1d(x.tanh().unsqueeze(1), 2).squeeze(1).sum(1)", (5, 31), []),
        (
            "self.net(x)",
            (7, 12),
            ["self.net = nn.Sequential(nn.BatchNorm1d(12), nn.GroupNorm(3, 12), nn.RMSNorm(12, 0.1))"],
        ),
        ("x - x.sum(1)", (9, 9), []),
        ("for _ in range(130):\n    x = x * x.sigmoid() + 1\nreturn {'x': x}", (3,), []),
        ("x.exp().unsqueeze(1) * x.exp()", (9,), []),
        ("y = x.exp()\nreturn y + y.transpose(0, 1), y.softmax(0) + y.softmax(1)", (9, 9), []),
        ("x / x.norm(dim=1, keepdim=True), x.abs().mean(), x.sum(0, keepdim=True).logsumexp(0)", (4, 5, 6), []),
    ],
)
def test_other_ranks_and_broadcasts(tmp_path, forward, shape, layers):
    assert not Case(tmp_path, forward, shape, layers).check().left


def test_a_group_norm_of_rows_and_what_follows_it_are_one_kernel(tmp_path):
    forward = "(self.norm(x).relu() + x.clone()).logsumexp(1)"
    assert Case(tmp_path, forward, (5, 64), ["self.norm = nn.GroupNorm(4, 64)"]).check().kernels == 1


@pytest.mark.parametrize(("shape", "axis"), [((2, 9001), 1), ((1500, 5), 0)])
def test_long_reductions_are_split_and_stay_stable(tmp_path, shape, axis):
    forward = f"x.softmax({axis}) * 1000, x.logsumexp({axis}), x.amin({axis}), x.amax({axis}), x.exp().mean({axis})"
    case = Case(tmp_path, forward, shape, strategy=Strategy(tile=2048))
    assert "SPLITS" in case.generated.source
    x = torch.randn(shape) - 500
    x.narrow(axis, 0, 1100).fill_(float("-inf"))
    case.check(x).check()


def test_variance_survives_a_large_mean(tmp_path):
    case = Case(tmp_path, "self.norm(x)", (3, 6, 60, 61), [BATCH_NORM], Strategy(tile=1024))
    assert "SPLITS" in case.generated.source
    case.check(torch.randn(case.shape) + 1000, tolerance=1e-3)


def test_bf16_is_computed_in_fp32_and_stored_as_it_came(tmp_path):
    case = Case(tmp_path, "F.silu(x).sum(1)", (3, 3000), dtype=torch.bfloat16)
    x = torch.randn(case.shape).bfloat16()
    torch.testing.assert_close(case.models()[1](x), torch.nn.functional.silu(x.float()).sum(1).bfloat16())


def test_sizes_strides_weights_and_mode_may_change_later(tmp_path):
    case = Case(tmp_path, "F.max_pool2d(self.norm(self.conv(x)), 2)", (64, 3, 128, 128), [CONV, BATCH_NORM])
    model, new = case.models()
    x = torch.randn(3, 3, 14, 9).transpose(2, 3)
    for change in (lambda each: None, lambda each: each.conv.bias.add_(1), lambda each: each.eval()):
        change(model), change(new)
        torch.testing.assert_close(new(x), model(x))
    assert new.train()(x).is_contiguous()
    assert ran_kernels(case.module)


def test_a_refused_attempt_leaves_running_statistics_to_the_model(tmp_path):
    forward = "F.max_pool2d(self.norm(x), 4) * 2"
    Case(tmp_path, forward, (2, 6, 4, 4), [BATCH_NORM]).check(torch.randn(2, 6, 8, 4), fused=False)


@pytest.mark.parametrize(
    ("forward", "shape", "fused"),
    [
        ("F.adaptive_avg_pool1d(x.exp(), 1).view(x.size(0), -1)", (5, 7, 3), True),
        ("b, c, _ = x.shape\nreturn x.exp().reshape(b, -1).softmax(1).view(b, c, -1)", (5, 7, 3), True),
        ("F.kl_div(x, x.exp(), reduction='batchmean')", (5, 7, 3), True),
        ("x.relu().sum(0) / x.size(0)", (5, 4, 4), False),
        ("b = x.size(0)\nreturn x.exp().view(b, -1) if b < 99 else x", (99, 4, 4), False),
        ("x.exp().view(4, 4, -1)", (8, 4, 4), False),
        ("x[:, :9].exp()", (4, 12, 4), False),
        ("x.exp().squeeze(1)", (4, 1, 4), False),
        ("sum(x.exp())", (5, 4, 4), False),
    ],
)
def test_other_sizes_get_the_kernels_unless_the_trace_rests_on_one(tmp_path, forward, shape, fused):
    Case(tmp_path, forward, (4, 4, 4)).check(torch.randn(shape), fused=fused)


@pytest.mark.parametrize("shape", [(3, 9), (2, 9001)])
def test_nan_and_infinity_pass_through_reductions_as_in_torch(tmp_path, shape):
    x = torch.randn(shape)
    x[0, 5], x[1, 5] = float("nan"), float("inf")
    Case(tmp_path, "x.amax(1), x.min(1)[0], x.softmax(1), x.logsumexp(1)", shape).check(x)


@pytest.mark.parametrize(("shape", "axis"), [((2, 1100), 1), ((70, 37), 0)])
def test_scans_carry_from_tile_to_tile(tmp_path, shape, axis):
    forward = f"(x * (x > 0)).cumsum({axis}), (1 + x / 99).flip({axis}).cumprod({axis}).flip({axis})"
    case = Case(tmp_path, forward, shape, strategy=Strategy(tile=1024)).check()
    assert (case.kernels, case.left) == (2, ["Left to torch: gt."])


def test_losses_are_kernels(tmp_path):
    forward = """y = x.flip(0)
return (F.mse_loss(x, y), F.huber_loss(x, y), F.smooth_l1_loss(x, y, beta=0.3), F.kl_div(x, y.relu(), reduction="sum"),
    F.triplet_margin_loss(x, y, -x), F.cross_entropy(x, torch.arange(6), ignore_index=2))"""
    left = Case(tmp_path, forward, (6, 9)).check().left
    assert [note for note in left if "loss" in note or "kl_div" in note] == ["Left to torch: nll_loss_nd."]


@pytest.mark.parametrize(
    ("forward", "layer", "reason"),
    [
        ("self.calls += 1\nreturn x * self.calls", "self.calls = 0", "changes its own attributes"),
        ("x * __import__('random').random()", "", "draws random numbers outside torch"),
        ("self.conv(x).relu()", f"{CONV}; self.conv.register_forward_hook(lambda *_: None)", "has hooks"),
        ("with torch.autocast('cpu'):\n    return (x @ x).exp()", "", "switches autocast on"),
        ("x.exp().max(1)", "", "returns an object of another class than tuple, list and dict"),
    ],
)
def test_what_no_graph_can_hold_is_left_whole(tmp_path, forward, layer, reason):
    generated = Case(tmp_path, forward, (2, 3, 5, 5), [layer]).generated
    assert (generated.notes, generated.has_kernels) == ([f"Left to torch: the whole model, since it {reason}."], False)


@pytest.mark.parametrize(
    ("forward", "left"),
    [
        ("x.relu().logcumsumexp(1).tanh()", "logcumsumexp"),
        ("values, places = x.tanh().max(1)\nreturn values + places", "max"),
        ("F.max_pool1d(x.exp(), 2, ceil_mode=True)", "max_pool1d"),
        ("y = x.tanh()\nx[0].zero_()\nreturn x + y", "the whole model, since it changes a tensor in place"),
        ("x.exp().view(-1) * torch.tensor([1.0, 2.0, 3.0]).repeat(5)", "repeat"),
    ],
)
def test_the_rest_is_left_to_torch(tmp_path, forward, left):
    assert f"Left to torch: {left}." in Case(tmp_path, forward, (3, 5)).check().left


def test_the_file_stands_alone_and_keeps_the_problems_own_functions(tmp_path):
    top = "def gelu(x):\n    return F.gelu(x) + 1\n"
    case = Case(
        tmp_path, "gelu(self.conv(x))", (2, 3, 5, 5), [CONV, "self.one = gelu(torch.zeros(1))"], top=top
    ).check()
    source = case.generated.source
    imports = [each for each in ast.walk(ast.parse(source)) if isinstance(each, ast.Import | ast.ImportFrom)]
    assert {ast.unparse(each).split()[1].split(".")[0] for each in imports} == {"torch", "triton"}
    assert max(map(len, source.splitlines())) <= 120
    assert case.module.get_inputs()[0].shape == case.shape


def test_nested_inputs_leave_the_model_as_it_is(tmp_path):
    text = problem_text("return x[0].tanh()", "", {"x": (4, 4)})
    (tmp_path / "p.py").write_text(text.replace("torch.randn(shape)", "[torch.randn(shape)]"))
    generated = generate(trace(load_problem(tmp_path / "p.py")), LAST)
    assert generated.notes == ["Left to torch: the whole model, since its inputs are nested."]
    assert "class ModelNew" in generated.source and "return x[0].tanh()" in generated.source


def test_a_model_from_elsewhere_is_refused(tmp_path):
    (tmp_path / "p.py").write_text("import torch\nModel = torch.nn.Tanh\nget_inputs = lambda: [torch.randn(4)]\n")
    with pytest.raises(InputError, match="must be written in this file"):
        generate(trace(load_problem(tmp_path / "p.py")), LAST)


def test_strategies_differ_in_their_code(tmp_path):
    found = strategies(Case(tmp_path, "self.conv(x).relu()", (64, 3, 128, 128), [CONV]).traced)
    assert found[:2] == [LAST, replace(LAST, channels_last=False)]
    assert len({each.description for each in found}) == len(found) > 2
    assert strategies(Case(tmp_path, "x.logcumsumexp(0)", (4, 4)).traced) == [Strategy()]


def test_huge_tensors_compile_for_hopper_with_wide_offsets_and_no_spills(tmp_path):
    layers = ["self.conv = nn.Conv2d(8, 64, 3)", "self.norm = nn.GroupNorm(8, 64)"]
    case = Case(tmp_path, "F.max_pool2d(F.gelu(self.norm(self.conv(x))), 2)", (160, 8, 512, 512), layers)
    with recording() as launches, pretend_gpu():
        case.module.ModelNew()(*case.module.get_inputs())
    assert [launch.arguments["INDEX"] for launch in launches] == [tl.int32, tl.int64, tl.int32, tl.int64]
    for launch in launches[1::2]:
        assert launch.grid[0] >= 1056
        assert compile_launch(launch).spill_bytes == 0


@pytest.mark.gpu
@pytest.mark.parametrize("name", EPILOGUES)
def test_epilogues_on_a_gpu(tmp_path, name):
    forward, layers, _ = EPILOGUES[name]
    with torch.backends.cudnn.flags(enabled=True, allow_tf32=False):
        Case(tmp_path, forward, (8, 3, 301, 23), [CONV, *layers]).check(tolerance=1e-4, device="cuda")


def test_two_gemms_that_meet(tmp_path):
    layers = ["self.gate, self.up = nn.Linear(16, 24), nn.Linear(16, 24)"]
    case = Case(tmp_path, "F.silu(self.gate(x)) * self.up(x)", (32, 16), layers, Strategy(fuse_gemm=True))
    assert (case.check(tolerance=2e-4).kernels, case.left) == (2, [])


WITH_SETTINGS = '''
from functools import partial

import torch
from torch import nn

class Model(nn.Module):
    def __init__(self, channels, stride, groups, scale, form="tanh", bias=False, tied=True):
        """Documented."""
        super().__init__()
        self.conv, self.norm = nn.Conv2d(3, channels, 3, stride, bias=bias), nn.GroupNorm(groups, channels)
        self.scale, self.act = scale, partial(nn.functional.gelu, approximate=form)
        self.gain = self.norm.weight if tied else nn.Parameter(torch.randn(channels))

    def forward(self, x, y, shift=0):
        return self.act(self.norm(self.conv(x - y / 2)) * self.scale) * self.gain[:, None, None] + shift

def get_inputs():
    return [torch.randn(2, 3, 9, 9)] * 2

def get_init_inputs():
    return [12, (2, 1), 4, 0.5]
'''


def test_other_widths_get_the_kernels_and_other_settings_the_models_own_code(tmp_path):
    (tmp_path / "problem.py").write_text(WITH_SETTINGS)
    problem = load_problem(tmp_path / "problem.py")
    (tmp_path / "new.py").write_text(generate(trace(problem), LAST).source)
    module, (x, y) = load_module(tmp_path / "new.py"), torch.randn(2, 2, 3, 9, 9)

    def is_fused(shift=0, **changes):
        given = {"channels": 20, "stride": (2, 1), "groups": 4, "scale": 0.5} | changes
        model, new = problem.model_class(**given), module.ModelNew(**given)
        new.load_state_dict(model.state_dict())
        torch.testing.assert_close(new(x, y=y, shift=shift), model(x, y, shift), atol=1e-4, rtol=1e-4)
        return ran_kernels(module)

    assert is_fused()
    others = {"stride": (1, 1), "groups": 2, "scale": 0.6, "form": "none", "bias": True, "tied": False, "shift": 1}
    assert not any(is_fused(**{name: value}) for name, value in others.items())


@pytest.mark.parametrize("layer", ["nn.GRU(4, 3)", "nn.LeakyReLU(torch.linspace(0, 1, 3)[1].item())"])
def test_a_recurrent_layer_and_a_constructor_that_reads_a_tensor(tmp_path, layer):
    assert Case(tmp_path, "self.layer(x)[0] * 2", (2, 2, 4), [f"self.layer = {layer}"]).check().kernels


def test_layers_learn_under_a_later_one(tmp_path):
    model, new = Case(tmp_path, "self.conv(x).tanh()", (2, 3, 5, 5), [CONV]).models()
    x, head = torch.randn(2, 3, 5, 5), torch.nn.Linear(3, 1)
    with torch.enable_grad():
        (head(model(x)) + head(new(x))).sum().backward()
    torch.testing.assert_close(new.conv.weight.grad, model.conv.weight.grad)
