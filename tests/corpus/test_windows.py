from dataclasses import replace

import numpy as np
import pytest

from kernelsight.capture.rows import Rows
from kernelsight.core.chips import Kernel
from kernelsight.core.errors import InputError
from kernelsight.core.rows import NAMES
from kernelsight.core.taxonomy import L1, L2
from kernelsight.corpus.labels import labels
from kernelsight.corpus.tensor import tensor_input
from kernelsight.corpus.trace import KernelFacts
from kernelsight.corpus.windows import traces_of
from kernelsight.phases.inputs import ABSENT, DEEP, LIVE
from made_up import ADD, ALL_REDUCE, GEMM, RELU, US, Script

LAYOUT = "void cudnn::engines_precompiled::nchwToNhwcKernel<float, float, float>(int)"
MATMUL, ACTIVATION, MOVEMENT = (L1.index(name) for name in ("matmul", "activation", "memory_movement"))


def cut(capture, **options):
    return list(traces_of(capture, name="t", motif="m", problem="p", parameters={}, **options))


def script_of(*launches):
    """Each is a kernel, its start and its length. With bins of 1 us, a time is a bin's number."""
    script = Script()
    for stream, (kernel, start, us) in enumerate(launches):
        script.now = round(start * US)
        script.launch(kernel, us, stream=stream, host_us=0)
    return script


def trace_of(script, measured=None):
    capture = script.capture()
    facts = [KernelFacts(kernel, (measured or {}).get(kernel.name, {})) for kernel in capture.kernels]
    return cut(capture, bin_ns=US, facts=facts)[0]


def row(tensor, name, key="data"):
    return tensor[key][NAMES.index(name)]


def mark(script, name, start, us, sm=0):
    where = {"device": 0, "sm": sm, "block": sm, "warp": 0, "name": script.builder.names.id(name)}
    script.add("regions", start=round(start * US), duration=round(us * US), **where)


def test_the_gradient_of_a_log_softmax_is_a_loss_only_where_a_cross_entropy_took_it():
    def launch(outer, inner, shape):
        with script.operator(outer):
            script.now += US
            with script.operator(inner, shape):
                script.launch("kernel", 10)

    script = Script()
    for outer, shape in (("aten::cross_entropy_loss", (8, 100)), ("aten::log_softmax", (8, 50))):
        launch(outer, "aten::_log_softmax", shape)
    for shape in ((8, 100), (8, 50)):
        launch("LogSoftmaxBackward0", "aten::_log_softmax_backward_data", shape)
    [trace] = cut(script.capture())
    assert [L1[at] for at in trace.launches.l1] == ["loss", "softmax"] * 2


def test_the_window_is_tight_unless_it_has_margins():
    capture = script_of((GEMM, 100, 300), (RELU, 500, 112)).capture()
    [tight], [wide] = cut(capture), cut(capture, margin_ns=256 * US)
    assert tight.name == "t"
    assert tight.edges.tolist() == list(range(100 * US, 613 * US, US))
    assert wide.edges.tolist() == list(range(-156 * US, 869 * US, 2 * US))
    assert labels(wide)["mask_any_kernel"].nonzero()[0][[0, -1]].tolist() == [128, 383]


def test_a_long_run_is_cut_into_windows_that_lose_no_time():
    traces = cut(script_of((GEMM, 0, 1100), (RELU, 5000, 120)).capture(), bin_ns=US)
    assert [(trace.name, trace.edges[0] // US) for trace in traces] == [
        (f"t-w000{number}", start) for number, start in enumerate((0, 512, 1024, 4608))
    ]
    assert sum(labels(trace)["mask_labeled"].sum() for trace in traces) == 1220
    assert [[facts.kernel.name for facts in trace.kernels] for trace in traces] == [[GEMM]] * 3 + [[RELU]]


def test_a_span_shows_neither_the_launches_nor_the_counters_of_its_neighbours():
    script = script_of((ADD, 0, 90), (GEMM, 100, 50), (RELU, 200, 100))
    script.sample(0, 400, tensor=40.0)
    capture = script.capture()
    [trace] = cut(capture, span=(95 * US, 160 * US), bin_ns=US, margin_ns=50 * US)
    assert [facts.kernel.name for facts in trace.kernels] == [GEMM]
    assert np.flatnonzero(trace.live["tensor"] == 40).tolist() == list(range(40, 150))
    assert cut(capture, span=(400 * US, 500 * US)) == []


def test_one_gpu_is_taken_and_by_default_the_busiest():
    script = script_of((RELU, 0, 10))
    script.sample(0, 100, tensor=1.0)
    script.device = script.builder.device(1, replace(script.builder.manifest.devices[0], name="second"))
    script.launch(GEMM, 100)
    capture = script.capture()
    [busiest], [first] = cut(capture), cut(capture, device=0)
    assert (busiest.device.name, busiest.launches.l1.tolist(), list(busiest.live)) == ("second", [MATMUL], [])
    assert (first.launches.l1.tolist(), list(first.live)) == ([ACTIVATION], ["tensor"])


@pytest.mark.parametrize("options", [{"bin_ns": 0}, {"margin_ns": -1}, {"bin_ns": 2**60}, {"bin_ns": 1}])
def test_impossible_windows_are_refused(options):
    with pytest.raises(InputError):
        cut(script_of((GEMM, 0, 10**7)).capture(), **options)


def test_idle_time_dilutes_a_rate_but_not_a_ratio():
    measured = {GEMM: {"pipe: tma": 80, "hit: l2": 80}, RELU: {"pipe: tma": 20, "hit: l2": 20}}
    script = script_of((GEMM, 0, 1.25), (RELU, 1.5, 0.5), (GEMM, 3, 1), (RELU, 3, 1), (ADD, 4, 1))
    tensor = tensor_input(trace_of(script, measured))
    assert row(tensor, "pipe: tma")[:5] == pytest.approx([0.8, 0.3, 0, 0.5, 0])
    assert row(tensor, "hit: l2")[:5] == pytest.approx([0.8, 0.4, 0, 0.5, 0])
    assert row(tensor, "hit: l2", "bin_origin")[:5].tolist() == [DEEP] * 4 + [ABSENT]


def test_samples_win_where_they_reach_and_an_absence_is_not_a_zero():
    script = script_of((GEMM, 0, 4))
    script.sample(0, 1.5, fma=10.0, alu=0.0, occupancy=50.0)
    script.sample(1.5, 0.5, fma=30.0, alu=0.0, occupancy=50.0)
    tensor = tensor_input(trace_of(script, {GEMM: {"pipe: fma": 70, "stall: barrier": 16}}))
    assert (tensor["data"].shape, tensor["data"].dtype) == ((24, 512), np.float32)
    assert row(tensor, "pipe: fma")[:4] == pytest.approx([0.1, 0.2, 0.7, 0.7])
    assert row(tensor, "pipe: fma", "bin_origin")[:4].tolist() == [LIVE, LIVE, DEEP, DEEP]
    assert row(tensor, "stall: barrier")[0] == 0.25
    origins = dict(zip(tensor["counter_names"][tensor["present"]], tensor["origin"][tensor["present"]], strict=True))
    assert origins == {"pipe: fma": "live+deep", "pipe: alu": "live", "stall: barrier": "deep"}
    assert tensor["extra_counter_names"][tensor["extra_present"]].tolist() == ["live: occupancy"]
    assert tensor["extra_data"][tensor["extra_present"]][0, 0] == 0.5


def test_a_copy_inside_an_operator_is_that_operators_and_a_marker_beats_both():
    script = Script()
    with script.operator("aten::conv2d"):
        script.launch(LAYOUT, 10)
        with script.range("phase:other_dropout"):
            script.launch(LAYOUT, 10)
    for kernel in (LAYOUT, "adam_kernel", ALL_REDUCE, "mystery"):
        script.launch(kernel, 10)
    [trace] = cut(script.capture())
    names = [L1[each] if each >= 0 else None for each in trace.launches.l1]
    assert names == ["conv", "other", "memory_movement", "elementwise", None, None]
    assert trace.launches.l2[1] == L2.index("other_dropout")


def test_segments_are_runs_of_the_label_with_the_most_time():
    clustered = Kernel(GEMM, cluster=(2, 1, 1))
    script = script_of((clustered, 0, 2.4), (RELU, 2.4, 1.6), ("mystery", 4, 1), (GEMM, 6, 2), (GEMM, 9, 0.001))
    found = labels(cut(script.capture(), bin_ns=US)[0])
    assert len(found) == 24
    assert found["workload_l1"][:11].tolist() == [0, 0, 2, 2, -1, -1, 0, 0, -1, 0, -1]
    assert found["mask_any_kernel"][:11].tolist() == [1, 1, 1, 1, 1, 0, 1, 1, 0, 1, 0]
    assert found["segment_id"][:11].tolist() == [0, 0, 1, 1, -1, -1, 2, 2, -1, 3, -1]
    assert (found["segment_starts"].tolist(), found["segment_ends"].tolist()) == ([0, 2, 6, 9], [2, 4, 8, 10])
    assert found["segment_kernel_names"].tolist() == [GEMM, RELU, GEMM, GEMM]
    assert found["segment_predecessor_l1"].tolist() == [-1, 0, 2, 0]
    assert found["segment_position"].tolist() == [0, 0, 1, 2]
    assert np.argwhere(found["attribute_flags"]).tolist() == [
        [0, found["attribute_flag_names"].tolist().index("cluster")]
    ]
    assert found["multihot_has_overlap"] == 0
    assert (found["multihot_n_active"] == found["mask_labeled"]).all()


def test_the_fine_label_stays_inside_the_coarse_one():
    found = labels(trace_of(script_of((GEMM, 0, 0.4), (RELU, 0.4, 0.35), ("gelu_kernel", 0.75, 0.25))))
    assert (found["workload_l1"][0], L2[found["workload_l2"][0]]) == (ACTIVATION, "activation_relu")


def test_regions_overlap_only_where_they_run_at_once():
    script = script_of((GEMM, 0, 8))
    mark(script, "phase:memory_movement_copy", 0, 3)
    mark(script, "phase:matmul_gemm", 1, 3.4)
    mark(script, "phase:matmul_gemm", 1, 3, sm=1)
    mark(script, "phase:activation_relu", 4.4, 1.6)
    mark(script, "a name of the user's", 6, 2)
    found = labels(trace_of(script))
    active = [set(np.flatnonzero(hot)) for hot in found["workload_l1_multihot"][:8]]
    assert active == [{MOVEMENT}, *[{MATMUL, MOVEMENT}] * 2, {MATMUL}, *[{ACTIVATION}] * 2, *[{MATMUL}] * 2]
    assert found["workload_l1"][:3].tolist() == [MOVEMENT, MATMUL, MATMUL]
    assert [L2[n] for n in np.flatnonzero(found["workload_l2_multihot"][1])] == ["matmul_gemm", "memory_movement_copy"]
    assert found["multihot_has_overlap"] == 1
    assert set(found["segment_kernel_names"]) == {GEMM}


def test_labels_never_read_the_counters():
    script = script_of((GEMM, 0, 100), (RELU, 100, 100))
    script.sample(0, 200, tensor=90.0)
    trace = trace_of(script, {RELU: {"pipe: fma": 50}})
    blind = replace(trace, live=None, kernels=tuple(replace(facts, channels=None) for facts in trace.kernels))
    np.testing.assert_equal(labels(blind), labels(trace))


def test_a_trace_without_launches_has_empty_arrays():
    trace = trace_of(script_of((GEMM, 0, 1)))
    empty = replace(trace, kernels=(), launches=Rows(**{k: v[:0] for k, v in trace.launches.columns.items()}))
    assert labels(empty)["attribute_flags"].shape == (0, 8)
    assert tensor_input(empty)["kernels"].shape == (0, 2)
