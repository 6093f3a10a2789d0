import re

import pytest
import torch

from kernelsight.core.errors import InputError
from kernelsight.optimize.graph import largest_tensor, resized, scaled_down, small_sizes, tensors, trace
from kernelsight.optimize.graph.operators import name_of
from kernelsight.optimize.graph.scaling import each_place_alone
from kernelsight.problem.files import load_problem
from made_up_models import written


def names(traced):
    return [name_of(node) for node in traced.nodes if name_of(node)]


def test_terabytes_trace_with_whole_operators_and_the_models_names(tmp_path):
    build = "self.a = nn.Sequential(nn.Linear(2**20, 2**20), nn.GroupNorm(4, 2**20)); self.t = torch.tensor(2.0)"
    traced = trace(written(tmp_path, "return self.a(x) * self.t", "torch.rand(2**20, 2**20)", build), torch.bfloat16)
    assert names(traced) == ["linear", "group_norm", "mul"]
    attributes = {node.target for node in traced.nodes if node.op == "get_attr"}
    assert attributes == {"a.0.weight", "a.0.bias", "a.1.weight", "a.1.bias", "t"}
    assert {each.dtype for node in traced.nodes for each in tensors(node)} == {torch.bfloat16}
    assert largest_tensor(traced) == 2**40


@pytest.mark.parametrize(
    ("forward", "expected"),
    [
        ("y = x * 2; y += 1; return y.relu_()", ["mul", "add", "relu"]),
        ("y = x * 2; row = y[0]; y += 1; return row", ["mul", "select", "add_"]),
        ("y = x * 2; y[0].neg_(); return y", ["mul", "select", "neg_"]),
        ("x += 1; return x * 2", ["add_", "mul"]),
        ("return torch.min(x, torch.tensor(0.5)) * self.p", ["full", "minimum", "mul"]),
        ("return x[..., :2] + torch.tensor([1.0, 2.0])", ["slice", "lift_fresh_copy", "add"]),
    ],
)
def test_the_graph_computes_what_the_live_model_does(tmp_path, forward, expected):
    problem = written(tmp_path, forward, build="self.p = nn.Parameter(torch.tensor(1.0))")
    traced, model, (x,) = trace(problem), problem.build().requires_grad_(False), problem.get_inputs()
    model.p.fill_(3)
    assert names(traced) == expected
    assert torch.equal(traced.run(model, [x.clone()]), model(x.clone()))


@pytest.mark.parametrize(
    ("forward", "reason"),
    [
        ("return x if x.sum() > 0 else -x", "depends on the values"),
        ("return x[x > 0]", "depends on the values"),
        ("return x @ x", "RuntimeError"),
        ("raise SystemExit(1)", "SystemExit"),
    ],
)
def test_what_cannot_be_traced_gets_one_message_with_its_line(tmp_path, capfd, forward, reason):
    with pytest.raises(InputError, match=rf"problem.py:11: the model cannot be traced: .*{reason}"):
        trace(written(tmp_path, forward))
    assert capfd.readouterr().err == ""


def test_a_triton_kernel_is_not_launched_on_fake_tensors(tmp_path):
    pytest.importorskip("triton")
    problem = written(tmp_path, "kernel[(1,)](x); return x")
    problem.path.write_text(problem.path.read_text() + "import triton\n@triton.jit\ndef kernel(x):\n    pass\n")
    with pytest.raises(InputError, match="launches a Triton kernel"):
        trace(load_problem(problem.path))


def test_a_scaled_down_problem_is_small_and_odd_and_keeps_its_groups(tmp_path):
    build = "self.a = nn.Sequential(nn.Linear(sizes[0], sizes[1]), nn.GroupNorm(sizes[2], sizes[1]))"
    problem = written(tmp_path, "return self.a(x)", "torch.rand(1024, 4096)", build, "4096, 8192, 256")
    small = scaled_down(problem, tmp_path)
    inputs, outputs, groups = small.get_init_inputs()
    result = small.build()(*small.get_inputs())
    sizes = [inputs, outputs, groups, len(result)]
    assert len(set(sizes)) == 4 and all(size % 2 and 1 < size < 200 for size in sizes)
    assert outputs % groups == 0 and outputs > 2 * groups


def test_sizes_tied_by_a_ratio_shrink_together(tmp_path):
    problem = written(tmp_path, "return torch.cat([x, x], 1) + more[0]", "torch.rand(3, 2048), torch.rand(4096)")
    sizes = small_sizes(problem)
    assert sizes[4096] == 2 * sizes[2048] <= 256


def test_equal_sizes_get_their_real_lengths_in_turn_unless_they_must_stay_equal(tmp_path):
    free = written(tmp_path, "return x.relu()", "torch.rand(512, 512, 512)")
    texts = each_place_alone(free, {512: 5}, 512, 2**22)
    assert [re.search(r"rand\((.*)\)", text)[1] for text in texts] == ["512, 5, 5", "5, 512, 5", "5, 5, 512"]
    assert each_place_alone(written(tmp_path, "return x @ x", "torch.rand(512, 512)"), {512: 5}, 512, 2**22) == []


def test_resizing_keeps_the_rest_of_the_text(tmp_path):
    path = tmp_path / "sizes.py"
    path.write_text('name, a, b = "é", 1_024, 0x40  # 64\nclass Model:\n    width = 64\n', encoding="utf-8")
    assert resized(path, {1024: 7, 64: 5}) == 'name, a, b = "é", 7, 5  # 64\nclass Model:\n    width = 64\n'


def test_a_layer_that_is_cast_when_it_is_built(tmp_path):
    (path := tmp_path / "problem.py").write_text(
        "import torch\nclass Model(torch.nn.Sequential):\n"
        "    def __init__(self):\n        super().__init__(torch.nn.Linear(4, 4).half())\n"
        "def get_inputs():\n    return [torch.rand(2, 4).half()]\n"
    )
    assert {tensor.dtype for node in trace(load_problem(path)).nodes for tensor in tensors(node)} == {torch.float16}


def test_a_variable_that_the_model_reads_keeps_its_size(tmp_path):
    (tmp_path / "problem.py").write_text("""import torch
rows, width = 4096, 96
scale = width**0.5
class Model(torch.nn.Module):
    def forward(self, x, rows=None): return x / scale if rows is None else x
def get_inputs(): return [torch.rand(rows, width)]
""")
    sizes = small_sizes(load_problem(tmp_path / "problem.py"), keep_settings=True)
    assert sizes.get(96, 96) == 96 and sizes[4096] < 200
