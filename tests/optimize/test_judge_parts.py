"""The judge's arithmetic, and the parts that only a GPU would otherwise reach."""

import ctypes
import random
from dataclasses import asdict, replace
from functools import partial
from io import StringIO
from itertools import count
from pathlib import Path
from types import SimpleNamespace

import pytest
import torch
from rich.console import Console

from kernelsight.core.findings import Finding, Place
from kernelsight.optimize.judge import Settings, Verdict, inputs, timing
from kernelsight.optimize.judge.candidate_worker import CandidateWorker
from kernelsight.optimize.judge.matching import matched
from kernelsight.optimize.judge.messages import CallReport, CheckOutcome, ParameterInfo
from kernelsight.optimize.judge.monitor import CallMonitor
from kernelsight.optimize.judge.profile import kernel_findings
from kernelsight.optimize.judge.source_hints import unjoined_stream
from kernelsight.optimize.judge.stock import Stock, lowest_precision, stock_variants
from kernelsight.optimize.judge.stock_models import roofline_us
from kernelsight.optimize.judge.terminal import print_verdict
from kernelsight.problem.device import Device
from kernelsight.problem.guard_bands import POISON, Guards


def test_the_interval_holds_the_true_ratio_about_95_times_in_100(monkeypatch):
    monkeypatch.setattr(timing, "RESAMPLES", 200)
    chooser, held, widths = random.Random(0), 0, []
    for _ in range(100):
        slow, fast = ([time * chooser.lognormvariate(0, 0.1) for _ in range(30)] for time in (2000, 1000))
        low, high = timing.interval(slow, fast)
        held += low <= 2 <= high
        widths.append(high - low)
    assert held >= 88
    assert max(widths) < 0.6


def test_each_timed_call_follows_an_untimed_one_on_other_values():
    calls, checked = [], []

    def ask(worker, method, seed, sample=None, *, cold=None, backward=(), stock=None):
        if method == "check_timed":
            checked.append(seed)
            return CheckOutcome(True)
        woken = not calls or calls[-1][0] != (worker, stock)
        calls.append(((worker, stock), seed, cold))
        return CallReport(elapsed_ns=900 if woken else 100)

    session = SimpleNamespace(
        settings=Settings(device="cuda", rounds=5),
        random=random.Random(0),
        new_seed=count().__next__,
        ask_baseline=partial(ask, "baseline"),
        ask_candidate=partial(ask, "candidate"),
    )
    times = timing.Timer(session, [Stock("default")]).rounds(whole=False, budget_s=1000)
    assert times == {runner: [100] * 5 for runner in ("baseline", "candidate", "torch.compile")}
    assert [cold for *_, cold in calls] == [False, True] * (len(calls) // 2)
    assert {seed for _, seed, cold in calls if cold} == {*checked}
    assert {seed for _, seed, cold in calls if not cold}.isdisjoint(checked)


def test_times_are_shown_with_their_intervals():
    times = {"baseline": [4000, 4000, 90000], "candidate": [2000] * 3, "torch.compile": [1900, 2000, 2100]}
    times |= {"torch.compile, reduce-overhead": [1500] * 3, "eager, TF32": [1000] * 3}
    figures = timing.timing_of(times, None, ["torch.compile", "torch.compile, reduce-overhead"])
    figures = replace(figures, stock_less_precise=("eager, TF32",))
    console = Console(file=StringIO(), width=120)
    print_verdict(console, Verdict("cuda", 1, True, figures, max_error=0), Path("a"), Path("b"))
    text = " ".join(console.file.getvalue().split())
    assert "baseline 4.00 us 2.00x" in text
    assert "torch.compile 2.00 us 1.00x 0.95 to 1.05, no clear difference" in text
    assert "best stock: torch.compile, reduce-overhead 1.50 us 0.75x" in text
    assert "eager, TF32 (less precise) 1.00 us 0.50x" in text


@pytest.mark.parametrize(
    ("changes", "lower"),
    [
        (["gemm multiplies in tf32x3"], []),
        (["gemm multiplies in tf32"], ["torch.compile, TF32", "torch.compile, reduce-overhead, TF32"]),
        (["it makes bfloat16 tensors"], ["eager, autocast to bfloat16", "torch.compile, autocast to bfloat16"]),
    ],
)
def test_stock_pytorch_gets_the_candidates_precision(changes, lower):
    names = [one.name for one in stock_variants(Settings("cuda"), 32, 2**20, lowest_precision(changes))]
    assert names[:3] == ["torch.compile", "eager, TF32", "torch.compile, reduce-overhead"]
    assert names[3:5] == lower


@pytest.mark.parametrize(
    ("dtype", "split", "peak"), [("float32", False, 67), ("float32", True, 495), ("float16", False, 989)]
)
def test_the_roofline_is_the_longer_of_the_products_and_the_traffic(dtype, split, peak):
    def product(size):
        matrix = torch.empty(4096, 4096, device="meta")
        matrix @ matrix
        return size

    h100 = "NVIDIA H100 80GB HBM3"
    assert roofline_us(h100, partial(product, 0), dtype, split) == pytest.approx(2 * 4096**3 / peak / 1e6)
    assert roofline_us(h100, partial(product, 3.35e12), dtype, split) == pytest.approx(1e6)
    assert roofline_us("An unknown card", partial(product, 0), dtype, split) is None


def test_parameters_match_by_name_then_values_then_order():
    baseline = [
        ParameterInfo("a", (4,), 1),
        ParameterInfo("b", (4,), 2),
        ParameterInfo("c", (4,), None),
        ParameterInfo("d", (4, 1), None),
        ParameterInfo("e", (9,), 3),
    ]
    candidate = [
        ParameterInfo("x", (4,), None),
        ParameterInfo("y", (4,), 2),
        ParameterInfo("z", (4,), None),
        ParameterInfo("a", (4,), 7),
    ]
    assert matched(baseline, candidate) == {"a": "a", "b": "y", "c": "x", "d": "z"}


@pytest.mark.parametrize("variant", ["signed", "negative", "larger", "nudged", "spliced", "timed"])
def test_varied_inputs_keep_their_structure(variant):
    square = torch.rand(12, 12, generator=torch.Generator().manual_seed(0))

    def changed(tensor):
        if variant == "timed":
            return inputs.perturbed([tensor], [0], 1)[0]
        return (
            inputs.altered(tensor, variant, 1) if variant in ("nudged", "spliced") else inputs.varied(tensor, variant)
        )

    symmetric, triangular = changed(square + square.T), changed(square.triu())
    assert torch.equal(symmetric, symmetric.T)
    assert torch.equal(triangular, triangular.triu())
    assert not torch.equal(symmetric, square + square.T)


def test_infinities_and_a_masks_fill_stay_as_they_are():
    tensor = torch.tensor([-torch.inf, -1e30, 0, 0.5, -0.25])
    for changed in (inputs.varied(tensor, "huge"), inputs.perturbed([tensor], [0], 1)[0]):
        assert torch.equal(changed[:3], tensor[:3]) and not torch.equal(changed, tensor)


def test_labels_and_distributions_are_not_varied():
    values = torch.rand(5, 7)
    tensors = [values, values.softmax(1), values.round() * 2 - 1, values > 0.5, torch.arange(5)]
    assert [inputs.is_free(tensor) for tensor in tensors] == [True, False, False, False, False]


def test_a_write_past_the_end_breaks_the_guard_band():
    guards, strided = Guards(), torch.rand(4, 6).T
    copy = guards.around(strided, torch.device("cpu"), "x", 3, lead=512)
    assert torch.equal(copy, strided)
    assert (copy.stride(), guards.breach()) == (strided.stride(), None)
    ctypes.memset(copy.data_ptr() + copy.nbytes, 0, 1)
    assert guards.breach() == ("x", 3)


class Queue:
    """A stream that stays busy once it is stalled, until it is waited for."""

    busy = False

    def query(self):
        return not self.busy

    def synchronize(self):
        self.busy = False


@pytest.mark.parametrize("joined", [True, False])
def test_work_left_on_a_side_stream_is_seen(joined):
    device, streams = Device("cpu"), [Queue()]
    device.stream, device.stall = lambda: streams[-1], lambda: setattr(streams[-1], "busy", True)
    with (monitor := CallMonitor(__file__, device, Guards(), 32, POISON, None)):
        streams.append(Queue())
        result = torch.ones(3)
        side = streams.pop()
    if joined:
        side.synchronize()
    CandidateWorker._outputs_at_return(SimpleNamespace(device=device), result, monitor, [])
    assert [fault.id for fault in monitor.report.faults] == ([] if joined else ["side-stream"])


def test_a_stream_that_is_waited_for_is_no_remark():
    text = b"side.wait_stream(main)\nwith torch.cuda.stream(side):\n    work()\n"
    assert unjoined_stream(text) == 2
    assert unjoined_stream(text + b"main.wait_stream(side)") is None


def test_the_profile_keeps_what_is_found_inside_kernels():
    inside = Finding("register-spill", "m", "r", evidence={"estimated_speedup": 2}, line=3, place=Place(0, 1, 0))
    (kept,) = kernel_findings({"findings": [asdict(Finding("idle", "m", "r")), asdict(inside)]})
    assert (kept.id, kept.line, kept.place) == ("register-spill", 3, None)
