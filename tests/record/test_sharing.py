"""Another profiler in the recorded process, and the process after a block has ended."""

import json

import pytest

from kernelsight.record import driver
from kernelsight.record.cupti import find_cupti
from rig import launches, warned


@pytest.fixture
def shared(rig, guest_library):
    rig.environment["RIG_GUEST"] = str(guest_library)
    rig.environment["RIG_CUPTI"] = rig.environment.get("KERNELSIGHT_CUPTI") or str(find_cupti(driver.cuda_version()[0]))
    return rig


def assert_kernels_follow_their_calls(capture):
    """They would not on a clock that the other profiler had left behind."""
    rows = capture.table("launches").to_pylist()
    assert all(-1e6 < row["start"] - row["call_start"] < 1e9 and row["duration"] > 90_000 for row in rows)
    assert sorted(row["duration"] for row in rows)[len(rows) // 2] < 150_000


@pytest.mark.parametrize(
    "loading", ["guest = gpu.guest(); gpu.init()", "gpu.init(); guest = gpu.guest()"], ids=["before CUDA", "after"]
)
def test_another_profiler_has_its_turn_and_then_recording_goes_on(shared, loading):
    report = shared.record(f"""
        {loading}
        gpu.launch("alpha", 30, us=100)  # still queued when the other starts
        for finalize in (False, True):
            guest.guest_start()
            gpu.launch("delta", 20, us=100)
            gpu.sync()
            time.sleep(0.15)
            assert (seen := guest.guest_stop(finalize)) == 20, seen
            gpu.launch("beta", 50, us=100)
        gpu.sync()
    """)
    assert (launches(report), report["dropped"], report["complete"]) == ({"alpha": 30, "beta": 100}, 40, False)
    assert warned(report, "Another profiler")
    assert_kernels_follow_their_calls(shared.capture())


def test_a_profiler_that_runs_to_the_end_is_counted_too(shared):
    report = shared.record("gpu.init()\ngpu.launch()\ngpu.guest().guest_start()\ngpu.launch('beta', 9)")
    assert (launches(report), report["dropped"], report["complete"]) == ({"alpha": 1}, 9, False)


def test_a_window_does_not_switch_off_the_other_profiler(shared):
    report = shared.record("""
        gpu.init()
        guest = gpu.guest()
        guest.guest_start()
        with gpu.nvtx("wanted"):
            time.sleep(0.001)
            gpu.launch("delta", 3)
        gpu.launch("delta", 4)
        gpu.sync()
        assert (seen := guest.guest_stop(False)) == 7, seen
        gpu.launch("delta")
        with gpu.nvtx("wanted"):
            gpu.launch("beta", 5)
        gpu.sync()
    """, "--range", "wanted")  # fmt: skip
    assert (launches(report), report["dropped"]) == ({"beta": 5}, 3)


def test_a_profiler_before_between_and_across_the_end_of_blocks(shared):
    output = shared.python("""
        import kernelsight
        gpu.init()
        guest, seen = gpu.guest(), []
        for number in range(3):
            guest.guest_start()
            gpu.launch("delta", 4)
            gpu.sync()
            seen.append(guest.guest_stop(False))
            with kernelsight.record(f"{number}.ksight", counters=False) as run:
                gpu.launch("alpha", 5, us=100)
                if number == 1:
                    guest.guest_start()
            seen.append(run.summary.to_json()["launches"])
            if number == 1:
                gpu.launch("delta", 6)
                gpu.sync()
                seen.append(guest.guest_stop(False))
        print(seen)
    """)
    assert json.loads(output) == [4, 5, 4, 5, 6, 4, 5]


def test_blocks_end_safely_while_other_threads_launch_and_wait(rig):
    output = rig.python("""
        import threading, kernelsight
        gpu.init()
        counts = []

        def now_and_then():
            while not os.path.exists("go"):
                gpu.launch("delta", us=20_000 if len(counts) == 2 else 1, stream=1)
                gpu.sync(1)
                time.sleep(0.01 * (len(counts) > 0))

        worker = threading.Thread(target=now_and_then)
        worker.start()
        for _ in range(6):
            with kernelsight.record(counters=False) as run, gpu.nvtx("inside"):
                gpu.launch("beta", 3, us=20_000)  # still running when the block ends
            with gpu.nvtx("between"):
                gpu.launch("alpha")
            report = run.summary.to_json()
            beta = sum(kernel["launches"] for kernel in report["kernels"] if "beta" in kernel["name"])
            counts.append([beta, report["dropped"], [row["name"] for row in report["ranges"]]])
        gpu.tell("go")
        worker.join()
        print(str(counts).replace("'", '"'))
    """)
    assert json.loads(output) == [[3, 0, ["inside"]]] * 6


@pytest.mark.parametrize(
    ("environment", "attached"),
    [({}, 0), ({"FAKE_CUPTI_VERSION": "22"}, 1), ({"TEARDOWN_CUPTI": "0"}, 1)],
    ids=["by default", "not before 12.6", "not if forbidden"],
)
def test_a_block_detaches_cupti(fake, environment, attached):
    fake.environment |= environment
    output = fake.python("""
        import kernelsight
        gpu.init()
        for _ in range(2):
            with kernelsight.record(counters=False) as run:
                gpu.graph(2)
                during = gpu.library.rig_attached()
            print(run.summary.to_json()["launches"], during, gpu.library.rig_attached())
    """)
    assert output.splitlines() == [f"6 1 {attached}"] * 2
