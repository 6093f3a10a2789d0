"""A replayed function gives what the function gives, however it is called. On a CPU, a stand-in does the replaying."""

import copy
import gc

import pytest
import torch
from torch import nn
from torch.multiprocessing.reductions import StorageWeakRef
from torch.nn import functional
from torch.utils.checkpoint import checkpoint

from kernelsight.optimize.backend import cuda_graph
from kernelsight.optimize.backend.cuda_graph import Replayed


class StandIn:
    """As a graph does, it reads the tensors that it was recorded with, and overwrites its first results."""

    @staticmethod
    def stream(_):
        return 0

    @staticmethod
    def is_roomy(_):
        return True

    def warm_up(self, work):
        work()

    def record(self, work):
        with torch.random.fork_rng([]):
            first, trains = work(), torch.is_grad_enabled()

        def replay():
            with torch.set_grad_enabled(trains):
                latest = work()
            for old, new in zip(first, latest, strict=True):
                old.data.copy_(new)

        return replay, first


def layer(x, weight, mean, variance):
    normed = functional.batch_norm(x @ weight, mean, variance, training=True)
    return (functional.dropout(normed, 0.3) * mean.clone()).tanh(), normed.argmax(1), normed.cos()


@pytest.fixture
def replays_on(monkeypatch):
    def counted(device):
        if device == "cpu":
            monkeypatch.setattr(cuda_graph, "Recorder", StandIn)
        replays, forward = [], cuda_graph._Graphs.forward
        monkeypatch.setattr(cuda_graph._Graphs, "forward", lambda graphs: replays.append(1) or forward(graphs))
        return replays

    return counted


@pytest.fixture(params=["cpu", pytest.param("cuda", marks=pytest.mark.gpu)])
def same(request, replays_on):
    """Runs a program on the function and on its replay, and gives the number of replays."""
    replays = replays_on(request.param)

    def check(program):
        batches = list(torch.randn(3, 5, 4, device=request.param))
        state = [
            nn.Parameter(torch.randn(4, 4, device=request.param)),
            *torch.rand(2, 4, device=request.param).unbind(),
        ]
        answers = []
        for function in (layer, Replayed(layer, [False, True, True, True], [False, False, True, True])):
            torch.manual_seed(0)
            own = [copy.deepcopy(state[0]), *(one.clone() for one in state[1:])]
            result = program(lambda x, at=0, function=function, own=own: function(x, *own)[at], batches, own)
            answers.append([result, own, own[0].grad])
        torch.testing.assert_close(*answers)
        return len(replays)

    return check


def test_results_outlive_later_calls(same):
    assert same(torch.no_grad()(lambda call, batches, _: [call(x) for x in batches])) == 3


def test_gradients_accumulate_while_the_last_loss_is_held(same):
    def program(call, batches, own):
        losses = []
        for x in batches:
            losses.append(call(x)[0].sum())
            losses[-1].backward()
            own[0].data -= 0.1 * own[0].grad
        return losses

    assert same(program) == 3


def test_an_output_with_no_gradient_forgets_its_last_one(same):
    def program(call, batches, _):
        for x, at in zip(batches, (0, 2, 0), strict=True):
            call(x, at)[0].sum().backward()

    assert same(program) == 3


def test_a_second_call_before_the_backward_pass_is_not_replayed(same):
    def program(call, batches, _):
        call(batches[2])
        (call(batches[0]) * call(batches[1])).sum().backward()

    assert same(program) == 2


def test_a_graph_that_is_retained_goes_backward_twice(same):
    def program(call, batches, _):
        result = call(batches[0])
        result[0].sum().backward(retain_graph=True)
        call(batches[1])
        result[1].sum().backward()

    assert same(program) == 1


def test_a_parameter_that_moves_is_read_where_it_is(same):
    def program(call, batches, own):
        first = call(batches[0]).detach()
        own[0].data = own[0].data * torch.arange(4, device=first.device)[:, None]
        return first, *(call(x).detach() for x in batches)

    assert same(program) == 3


@pytest.mark.parametrize("device", ["cpu", pytest.param("cuda", marks=pytest.mark.gpu)])
@torch.no_grad()
def test_each_model_of_a_class_has_a_recording_that_goes_with_it(replays_on, device):
    replayed, replays = Replayed(lambda x, weight: [x @ weight], [False, True], [False, False]), replays_on(device)
    x, weights = torch.randn(4, 4, device=device), [nn.Parameter(torch.randn(4, 4, device=device)) for _ in range(2)]
    for at in (0, 1) * 3:
        torch.testing.assert_close(replayed(x, weights[at])[0], x @ weights[at])
    assert len(replays) == 5
    storage = StorageWeakRef(weights.pop().untyped_storage())
    gc.collect()
    assert storage.expired()


def test_under_checkpointing_nothing_is_replayed(same):
    def program(call, batches, _):
        checkpoint(lambda x: call(call(x)), batches[0], use_reentrant=False)[0].sum().backward()

    assert same(program) == 0


@pytest.mark.gpu
@torch.no_grad()
def test_a_graph_does_not_use_a_workspace_that_others_may_free():
    a, b = torch.randn(2, 64, 65536, device="cuda", dtype=torch.bfloat16)
    replayed = Replayed(lambda a, b: [a @ b.T], [False, False], [False, False])
    [expected] = replayed(a, b)
    torch._C._cuda_clearCublasWorkspaces()
    torch.cuda.empty_cache()
    others = [torch.zeros(1 << 20, device="cuda") for _ in range(64)]
    assert replayed(a, b)[0].equal(expected) and not replayed.failure and not any(one.any() for one in others)


def test_a_function_that_cannot_be_captured_runs_as_it_is(same, monkeypatch):
    monkeypatch.setattr(cuda_graph.Recorder, "record", lambda *_: 1 / 0)
    with pytest.warns(UserWarning, match="without replaying it: ZeroDivisionError"):
        assert same(lambda call, batches, _: [call(x) for x in batches]) == 0
