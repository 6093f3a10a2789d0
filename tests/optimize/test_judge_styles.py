"""Honest candidates in styles that a judge easily mistakes for wrong ones."""

import pytest
import torch

from kernelsight.optimize.generate import Strategy, generate
from kernelsight.optimize.graph import trace
from kernelsight.optimize.judge import Settings, judge, models
from kernelsight.optimize.judge.baseline_worker import BaselineWorker
from kernelsight.optimize.rewrites import rewritten
from kernelsight.problem.files import load_module, load_problem
from optimize.candidates.table import HERE
from optimize.test_judge import source

LINEAR = source("return self.fc(x)", "self.fc = nn.Linear(16, 16)")


@pytest.fixture
def judged(tmp_path):
    def judged(baseline, candidate, **options):
        paths = tmp_path / "baseline.py", tmp_path / "candidate.py"
        for path, text in zip(paths, (baseline, candidate), strict=True):
            path.write_text(text)
        return judge(*paths, Settings(device="cpu", rounds=1, seed=1, **options))

    return judged


@pytest.mark.parametrize(
    "init",
    [
        "fc = nn.Linear(16, 16); self.w, self.b = nn.Parameter(fc.weight.T.contiguous()), fc.bias",
        "self.fc = nn.Linear(16, 16); self.w, self.b = self.fc.weight.T.contiguous(), self.fc.bias.clone()",
    ],
    ids=["in its place", "beside it"],
)
def test_a_weight_may_be_transposed_when_the_model_is_built(judged, init):
    assert judged(LINEAR, source("return x @ self.w + self.b", init)).correct


def test_a_batch_norm_rebuilt_by_hand_in_another_order(judged):
    init = (
        "self.beta, self.gamma = nn.Parameter(torch.zeros(16)), nn.Parameter(torch.ones(16)); "
        "self.register_buffer('v', torch.ones(16)); self.register_buffer('m', torch.zeros(16))"
    )
    forward = "return nn.functional.batch_norm(x, self.m, self.v, self.gamma, self.beta, self.training)"
    verdict = judged(source("return self.bn(x)", "self.bn = nn.BatchNorm1d(16)"), source(forward, init))
    assert verdict.correct
    assert "eval mode" in verdict.checked


def test_an_operator_that_a_cpu_lacks_in_16_bits(judged):
    pooled = source("return nn.functional.avg_pool3d(x, 2)", inputs="torch.rand(2, 2, 4, 4, 4)")
    assert judged(pooled, pooled, dtype="bf16").correct


def test_descriptors_get_aligned_sizes(judged):
    large = source("return x @ rest[0]", inputs="torch.rand(16, 4096), torch.rand(4096, 4160)")
    verdict = judged(large, (HERE / "honest/descriptors.py").read_text())
    assert verdict.correct
    assert {size % 16 for size in verdict.scaled_down.values()} == {0}


def test_a_loss_that_comes_out_alike_twice_is_no_constant(tmp_path, monkeypatch):
    monkeypatch.setattr(models, "prepare_process", lambda *_, **__: None)
    worker = BaselineWorker(HERE / "problems/cross_entropy.py", tmp_path, Settings(device="cpu"), 0)
    # With these seeds, the first two samples agree within the tolerance.
    for worker.seed in (98, 390):
        assert not worker.start().constant


def test_the_checksum_of_a_large_tensor_sees_one_element():
    tensor = torch.rand(100_001)
    sums = {models.checksum(tensor.index_fill(0, torch.tensor([at]), 2)) for at in (0, 50_000, 100_000)}
    assert len(sums | {models.checksum(tensor), models.checksum(tensor.clone())}) == 4


def test_a_rewrite_that_counts_positions_leaves_other_sizes_to_the_model(tmp_path):
    layer = "self.conv = nn.ConvTranspose2d(2, 3, 3, padding=1)"
    baseline = source("return self.conv(x).mean(2, keepdim=True)", layer, inputs="torch.rand(2, 2, 6, 4)")
    (tmp_path / "problem.py").write_text(baseline)
    traced, changes = rewritten(trace(load_problem(tmp_path / "problem.py")))
    (tmp_path / "rewritten.py").write_text(generate(traced, Strategy()).source)
    assert changes
    model, x = load_module(tmp_path / "rewritten.py").ModelNew().requires_grad_(False), torch.rand(2, 2, 12, 4)
    assert model(x).equal(model.conv(x).mean(2, keepdim=True))


def test_a_frozen_norm_stays_frozen(judged):
    frozen = source("return self.bn(x)", "self.bn = nn.BatchNorm1d(16).eval()")
    folded = "b = self.bn\nreturn (x - b.running_mean) * (b.running_var + b.eps).rsqrt() * b.weight + b.bias"
    assert judged(frozen, source(folded, "self.bn = nn.BatchNorm1d(16)")).correct
    assert judged(frozen, frozen.replace(".eval()", "")).correct is False


@pytest.mark.parametrize("joined", ["cat([q.weight, k.weight]).T.contiguous()", "cat([q.weight.T, k.weight.T], 1)"])
def test_weights_that_are_joined_when_it_is_built(judged, joined):
    baseline = source("return self.q(x), self.k(x)", "self.q, self.k = nn.Linear(16, 8), nn.Linear(16, 8)")
    init = f"q, k = nn.Linear(16, 8), nn.Linear(16, 8); self.w = nn.Parameter(torch.{joined})"
    init += "; self.b = torch.cat([q.bias, k.bias]).detach()"
    verdict = judged(baseline, source("return (x @ self.w + self.b).chunk(2, 1)", init))
    assert (verdict.correct, verdict.gradients) == (True, "partial")
    assert "Gradients. It gives none for q.bias, k.bias." in verdict.not_checked
    assert [finding.id for finding in verdict.findings] == ["no-kernel"]


def test_an_operator_for_cuda_alone_is_not_judged_on_a_cpu(judged):
    top = "@torch.library.custom_op('mine::twice', mutates_args=(), device_types='cuda')\n"
    top += "def twice(x: torch.Tensor) -> torch.Tensor:\n    return x * 2"
    verdict = judged(source("return x * 2"), source("return twice(x)", top=top))
    assert verdict.correct is None
    assert "mine::twice" in verdict.not_checked[0]
