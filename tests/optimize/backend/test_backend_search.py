"""What the backend keeps, what it refuses, and that the user's program cannot tell that it searched."""

import copy
from dataclasses import replace

import pytest
import torch
from torch import nn

from kernelsight.optimize.backend import decisions, search, timing
from kernelsight.optimize.backend.building import Builder
from kernelsight.optimize.backend.captured import Captured
from kernelsight.optimize.backend.changes import CHANGES, Change
from kernelsight.optimize.backend.editing import calls, substitute
from kernelsight.optimize.graph.tracing import aten
from kernelsight.optimize.rewrites.building import call
from kernelsight.problem.device import Device


class Block(nn.Module):
    def __init__(self, dropout=0.0):
        super().__init__()
        self.norm, self.drop = nn.BatchNorm1d(6), nn.Dropout(dropout)
        self.q, self.k, self.head = nn.Linear(8, 8), nn.Linear(8, 8), nn.Linear(8, 257)

    def forward(self, x):
        x = self.norm(x)
        return self.head(self.drop((self.q(x) @ self.k(x).mT).softmax(-1)) @ x)


def compiled(model, **options):
    return torch.compile(model, backend="kernelsight", options={"budget": 1000} | options)


def outcomes():
    return [(*trial.changes, trial.outcome) for trial in decisions()[-1].trials]


def trained(model, runner, x):
    """All that a step leaves behind."""
    hooked = []
    model.q.weight.register_hook(hooked.append)
    torch.manual_seed(1)
    result = runner(x)
    result.square().mean().backward()
    return [result, hooked, model.state_dict(), [one.grad for one in model.parameters()], torch.rand(3)]


def test_a_training_step_is_as_it_would_have_been_and_the_next_process_does_not_search(
    compiles, all_gain, capsys, monkeypatch
):
    monkeypatch.setitem(CHANGES, "padding", replace(CHANGES["padding"], is_likely=True))
    model, x = Block(), torch.randn(4, 6, 8)
    twin, third = copy.deepcopy(model), copy.deepcopy(model)
    expected = trained(twin, twin, x)
    torch.testing.assert_close(trained(model, compiled(model, explain=True), x), expected)
    assert outcomes() == [("fused-attention", "padding", "kept"), ("merged-projections", "kept")]
    said = capsys.readouterr().err
    assert "4.00x Inductor" in said and "A layer of 8 to 257 is padded to 8 to 320." in said and "search.py:" in said

    torch._dynamo.reset()
    compiles.clear()
    torch.testing.assert_close(trained(third, compiled(third), x), expected)
    assert (len(compiles), decisions()[-1].is_cached, len(decisions()[-1].plan)) == (1, True, 3)
    with torch.no_grad():
        compiled(third)(x)
    assert not decisions()[-1].is_cached


def test_dropout_is_off_for_the_comparison_and_on_in_use(compiles, all_gain):
    run, x = compiled(Block(0.5)), torch.randn(4, 6, 8)
    assert not torch.allclose(run(x), run(x))
    assert "fused-attention" in decisions()[-1].plan


def only(monkeypatch, apply):
    monkeypatch.setattr(search, "CHANGES", {"mine": Change(apply)})
    monkeypatch.setitem(CHANGES, "mine", Change(apply))


@pytest.mark.parametrize("dropout", [0, 0.5])
@pytest.mark.parametrize("wrong", ["Output", "The gradient"])
def test_a_change_that_is_wrong_is_refused(compiles, all_gain, monkeypatch, dropout, wrong):
    def apply(module, _):
        [node] = calls(module, "softmax")
        with module.graph.inserting_before(node):
            result = call(node.target, *node.args)
            # The same value, and half its gradient.
            other = call(aten.detach.default, result) if wrong == "The gradient" else 0.1
            substitute(node, call(aten.mul.Tensor, call(aten.add.Tensor, result, other), 0.5))
        return ["Spoilt"]

    only(monkeypatch, apply)
    compiled(Block(dropout))(torch.randn(4, 6, 8))
    [trial] = decisions()[-1].trials
    assert (trial.outcome, decisions()[-1].plan) == ("wrong", {}) and trial.notes[-1].startswith(wrong)


def test_a_difference_within_the_models_own_rounding_is_no_fault(compiles, all_gain):
    def model(q, k):
        # In bf16, scores of hundreds are off by whole units, and the fused operator does not round them.
        return (q @ k.mT).softmax(-1) @ k

    compiled(model)(*(8 * torch.randn(2, 32, 64, dtype=torch.bfloat16) for _ in range(2)))
    assert outcomes() == [("fused-attention", "kept")]


def test_a_change_that_is_no_faster_or_comes_too_late_is_left_out(compiles, monkeypatch):
    monkeypatch.setattr(timing.Stopwatch, "race", lambda *_: timing.Race(1.005, False))
    compiled(nn.Linear(8, 257))(torch.randn(4, 8))
    assert (outcomes(), decisions()[-1].plan) == ([("padding", "no faster"), ("uncompiled", "no faster")], {})
    compiled(nn.Linear(8, 257), budget=0)(torch.randn(4, 8))
    assert outcomes() == [("padding", "out of time"), ("uncompiled", "out of time")]


def test_a_graph_that_is_faster_uncompiled_is_left_so(compiles, monkeypatch):
    monkeypatch.setattr(timing.Stopwatch, "race", lambda *_: timing.Race(1.5, True))
    model, x = nn.Linear(8, 8), torch.randn(4, 8)
    result = compiled(model)(x)
    assert decisions()[-1].plan.keys() == {"uncompiled"} and "Addmm" in result.grad_fn.name()
    assert result.equal(model(x))


@pytest.mark.parametrize(("after", "is_faster"), [([50], True), ([100], False), ([60, 140], False)])
def test_only_a_clear_gain_wins_a_race(monkeypatch, after, is_faster):
    times = {"before": iter([100] * 99), "after": iter(after * 99)}
    monkeypatch.setattr(timing.Stopwatch, "_repeats", lambda *_: 1)
    monkeypatch.setattr(timing.Stopwatch, "_sample", lambda _, work, repeats: next(times[work]))
    assert timing.Stopwatch(Device("cpu"), False).race("before", "after").is_faster == is_faster


@pytest.mark.parametrize("rewrites", [True, False])
def test_rewrites_can_be_barred(compiles, all_gain, rewrites):
    layer = nn.Linear(16, 32)
    compiled(lambda x: layer(x).sum(1), rewrites=rewrites)(torch.randn(64, 16))
    assert ("exact-rewrites" in decisions()[-1].plan) == rewrites


def test_a_change_that_raises_is_named_and_the_others_go_on(compiles, all_gain, monkeypatch):
    monkeypatch.setitem(CHANGES, "merged-projections", Change(lambda *_: 1 / 0))
    model, x = Block(), torch.randn(4, 6, 8)
    with pytest.warns(UserWarning, match="without merged-projections.*ZeroDivisionError"):
        torch.testing.assert_close(compiled(model)(x), model(x))
    assert decisions()[-1].plan.keys() == {"fused-attention", "padding"}


def test_a_search_that_raises_leaves_the_graph_to_inductor(compiles, monkeypatch):
    monkeypatch.setattr(search, "Workload", lambda _: 1 / 0)
    model, x = Block(), torch.randn(4, 6, 8)
    with pytest.warns(UserWarning, match="to Inductor: ZeroDivisionError"):
        torch.testing.assert_close(compiled(model)(x), model(x))


LOG = []


@torch.library.custom_op("backend_test::noted", mutates_args=())
def noted(x: torch.Tensor) -> torch.Tensor:
    LOG.append(x)
    return x.clone()


noted.register_fake(torch.empty_like)


@pytest.mark.parametrize("why", ["dynamic", "noted", "shares memory"])
def test_a_graph_that_must_not_be_run_again_is_left_to_inductor(compiles, why):
    def model(x, y, weight):
        x.add_(1)
        return nn.functional.linear(noted(y) if why == "noted" else y, weight)

    LOG.clear()
    x, weight = torch.zeros(4, 8), torch.ones(257, 8)
    y = x[:] if why == "shares memory" else x + 1
    result = torch.compile(model, backend="kernelsight", dynamic=why == "dynamic")(x, y, weight)
    assert why in decisions()[-1].untuned and len(LOG) == (why == "noted")
    assert (result == 8).all() and (x == 1).all()


def test_a_last_batch_does_not_put_the_tuned_graph_out_of_use(compiles, all_gain, monkeypatch):
    ran, for_use = [], Builder.for_use

    def noted_use(builder, plan):
        function = for_use(builder, plan)
        return lambda *inputs: ran.append(bool(plan)) or function(*inputs)

    monkeypatch.setattr(Builder, "for_use", noted_use)
    run, before = compiled(nn.Linear(8, 257)), len(decisions())
    for shape in (4, 6), (3, 6), (4, 6), (5, 6), (4, 7), (4, 6), (3, 6):
        run(torch.randn(*shape, 8))
    assert ran == [True, False, True, False, False, True, False] and len(decisions()) == before + 3


@pytest.mark.parametrize(("speedup", "outcome"), [(1.05, "more memory"), (1.2, "kept")])
def test_a_cuda_graph_that_adds_much_memory_to_training_must_gain_much(compiles, monkeypatch, speedup, outcome):
    monkeypatch.setattr(search.Search, "_proposals", lambda _: [("cuda-graph",)])
    monkeypatch.setattr(Builder, "_replayed", lambda _, function, *rest, **named: function)
    monkeypatch.setattr(timing.Stopwatch, "race", lambda *_: timing.Race(speedup, True))
    compiled(nn.Linear(8, 8))(torch.randn(4, 8))
    assert outcomes() == [("cuda-graph", outcome)]


def test_a_graph_that_switches_gradients_off_for_good_keeps_its_own(compiles):
    def model(x):
        y = x.exp()
        torch.set_grad_enabled(False)
        return y

    with torch.enable_grad():
        assert compiled(model)(torch.ones(2, requires_grad=True)).requires_grad and not torch.is_grad_enabled()
    assert "switched" in decisions()[-1].untuned


def test_in_inference_mode(compiles, all_gain):
    model, x = Block().eval(), torch.randn(4, 6, 8)
    with torch.inference_mode():
        torch.testing.assert_close(compiled(model)(x * 1), model(x))
    assert "fused-attention" in decisions()[-1].plan


def test_an_input_that_the_graph_writes_is_written_once(compiles, all_gain):
    def model(x, cache, weight):
        cache[1:].add_(x.detach())
        return nn.functional.linear(x.mul_(2), weight)

    source, cache = torch.ones(8, requires_grad=True), torch.zeros(2, 8)
    compiled(model)(x := source * 1, cache, torch.ones(257, 8)).sum().backward()
    assert outcomes() == [("padding", "kept")]
    assert (x.tolist(), cache.sum(1).tolist(), source.grad.tolist()) == ([2] * 8, [0, 8], [514] * 8)


def test_a_cached_decision_knows_what_is_written_without_tracing(compiles, all_gain, monkeypatch):
    def model(x, cache, weight):
        return nn.functional.linear(x + cache.add_(1), weight)

    compiled(model)(torch.ones(8), torch.zeros(8), torch.ones(257, 8))
    torch._dynamo.reset()
    monkeypatch.setattr(Captured, "lowered", property(lambda _: 1 / 0))
    monkeypatch.setattr(
        Builder, "for_use", lambda self, plan: found.extend(self.captured.written) or self.captured.module
    )
    found = []
    compiled(model)(torch.ones(8), torch.zeros(8), torch.ones(257, 8))
    assert decisions()[-1].is_cached and sorted(found) == [False, False, True]


def test_inductors_options_reach_it_and_its_graphs_stay_out_of_the_search(compiles, all_gain):
    torch.compile(nn.Linear(8, 257), backend="kernelsight", mode="reduce-overhead")(torch.randn(4, 8))
    assert [each["triton.cudagraphs"] for each in compiles] == [False, False, True]


@pytest.mark.parametrize(("options", "word"), [({"buget": 3}, "buget is no option"), ({"budget": "3"}, "seconds")])
def test_a_bad_option_is_named(options, word):
    with pytest.raises(Exception, match=word):
        compiled(nn.Linear(2, 2), **options)(torch.randn(2))


@pytest.mark.filterwarnings("error:KernelSight")
@pytest.mark.parametrize("device", ["cpu", pytest.param("cuda", marks=pytest.mark.gpu)])
def test_with_inductor_itself(all_gain, device, monkeypatch, tmp_path):
    monkeypatch.setattr("kernelsight.optimize.backend.decision.cache_dir", lambda: tmp_path)
    model, x = nn.Sequential(nn.Linear(8, 257), nn.GELU()).to(device), torch.randn(4, 8, device=device)
    run, weight = compiled(model), model[0].weight
    for _ in range(4):
        loss = run(x).square().sum()
        found = [torch.autograd.grad(loss, weight, retain_graph=is_first) for is_first in (True, False)]
        torch.testing.assert_close(found, [torch.autograd.grad(model(x).square().sum(), weight)] * 2)
    assert "padding" in decisions()[-1].plan and ("cuda-graph" in decisions()[-1].plan) == (device == "cuda")
