"""A predicted step is checked against the step of the same program with the fix made."""

from itertools import pairwise
from pathlib import Path

import numpy as np
import pytest

import kernelsight
from kernelsight.analysis.replay.replay import RECORDING_NS
from kernelsight.analysis.replay.solver import Solver
from kernelsight.capture.rows import Rows
from kernelsight.capture.schema import TransferKind
from kernelsight.core.chips import Kernel
from made_up import ALL_REDUCE, GEMM, US, finding, runtime, user
from made_up_torch import SGEMM, Program, findings, steps

CAPTURES = Path(__file__).parents[3] / "shared" / "cases" / "captures"
LOADER = runtime("torch/utils/data/dataloader.py", "__next__")
WORKERS = runtime("torch/utils/data/dataloader.py", "_try_get_data")
CONVERSION = "void cudnn::ops::nchwToNhwcKernel<float>(int)"


def step_us(body, **options):
    return steps(body, **options).summary().verdict.step_ns / US


def predicted_us(body, identity, **options):
    return finding(steps(body, **options).summary(), identity).predicted_step_ns / US


@pytest.mark.parametrize("seed", range(20))
def test_the_solver_agrees_with_a_plain_loop(seed):
    noise = np.random.default_rng(seed)
    chain = np.sort(noise.integers(0, 5, 60))
    # Any order in which each chain keeps its own makes a graph without cycles.
    order = np.argsort(np.concatenate([np.sort(noise.random(size)) for size in np.bincount(chain)]))
    first, second = np.sort(noise.integers(0, 60, (2, 80)), axis=0)
    edges = Rows(source=order[first], target=order[second], delay=noise.random(80))[first < second]
    cost, after = noise.random((60, 2)) * 3, noise.random((60, 2))
    solver = Solver(chain, edges)
    delays = np.repeat(solver.edges.delay[:, None], 2, axis=1)
    times = solver.times(cost, after, delays)

    expected = np.zeros((60, 2))
    for node in order:
        own = edges[edges.target == node]
        expected[node] = (expected[own.source] + own.delay[:, None]).max(axis=0, initial=0) + after[node]
        if node and chain[node - 1] == chain[node]:
            expected[node] = np.maximum(expected[node], expected[node - 1] + cost[node])
    assert times[:-1] == pytest.approx(expected)
    last = int(np.argmax(expected[:, 0]))
    path = solver.path_to(last, times[:, 0], cost[:, 0], after[:, 0], delays[:, 0])
    linked = {*zip(edges.source, edges.target, strict=True), *((node, node + 1) for node in range(59))}
    assert path[-1] == last and set(pairwise(path)) <= linked
    assert (np.diff(expected[path, 0]) > 0).all()


@pytest.mark.parametrize("seed", range(10))
def test_replay_with_no_fix_gives_the_recorded_step_of_a_tangled_loop(seed):
    noise = np.random.default_rng(seed)
    plan = [(noise.integers(6), float(noise.choice([3, 80, 700])), int(noise.integers(2))) for _ in range(60)]

    def body(script):
        script.launch("first", 50)
        for number, (action, us, stream) in enumerate(plan):
            if action < 3:
                script.launch(f"kernel_{number}", us, stream=7 + stream)
            elif action == 3:
                script.item()
            else:
                script.wait(us)
        script.sync()

    verdict = steps(body).summary().verdict
    assert verdict.replayed_step_ns == pytest.approx(verdict.step_ns, rel=0.01)
    assert sum(verdict.critical_path.values()) == pytest.approx(verdict.step_ns, rel=0.001)


def converting(host_us, fixed=False):
    def body(script):
        for _ in range(20):
            script.launch(GEMM, 50, host_us=host_us)
            script.wait(host_us) if fixed else script.launch(CONVERSION, 50, host_us=host_us)

    return body


@pytest.mark.parametrize("host_us", [5, 40, 80], ids=["bound by the GPU", "then by the host", "by the host"])
def test_a_faster_kernel_gains_only_until_the_host_is_the_bottleneck(host_us):
    true = step_us(converting(host_us, fixed=True), source="nsys")
    assert true == max(1000, 40 * host_us)
    assert predicted_us(converting(host_us), "layout-conversion", source="nsys") == pytest.approx(true, rel=0.02)


@pytest.mark.parametrize(
    ("source", "host_us", "less_ns"), [("record", 80, 40 * RECORDING_NS), ("record", 5, 0), ("nsys", 80, 0)]
)
def test_our_own_cost_comes_off_a_step_that_waits_for_the_host(source, host_us, less_ns):
    verdict = steps(converting(host_us), source=source).summary().verdict
    assert verdict.step_ns - verdict.bare_step_ns == pytest.approx(less_ns, abs=100)


def test_in_a_launch_bound_loop_fusing_gains_only_the_launches_and_a_graph_gains_it_all():
    def body(script):
        for _ in range(20):
            script.launch(GEMM, 10, host_us=30)
            script.passes("add mul add mul", 5, host_us=30)

    summary = steps(body).summary()
    assert (summary.verdict.bound, summary.findings[0].id) == ("host", "launch-bound")
    assert finding(summary, "fusable-run").predicted_step_ns == pytest.approx(
        3 / 5 * summary.verdict.bare_step_ns, rel=0.01
    )
    assert 300 * US < summary.findings[0].predicted_step_ns <= 600 * US


def test_a_faster_gpu_gains_nothing_behind_workers_that_cannot_keep_up():
    def run(gemm_us, batch_us):
        def body(script):
            body.arrival += batch_us
            script.run(max(body.arrival - script.now / US, 1), user(9), LOADER, WORKERS)
            with script.at(user(10)):
                script.launch(SGEMM, gemm_us)
                script.item()

        body.arrival = 0
        return steps(body, 12).summary()

    summary = run(3000, 5000)
    assert run(1000, 5000).verdict.step_ns == summary.verdict.step_ns == 5000 * US
    assert (summary.verdict.bound, summary.findings[0].id, summary.findings[0].line) == ("input", "idle-gap", 9)
    assert finding(summary, "no-tensor-cores").predicted_step_ns == pytest.approx(5000 * US, rel=0.01)
    assert summary.findings[0].predicted_step_ns == pytest.approx(run(3000, 0).verdict.step_ns, rel=0.03)
    assert summary.verdict.all_fixes_step_ns < 1500 * US


def test_host_work_that_a_wait_exposes_is_hidden_once_the_wait_goes():
    def body(script, waits=True):
        script.run(2000, user(9), LOADER)
        with script.at(user(10)):
            script.launch(GEMM, 3000)
            if waits:
                script.item()

    true = step_us(lambda script: body(script, waits=False))
    summary = steps(body).summary()
    assert true == 3000 and summary.verdict.step_ns > 5000 * US
    assert finding(summary, "idle-gap").predicted_step_ns == pytest.approx(true * US, rel=0.03)


def test_reading_back_at_once_keeps_the_wait_that_the_log_needs():
    def body(script, reads=30):
        with script.at(user(10)):
            script.launch(GEMM, 3000)
            for number in range(30):
                script.launch("norm_of_gradient", 5, host_us=20)
                if number >= 30 - reads:
                    script.item()
        script.run(2000, user(12), runtime("json/__init__.py", "dumps"))

    found = finding(steps(body).summary(), "host-sync")
    assert found.predicted_step_ns == pytest.approx(step_us(lambda script: body(script, reads=1)) * US, rel=0.03)
    assert found.predicted_range_ns[0] < 3400 * US
    assert "30 such copies, of 4 B" in found.message


def test_time_spent_waiting_for_room_in_the_queue_is_not_the_hosts():
    def body(script):
        for number in range(600):
            # The launch 1,024 back must have ended.
            sent = script.rows.get("launches", [])
            room = (sent[-1024]["start"] + sent[-1024]["duration"] - script.now) / US if len(sent) >= 1024 else 0
            script.launch(CONVERSION if number % 2 else GEMM, 200 if number % 2 else 50, host_us=max(room, 5))

    assert predicted_us(body, "layout-conversion", count=10) == pytest.approx(300 * 50, rel=0.02)


def test_a_stream_waits_for_the_one_that_it_waited_for():
    def body(script, converts=True):
        script.launch(GEMM, 1000)
        if converts:
            script.launch(CONVERSION, 1000)
        script.free[8] = script.free[7]
        script.launch(ALL_REDUCE, 2000, stream=8)
        script.free[7] = script.free[8]
        script.launch("adam_kernel", 500)

    summary = steps(body).summary()
    assert summary.verdict.critical_path["communication"] == pytest.approx(2000 * US, rel=0.01)
    true = step_us(lambda script: body(script, converts=False))
    assert finding(summary, "layout-conversion").predicted_step_ns == pytest.approx(true * US, rel=0.01)


def test_a_hidden_collective_shows_once_compute_is_shorter_than_it():
    def body(script, converts=True):
        script.launch(GEMM, 500)
        script.free[8] = script.free[7]
        script.launch(ALL_REDUCE, 2000, stream=8)
        script.launch(GEMM, 500)
        if converts:
            script.launch(CONVERSION, 2500)
        script.free[7] = max(script.free.values())

    true = step_us(lambda script: body(script, converts=False))
    assert true == 2500
    assert predicted_us(body, "layout-conversion") == pytest.approx(true, rel=0.01)


def test_more_overlap_of_kernels_is_no_gain():
    def body(script):
        for stream in (7, 8):
            script.launch(GEMM, 2000, stream=stream)
            script.sync()
            script.wait(100)

    assert predicted_us(body, "host-sync") == pytest.approx(4000, rel=0.01)


@pytest.mark.parametrize(("every", "count"), [(4, 41), (50, 301)], ids=["often", "seldom"])
def test_a_stall_that_recurs_is_paid_in_the_mean_step(every, count):
    def body(script):
        body.step += 1
        with script.at(user(5)):
            script.launch(GEMM, 1000)
            script.sync()
        if body.step % every == 0:
            script.run(1000 * every, user(9), runtime("pickle.py", "dump"))

    body.step = 0
    summary = steps(body, count).summary()
    assert summary.verdict.is_mean and summary.verdict.step_ns == pytest.approx(2007 * US, rel=0.02)
    assert summary.steps.typical_ns == 1007 * US
    assert summary.findings[0].predicted_step_ns == pytest.approx(1007 * US, rel=0.05)


def test_one_stall_and_what_follows_the_loop_are_not_the_steady_state():
    def body(script):
        body.step += 1
        with script.at(user(5)):
            script.launch(GEMM, 1000)
            script.sync()
        if body.step == 20:
            script.run(50_000, user(9), runtime("pickle.py", "dump"))

    body.step = 0
    script = steps(body, 40)
    script.call("cuModuleLoadData", 90_000)
    script.launch("at_the_end", 10)
    summary = script.summary()
    assert (summary.verdict.step_ns, summary.verdict.is_mean) == (1007 * US, False)
    assert [(each.line, each.predicted_step_ns) for each in findings(summary, "idle-gap")] == [
        (9, summary.verdict.bare_step_ns)
    ]


def test_what_only_start_up_launches_gets_no_finding():
    script = Program()
    for _ in range(5):
        script.launch(SGEMM, 9000)
        script.launch(Kernel("my_setup", (1, 1, 1), (32, 1, 1)), 9000)
    assert steps(lambda script: script.launch(GEMM, 1000), script=script).summary().findings == []


def test_without_steps_nothing_is_predicted_and_the_time_at_stake_ranks():
    script = Program()
    script.launch(CONVERSION, 100)
    script.launch(SGEMM, 900)
    report = script.summary().to_json()
    assert report["verdict"] is report["mfu"] is None
    assert [(each["id"], each["predicted_step_ns"]) for each in report["findings"]] == [
        ("no-tensor-cores", None),
        ("layout-conversion", None),
    ]


@pytest.mark.parametrize(
    ("bound", "body"),
    [
        ("compute", lambda script: script.gemm(100)),
        ("memory", lambda script: script.gemm(100, m=1, k=16384, n=8192)),
        ("memory", lambda script: script.passes("add", 100)),
        ("input", lambda script: (script.copy(TransferKind.HOST_TO_DEVICE, 10**8, 2000), script.gemm())),
        ("communication", lambda script: (script.launch(ALL_REDUCE, 300), script.gemm())),
        ("host", lambda script: (script.gemm(), script.wait(400))),
        (None, lambda script: script.launch("mystery", 100)),
    ],
)
def test_the_verdict_says_what_bounds_the_step(bound, body):
    assert steps(body).summary().verdict.bound == bound


def test_mfu_is_a_steps_flops_over_its_time_and_is_unknown_if_they_are():
    def body(script, unknown_us):
        script.gemm(100)
        script.passes("add", 100, (4096, 2048))
        script.launch("flash_fwd_kernel", unknown_us)

    report = steps(lambda script: body(script, 5)).summary().to_json()
    assert report["mfu"] == pytest.approx(2 * 4096 * 4096 * 2048 / 205e-6 / 989e12)
    assert report["cost_coverage"] == pytest.approx(200 / 205)
    assert steps(lambda script: body(script, 50)).summary().to_json()["mfu"] is None


def test_diff_says_what_went_and_sets_the_gain_against_the_prediction():
    def body(script, converts, stalls):
        script.launch(SGEMM, 1000)
        if converts:
            script.launch(CONVERSION, 500)
        if stalls:
            script.launch(Kernel("mine", (1, 1, 1), (32, 1, 1)), 100)

    before, after = (steps(lambda s, flags=flags: body(s, *flags)).capture() for flags in ((1, 0), (0, 1)))
    changes = kernelsight.diff(before, after).to_json()["findings"]
    assert [[each["id"] for each in changes[key]] for key in ("gone", "remaining", "new")] == [
        ["layout-conversion"],
        ["no-tensor-cores"],
        ["small-grid"],
    ]
    assert [changes["outcome"][key] / US for key in ("before_ns", "predicted_ns", "after_ns")] == [1500, 1000, 1100]
    same = kernelsight.diff(before, before).findings
    assert (same.gone, same.new, same.outcome) == ([], [], None)


def recorded(name):
    if not (CAPTURES / f"{name}.ksight").exists():
        pytest.skip(f"needs the real captures in {CAPTURES}")
    return kernelsight.summarize(CAPTURES / f"{name}.ksight")


def test_gpt2s_fixes_are_found_in_order_with_their_measured_steps():
    summary = recorded("gpt2-ops")
    found = [*summary.findings[:3], finding(summary, "unfused-optimizer")]
    assert [each.id for each in found[:3]] == ["unfused-attention", "fusable-run", "misaligned-matmul"]
    assert "GELU" in found[1].message
    assert [each.predicted_step_ns / 1e6 for each in found] == pytest.approx([128, 161, 176, 197], rel=0.06)
    assert not any("DataLoader" in each.remedy for each in summary.findings)


def test_the_logging_mlps_fixes_are_found_in_order_with_their_measured_gains():
    summary = recorded("mlp-logging-ops")
    assert [each.id for each in summary.findings[:3]] == ["no-tensor-cores", "idle-gap", "host-sync"]
    assert summary.findings[-1].id == "full-precision"
    # The run that was timed took 41.7 ms a step and this one 38.4, so gains compare where steps do not.
    gains = [(summary.verdict.step_ns - each.predicted_step_ns) / 1e6 for each in summary.findings[:3]]
    assert gains == pytest.approx([41.7 - 24.6, 41.7 - 28.0, 41.7 - 41.5], abs=0.1 * 41.7)


@pytest.mark.parametrize(("name", "first"), [("cupy-stencil", "cupy.fuse"), ("jax-mlp", "")])
def test_other_frameworks_get_no_advice_for_pytorch(name, first):
    summary = recorded(name)
    assert first in summary.findings[0].remedy
    assert not any(word in each.remedy for each in summary.findings for word in ("orch", "DataLoader"))


def test_a_replayed_graph_is_not_blamed_on_the_host():
    summary = recorded("encoder-graph-ops")
    assert summary.verdict.step_ns == pytest.approx(1.9e6, rel=0.05)
    assert {each.id for each in summary.findings} == {"fusable-run", "start-up"}


def test_hiding_copies_cannot_beat_the_link():
    def body(script):
        script.copy(TransferKind.HOST_TO_DEVICE, 240 * 10**6, 10_000)
        script.launch(GEMM, 500)
        script.copy(TransferKind.DEVICE_TO_HOST, 48 * 10**6, 2_000)

    found = finding(steps(body).summary(), "exposed-copy")
    assert found.predicted_step_ns == pytest.approx(10_000 * US, rel=0.01) and "Move less" in found.remedy


def test_a_recording_that_opens_on_a_backlog_begins_its_step_after_it():
    script = Program()
    script.free[7] = 500_000 * US
    with script.range("ProfilerStep#3"):
        script.launch("side_kernel", 5, stream=8)
        for _ in range(10):
            script.gemm(1000)
    summary = script.summary()
    assert (summary.verdict.step_ns, summary.verdict.bound) == (10_000 * US, "compute")
    assert not findings(summary, "idle-gap")
