"""Parts of a run: `--steps`, `--range`, `--time`, `--rank` and `--gpu`."""

import json

import pytest

import kernelsight
from field import field_file
from kernelsight.analysis.causes import Cause
from kernelsight.capture.schema import TransferKind
from kernelsight.core.errors import InputError
from made_up import ADD, GEMM, H100, RELU, US, Script, finding, training, user
from rig import cli


def loading(slow=(), **options):
    """Eight steps of 1,000 us on the GPU. Before each, the host loads for 2,000 us, or for 9,000 in a `slow` one."""
    script = Script(**options)
    for step in range(8):
        with script.range(f"step {step}"):
            with script.range("load"):
                script.run(9_000 if step in slow else 2_000, user(10))
            with script.range("forward"), script.at(user(11)):
                script.launch(GEMM, 300)
                script.launch(RELU, 100)
            with script.range("backward"), script.at(user(12)):
                script.launch(GEMM, 500)
                script.launch(ADD, 100)
            script.sync()
    return script


def serving(decode_us=50):
    script = Script()
    for _ in range(3):
        with script.range("prefill"):
            for _ in range(4):
                script.launch(GEMM, 2_000)
                script.launch("flash_fwd_kernel", 500)
        for _ in range(10):
            with script.range("decode"):
                for _ in range(4):
                    script.launch("gemv_kernel", decode_us)
                    script.launch(RELU, 10)
    return script.capture()


def part(capture, **selection):
    return kernelsight.summarize(kernelsight.select(capture, **selection))


@pytest.mark.parametrize(("steps", "count"), [(3, 1), ("2-4", 3), ("5-", 3), ("1,3, 6", 3), (" 2 \u2013 3 ", 2)])
@pytest.mark.parametrize("slice_rows", [7, 1000])
def test_steps_have_their_own_launches_and_the_pause_before_each(steps, count, slice_rows):
    summary = part(loading(slice_rows=slice_rows).capture(), steps=steps)
    assert (summary.launches, summary.kernel_time_ns, summary.steps.count) == (4 * count, 1_000 * US * count, count)
    # A wait returns 2 us after the work, and a launch takes 5.
    assert summary.steps.typical_ns == 3_007 * US
    assert summary.devices[0].idle_ns == 2_007 * US * count
    assert summary.verdict.bound == "host"


def test_one_slow_step_shows_its_cause_and_its_neighbours_do_not():
    capture = loading(slow=[4]).capture()
    lengths = [part(capture, steps=step).verdict.step_ns // US for step in (3, 4, 5)]
    assert lengths == [3_007, 10_007, 3_007]
    assert capture.sql("SELECT step FROM steps ORDER BY duration_ns DESC LIMIT 1").to_pylist() == [{"step": 4}]
    found = finding(part(capture, steps=4), "idle-gap")
    assert (found.file, found.line) == ("train.py", 10)
    assert found.predicted_step_ns < 2_000 * US


def bounds(capture):
    return [tuple(row.values()) for row in capture.sql("SELECT start_ns, end_ns FROM steps").to_pylist()]


def test_a_step_has_the_same_bounds_and_time_everywhere():
    script = Script()
    script.launch("init", 10)
    for step, load_us in enumerate([1_000, 1_000, 1_100, 5_000, 1_200, 1_300]):
        with script.range(f"step {step}"):
            script.wait(load_us)
            script.launch(GEMM, 500)
            script.copy(TransferKind.DEVICE_TO_HOST, 4, 20 + step)
            script.sync()
    capture = script.capture()
    ends = capture.numbers("transfers", "start", "duration").end.tolist()
    wanted = list(zip([capture.numbers("launches", "start").start[1], *ends], ends, strict=False))
    times = [end - start for start, end in wanted]
    assert times.index(max(times)) == 3

    loop = kernelsight.summarize(capture).steps
    assert list(zip(loop.start_edges, loop.end_edges, strict=True)) == bounds(capture) == wanted
    assert loop.typical_ns == sorted(times[1:])[2]
    for step, own in enumerate(wanted):
        alone = kernelsight.select(capture, steps=step)
        assert (bounds(alone), kernelsight.summarize(alone).verdict.step_ns) == ([own], times[step])
    assert bounds(kernelsight.select(capture, steps="2-4")) == wanted[2:5]


def test_start_up_is_no_part_of_the_first_step():
    assert part(loading(slow=[0]).capture(), steps=0).devices[0].idle_ns == 0


def test_steps_far_behind_their_host_are_not_taken_for_neighbours():
    summary = part(training(jitter=0).capture(), steps="12,17")
    assert (summary.steps.typical_ns, summary.devices[0].span_ns) == (1_900 * US, 3_800 * US)


def test_prefill_and_decode_apart():
    capture = serving()
    prefill, decode = part(capture, steps="prefill"), part(capture, steps="Decode")
    assert (prefill.launches, prefill.steps.typical_ns, prefill.steps.name) == (24, 10_000 * US, "prefill")
    assert (decode.launches, decode.steps.typical_ns, decode.steps.name) == (240, 240 * US, "decode")
    assert prefill.devices[0].idle_ns == decode.devices[0].idle_ns == 0


@pytest.mark.parametrize(
    ("name", "launches", "us"), [("backward", 16, 4_800), ("*ward", 32, 8_000), ("step N", 32, 8_000)]
)
def test_a_range_has_what_was_launched_in_it(name, launches, us):
    summary = part(loading().capture(), range=name)
    assert (summary.launches, summary.kernel_time_ns) == (launches, us * US)


def test_the_time_of_work_that_is_left_out_is_not_idle():
    summary = part(loading().capture(), range="backward", steps="2-5")
    assert (summary.devices[0].span_ns, summary.devices[0].idle_ns) == (2_400 * US, 0)
    assert summary.steps.typical_ns == 600 * US


def test_a_time_has_the_work_that_starts_in_it():
    # Step 1 runs from 5,012 to 6,012 us, and step 2 from 8,019.
    summary = part(loading().capture(), time="5.4-8.1ms")
    assert [(kernel.name, kernel.launches) for kernel in summary.kernels] == [(GEMM, 2), (ADD, 1)]
    assert (summary.devices[0].idle_ns, summary.devices[0].idle.get(Cause.START_UP, 0)) == (2_007 * US, 0)


def two_ranks():
    script = Script(rank=0)
    script.builder.manifest.ordinals[0] = 0
    training(4, jitter=0, script=script)
    script.device, script.process = script.builder.device(1, H100, 5), script.builder.process(1, 101, 1)
    script.thread, script.now, script.free = script.builder.thread(script.process, 101), 0, {}
    training(4, gemm_us=800, jitter=0, script=script)
    script.copy(TransferKind.DEVICE_TO_HOST, 4, 2)
    return script.capture()


@pytest.mark.parametrize(("selection", "rank", "us"), [({"rank": 0}, 0, 1_900), ({"gpu": 5}, 1, 3_100)])
def test_one_rank_or_gpu_keeps_its_number(selection, rank, us):
    summary = part(two_ranks(), **selection)
    assert ([each.rank for each in summary.manifest.processes], summary.manifest.gpu_numbers) == ([rank], [5 * rank])
    assert (summary.launches, summary.steps.typical_ns) == (36, us * US)
    assert ("device_to_host" in summary.transfers) == bool(rank)


def test_each_rank_has_its_own_steps():
    assert part(two_ranks(), steps=2).kernel_time_ns == (1_900 + 3_100) * US


@pytest.mark.parametrize(
    ("selection", "message"),
    [
        ({"steps": 8}, "8 steps, numbered from 0 to 7"),
        ({"steps": "5-2"}, "--steps takes numbers"),
        ({"steps": ""}, "--steps takes numbers"),
        ({"steps": "decode"}, "calls a step decode"),
        ({"range": "forwards"}, "The commonest that do: .*'forward'"),
        ({"range": "load"}, "No range named 'load' launches anything"),
        ({"time": "2s-3s"}, "no GPU work in time 2s-3s"),
        ({"time": "3ms-2ms"}, "ends before it begins"),
        ({"time": "3ms"}, "--time takes a stretch"),
        ({"rank": 0}, "no ranks"),
        ({"gpu": 1}, "no GPU 1. It has 0"),
    ],
)
def test_a_selection_of_nothing_says_what_there_is(selection, message):
    with pytest.raises(InputError, match=message):
        kernelsight.select(loading().capture(), **selection)


def test_a_part_is_saved_and_opened_as_it_was(tmp_path):
    chosen = kernelsight.select(loading().capture(), steps="2,5")
    chosen.save(tmp_path / "part.ksight")
    assert kernelsight.summarize(tmp_path / "part.ksight").to_json() == kernelsight.summarize(chosen).to_json()


def test_report_and_diff_take_a_selection(tmp_path):
    serving().save(tmp_path / "a.ksight")
    serving(decode_us=80).save(tmp_path / "b.ksight")
    report = json.loads(cli("report", "a.ksight", "--steps", "decode", "--json", cwd=tmp_path).stdout)
    assert (report["selection"], report["launches"]) == ("steps decode", 240)
    compare = ("diff", "a.ksight", "b.ksight", "--fail-over", "20%", "--steps")
    assert [cli(*compare, steps, cwd=tmp_path).returncode for steps in ("prefill", "decode", "99")] == [0, 1, 2]


@pytest.mark.parametrize("name", ["torch-2021-resnet50.json.gz", "torch-cuda-graph-nccl.json.gz"])
def test_the_steps_of_a_real_trace_add_up(name):
    capture = kernelsight.load(field_file(name))
    wanted = capture.sql("SELECT count(*) AS n, sum(duration_ns) AS ns FROM launches WHERE step = 2").to_pylist()
    summary = part(capture, steps=2)
    assert [{"n": summary.launches, "ns": summary.kernel_time_ns}] == wanted
    assert [{"ns": summary.verdict.step_ns}] == capture.sql(
        "SELECT duration_ns AS ns FROM steps WHERE step = 2"
    ).to_pylist()
