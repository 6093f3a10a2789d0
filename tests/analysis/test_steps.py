import json

import numpy as np
import pytest

from kernelsight.analysis.steps import inferred, lane
from kernelsight.core.chips import Kernel
from made_up import GEMM, US, Script, training
from rig import cli


def run(names, us=50):
    script = Script()
    for name in names:
        script.launch(name, us)
    return script.summary().steps


LAYER = ["norm", "qkv", "attend", "project", "norm", "up", "gelu", "down"]
DECODE = ["embed", *LAYER * 32, "norm", "head", "argmax"]


@pytest.mark.parametrize(
    ("names", "count", "length"),
    [
        (DECODE * 2, 2, 260),
        (DECODE * 3, 3, 260),
        (["init"] * 700 + DECODE * 40, 40, 260),
        ((DECODE * 12)[100:-100], 11, 260),
        ((DECODE * 10 + ["log"]) * 4, 40, 260),
        (list("aabbbcc") * 50, 50, 7),
    ],
    ids=[
        "two steps",
        "three",
        "after initialisation",
        "cut at both ends",
        "logging now and then",
        "no kernel is unique",
    ],
)
def test_the_step_is_found(names, count, length):
    steps = run(names)
    assert (steps.count, steps.launches) == (count, length)
    assert steps.kernel_time_ns == length * 50 * US


def test_kernels_in_no_order_have_no_step():
    assert run(map(str, np.random.default_rng(0).integers(40, size=3000))) is None
    assert run(["one"] * 100) is None


def test_slow_first_steps_are_warm_up():
    steps = training(20, script=training(2, gemm_us=4000)).summary().to_json()["steps"]
    assert (steps["count"], steps["warm_up"], steps["launches"]) == (22, 2, 9)
    assert steps["typical_ns"] == pytest.approx(1900 * US, rel=0.01)
    assert steps["phase_time_ns"]["matmul"] == pytest.approx(1200 * US, rel=0.01)


BLOCK = ["rms_norm", GEMM, "flash_fwd_kernel", GEMM, "rms_norm", GEMM, "gelu_kernel", GEMM]
FORWARD = ["embedding_kernel", *BLOCK * 12, "rms_norm", "head_gemm"]
MICRO_BATCH = [*FORWARD, "cross_entropy_kernel", *["flash_bwd_kernel", GEMM, GEMM, "gelu_backward"] * 12]
PARTS = [f"part_{letter}" for letter in "abcdefghijklmnopqrst"]


def launch(script, names, us=50):
    for name in names:
        script.launch(name, us)


@pytest.mark.parametrize(
    ("names", "count", "length"),
    [
        (["first", *PARTS * 12, "last"] * 5, 5, 242),
        ([*MICRO_BATCH * 4, "adam_kernel"] * 3, 3, 593),
        (BLOCK * 6, 6, 8),
    ],
    ids=["two kernels around the layers", "gradient accumulation", "a benchmark of one block"],
)
def test_the_step_is_the_whole_loop(names, count, length):
    steps = run(names)
    assert (steps.count, steps.launches, steps.source) == (count, length, "kernels")


@pytest.mark.parametrize(
    "names",
    [
        FORWARD,
        DECODE,
        MICRO_BATCH,
        [*MICRO_BATCH * 4, "adam_kernel"],
        (BLOCK * 30)[3:-2],
        ["first", *PARTS * 12, "last"],
    ],
    ids=["forward", "unknown names", "with backward", "micro-batches", "a window on the layers", "unknown layers"],
)
def test_what_repeats_inside_one_step_is_no_step(names):
    assert run(names) is None


@pytest.mark.parametrize("name", ["ProfilerStep#{}", "step {}", "iteration", "train_step", "run_{}"])
def test_the_runs_own_ranges_come_before_its_layers(name):
    script = Script()
    for step in range(4):
        with script.range(name.format(step)):
            for layer in range(6):
                with script.range(f"layer {layer}"):
                    launch(script, BLOCK)
    steps = script.summary().steps
    assert (steps.count, steps.launches, steps.source, steps.range) == (4, 48, "range", name.format("N"))


def test_a_range_around_each_turn_vouches_for_a_loop_whose_length_varies():
    script = Script()
    for copies in (7, 7, 8, 6, 7):
        with script.range("PjitFunction(f)"):
            launch(script, [*["copy_shard"] * copies, *PARTS[:5]])
    steps = script.summary().steps
    assert (steps.count, steps.launches, steps.range) == (5, 12, "PjitFunction(f)")


def test_one_profiler_step_is_one_step_unless_it_holds_several_of_the_optimisers():
    def count(updates):
        script = Script()
        with script.range("ProfilerStep#3"):
            for _ in range(updates):
                launch(script, MICRO_BATCH * 2)
                for optimizer in ("Muon", "AdamW"):
                    with script.range(f"Optimizer.step#{optimizer}.step"):
                        launch(script, ["update"] * 3)
        return script.summary().steps.count

    assert (count(1), count(5)) == (1, 5)


def test_two_networks_that_train_in_turn_make_one_step():
    script = Script()
    for names in [BLOCK * 2, BLOCK * 3] * 6:
        launch(script, names)
        with script.range("Optimizer.step#Adam.step"):
            script.launch("update", 10)
    steps = script.summary().steps
    assert (steps.count, steps.launches, steps.source) == (6, 42, "optimizer")


@pytest.mark.parametrize("whole", [False, True])
def test_each_replay_of_a_graph_is_a_step(whole):
    script = Script()
    launch(script, BLOCK * 6 * 3)
    for _ in range(27):
        script.replay(BLOCK * 6, 40, whole=whole)
    steps = script.summary().steps
    assert (steps.count, steps.source, steps.typical_ns) == (27, "graph", 48 * 40 * US)


@pytest.mark.parametrize("annotated", [False, True])
def test_prefill_and_decode_are_reported_apart(annotated):
    script = Script()
    for stage in ["prefill", *["decode"] * 7] * 2:
        with script.range(stage if annotated else "layers"):
            for name in [*FORWARD, "sampling_kernel"]:
                blocks, us = (4096, 200) if stage == "prefill" else (32, 20)
                script.launch(Kernel(name, (blocks, 1, 1), (128, 1, 1)), us)
    steps = script.summary().steps
    assert (steps.count, steps.warm_up, steps.typical_ns) == (16, 0, 2000 * US)
    assert [(kind.count, kind.typical_ns) for kind in steps.kinds] == [(14, 2000 * US), (2, 20_000 * US)]
    assert [kind.name for kind in steps.kinds] == (["decode", "prefill"] if annotated else [None, None])


@pytest.mark.parametrize("side_us", [10, 50_000], ids=["ahead of its step", "outlasting the run"])
def test_a_kernel_on_another_stream_takes_no_time_from_a_step(side_us):
    script = Script()
    for step in range(6):
        with script.range(f"step {step}"):
            script.launch(GEMM, 1000)
            if side_us < 1000 or step == 0:
                script.launch("side", side_us, stream=9)
    steps = script.summary().steps
    assert (np.array(steps.end_edges) - steps.start_edges).tolist() == [1000 * US] * 6


@pytest.mark.parametrize(
    ("requests", "warm_up"), [([5, 20, 20], 6), ([45], 0)], ids=["prefill recurs", "a lone prefill"]
)
def test_slow_steps_after_the_first_prefill_are_warm_up(requests, warm_up):
    script, decoded = Script(), 0
    for tokens in requests:
        with script.range("prefill"):
            script.launch(GEMM, 500)
        for _ in range(tokens):
            with script.range("decode"):
                script.launch("gemv_kernel", 400 if decoded < 5 else 100)
            decoded += 1
    steps = script.summary().steps
    assert (steps.warm_up, [kind.name for kind in steps.kinds]) == (warm_up, ["decode", "prefill"])


def test_a_slow_step_is_not_another_kind():
    script = Script()
    for step in range(9):
        launch(script, FORWARD, 500 if step % 3 == 2 else 50)
    assert [kind.count for kind in script.summary().steps.kinds] == [9]


def test_the_step_flag_overrides_what_is_found(tmp_path):
    script = Script()
    for step in range(3):
        with script.range(f"ProfilerStep#{step}"):
            for part in range(4):
                with script.range(f"chunk {part}"):
                    launch(script, BLOCK)
    script.capture().save(tmp_path / "run.ksight")
    for name in ("chunk", "chunk N"):
        steps = json.loads(cli("report", "run.ksight", "--step", name, "--json", cwd=tmp_path).stdout)["steps"]
        assert (steps["count"], steps["launches"], steps["range"]) == (12, 8, "chunk N")
    refused = cli("report", "run.ksight", "--step", "chunck", cwd=tmp_path)
    assert refused.returncode == 2 and "'chunk N'" in refused.stderr


def test_a_run_too_long_for_one_sample_gives_the_same_steps(monkeypatch):
    monkeypatch.setattr(inferred, "SAMPLE_LAUNCHES", 2000)
    monkeypatch.setattr(lane, "KEPT_LAUNCHES", 0)
    script = Script(slice_rows=512)
    launch(script, ["init"] * 70 + DECODE * 30)
    steps = script.summary().steps
    assert (steps.count, steps.launches, steps.warm_up, steps.cut_off) == (30, 260, 0, 0)


def test_a_long_lane_of_two_streams_is_read_in_parts_as_it_is_whole(monkeypatch):
    script = Script(slice_rows=16)
    for at in range(300):
        script.launch(f"kernel_{at % 7}", 40 if at % 3 else 2, stream=7 + (at % 3 == 0))
        if at % 10 == 9:
            script.sync()
    capture = script.capture()
    asked = np.sort(capture.numbers("launches", "call_start").call_start)
    monkeypatch.setattr(lane, "KEPT_LAUNCHES", 0)
    long = lane.Lane(capture, np.arange(7), 0, 0)
    times = np.append(asked[::-7], [-1, asked[-1] + 1])
    assert long.count_before(times).tolist() == np.searchsorted(asked, times).tolist()
    assert long.asked_at(np.array([0, 299, 300])).tolist() == [asked[0], asked[-1], asked[-1] + 1]
    position, pieces = long.pieces_near(280)
    assert 0 < position <= 280
    assert np.concatenate([piece.asked for piece in pieces]).tolist() == asked[position:].tolist()


def test_like_layers_with_only_a_pause_between_steps_are_no_steps():
    script = Script()
    for _ in range(4):
        script.wait(100)
        launch(script, BLOCK * 3)
    assert script.summary().steps is None


@pytest.mark.parametrize("annotated", [False, True])
def test_a_loop_that_goes_on_with_another_kind_of_step_is_counted_whole(annotated):
    script = Script()
    for step in range(15):
        with script.range(f"warm-up step {step}" if annotated and step < 5 else "layers"):
            with script.range("forward" if annotated else "layers"):
                launch(script, FORWARD)
            launch(script, [*MICRO_BATCH[len(FORWARD) :], *["flash_bwd_kernel"] * 99, "adam_kernel"] * (step < 5))
    steps = script.summary().steps
    assert (steps.count, steps.launches, steps.kinds[0].count) == (15, len(FORWARD), 10)


def test_the_stages_of_one_pass_through_a_convolutional_network_are_no_steps():
    script = Script()
    for blocks in (4096, 1024):
        for name in ["offsets", *["conv_fprop", "batch_norm_kernel", "relu_kernel"] * 8]:
            script.launch(Kernel(name, (blocks, 1, 1), (128, 1, 1)), 50)
    assert script.summary().steps is None


def test_warm_up_ranges_belong_to_the_loop_that_they_are_named_after():
    script = Script()
    for step in range(15):
        with script.range(f"warmup pass {step}" if step < 5 else f"pass {step - 5}"):
            launch(script, FORWARD)
    steps = script.summary().steps
    assert (steps.count, steps.warm_up, steps.range) == (15, 5, "pass N")


def test_ranges_of_two_threads_around_one_launch_are_no_loop():
    script = Script()
    name = {"name": script.builder.names.id("compile"), "kind": 0, "detail": -1}
    for tid, start, length in ((101, 0, 300), (102, 100, 1200)):
        thread = script.builder.thread(script.process, tid)
        script.add("ranges", start=start * US, duration=length * US, thread=thread, **name)
    script.wait(200)
    for kernel in DECODE * 3:
        script.launch(kernel, 50)
    assert script.summary().steps.count == 3
