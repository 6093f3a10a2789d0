"""When things go wrong, the program goes on and the capture says what was lost."""

import json
import os
import resource
import signal
import sys

import pytest

import kernelsight
from kernelsight.record.spool import is_running
from rig import launches, wait_for, warned

# Well into a long kernel, whose record shares a buffer with those of kernels that have finished.
IN_A_LONG_KERNEL = """
    gpu.init()
    gpu.launch("alpha", 100)
    gpu.sync()
    with gpu.nvtx("never closed"):
        gpu.launch("beta", 30)
        gpu.launch("delta", us=4e6)
        time.sleep(1.5)
        gpu.tell("ready")
        {}
"""


def assert_only_the_long_kernel_is_lost(report):
    assert launches(report).items() >= {"alpha": 100, "beta": 30}.items()
    assert not report["complete"]
    assert [(row["name"], row["launches"] >= 30) for row in report["ranges"]] == [("never closed", True)]


@pytest.mark.parametrize(
    ("ending", "code"),
    [
        ("os._exit(5)", 5),
        ("os.abort()", 134),
        ("import ctypes; ctypes.string_at(0)", 139),
        ("os.kill(os.getpid(), 9)", 137),
    ],
    ids=["_exit", "abort", "segfault", "SIGKILL"],
)
def test_a_program_that_dies_in_a_long_kernel(rig, ending, code):
    assert_only_the_long_kernel_is_lost(rig.record(IN_A_LONG_KERNEL.format(ending), code=code))


@pytest.mark.parametrize("send", [os.kill, os.killpg], ids=["to the recorder", "to the group"])
@pytest.mark.parametrize("number", [signal.SIGTERM, signal.SIGINT], ids=["SIGTERM", "Ctrl-C"])
def test_a_signal_in_a_long_kernel(rig, send, number):
    recorder = rig.start(IN_A_LONG_KERNEL.format("time.sleep(60)"))
    rig.told("ready")
    send(recorder.pid, number)
    assert_only_the_long_kernel_is_lost(rig.finish(recorder, 128 + number))


@pytest.mark.parametrize("send", [os.kill, os.killpg], ids=["to the recorder", "to the group"])
def test_a_program_gets_each_signal_once(fake, send):
    recorder = fake.start("""
        caught = []
        signal.signal(signal.SIGINT, lambda *_: caught.append(1))
        gpu.tell("ready")
        while not caught:
            time.sleep(0.001)
        time.sleep(1)
        sys.exit(len(caught))
    """)
    fake.told("ready")
    send(recorder.pid, signal.SIGINT)
    assert warned(fake.finish(recorder, 1), "interrupted by SIGINT")


def test_work_around_a_long_kernel_is_recorded_once(rig):
    report = rig.record("""
        gpu.init()
        gpu.launch("alpha", 20)
        gpu.copy(64)
        gpu.memset(64)
        gpu.launch("delta", us=1e6)
        gpu.launch("beta", 2000, stream=1)
        gpu.sync(0)
        gpu.sync(1)
    """)
    assert launches(report) == {"alpha": 20, "delta": 1, "beta": 2000}
    assert {kind: total["bytes"] for kind, total in report["transfers"].items()} == {"host_to_device": 64, "memset": 64}


def test_a_program_that_exits_with_work_queued_is_waited_for(rig):
    report = rig.record("gpu.init()\ngpu.launch(count=10, us=20_000)")
    assert (report["launches"], report["complete"]) == (10, True)


def test_launches_that_never_finished_are_counted(rig):
    report = rig.record("gpu.init()\ngpu.launch(us=4e6)\ngpu.launch('beta', 4)\ntime.sleep(0.6)\nos._exit(0)")
    assert (report["dropped"], report["complete"]) == (5, False)


@pytest.mark.alone
def test_a_killed_recorder_leaves_a_spool_that_report_opens(rig):
    program = (
        "gpu.init()\ngpu.launch('beta', 40)\ngpu.keep_busy(seconds=1)\ngpu.tell('ready')\ngpu.keep_busy(until='go')"
    )
    recorder = rig.start(program + "\ngpu.tell('done')", counters=True)
    pid = rig.told("ready")
    with open(f"/proc/{recorder.pid}/task/{recorder.pid}/children") as file:
        helpers = [int(child) for child in file.read().split() if int(child) != pid]
    recorder.kill()
    wait_for(lambda: not any(map(is_running, helpers)), "the sampler to free the counters")
    (rig.folder / "go").touch()
    rig.told("done")
    for name in (rig.spool, rig.output):
        report = json.loads(rig.cli("report", name, "--json").stdout)
        assert launches(report)["beta"] == 40
        assert report["counters"]["samples"] > 0
        assert not report["complete"]
    assert "cut short" in rig.record([sys.executable, "-c", "pass"], code=2)["stderr"]


def test_a_torn_record_at_the_end_of_a_spool_is_left_out(fake):
    recorder = fake.start("gpu.init()\ngpu.launch(count=9)\ntime.sleep(0.6)\ngpu.tell('ready')\ntime.sleep(60)")
    fake.told("ready")
    os.killpg(recorder.pid, signal.SIGKILL)
    [path] = fake.spool.glob("process-*/launches")
    os.truncate(path, path.stat().st_size - 5)
    assert kernelsight.load(fake.spool).count("launches") == 8


def test_forked_workers_do_no_harm(rig):
    report = rig.record("""
        import multiprocessing

        def work(_):
            with gpu.nvtx("in a worker"):
                return os.getpid()

        gpu.init()
        with gpu.nvtx("epoch"):
            for _ in range(3):
                gpu.launch(count=100)
                with multiprocessing.get_context("fork").Pool(4) as pool:
                    pool.map(work, range(100))
        if not os.fork():
            sys.exit(0)  # through the exit handlers
        assert os.wait()[1] == 0
        gpu.sync()
    """)
    assert (report["launches"], report["complete"], len(report["ranks"])) == (300, True, 1)
    assert "in a worker" not in rig.capture().names


def test_a_child_forked_before_cuda_starts_is_recorded(rig):
    report = rig.record("""
        with gpu.nvtx("parent's"):
            if not os.fork():
                gpu.init()
                gpu.launch(count=3)
                gpu.sync()
                sys.exit(0)
        os.wait()
    """)
    assert [(row["name"], row["launches"]) for row in report["ranges"]] == [("parent's", 3)]


# Each buffer is held back by one long kernel in it.
OVERFLOWING = """
    gpu.init()
    for _ in range(30):
        gpu.launch("delta", us=60_000)
        gpu.launch("alpha", 500, stream=1)
    gpu.sync(0)
    gpu.sync(1)
"""


def test_a_cupti_that_would_crash_is_never_refused_a_buffer(fake):
    report = fake.record(OVERFLOWING, "--buffer-mb", "1", env={"FAKE_CUPTI_VERSION": "26"})
    assert (report["launches"], report["dropped"]) == (30 * 501, 0)


def test_overflowing_buffers_are_counted(rig):
    report = rig.record(OVERFLOWING, "--buffer-mb", "1")
    assert report["dropped"] > 0
    assert report["launches"] + report["dropped"] == 30 * 501
    assert warned(report, f"dropped {report['dropped']:,} records")
    assert not report["complete"]


def test_a_spool_that_cannot_grow_does_not_stop_the_program(rig):
    report = rig.record("""
        import resource
        signal.signal(signal.SIGXFSZ, signal.SIG_DFL)
        gpu.init()
        gpu.launch("beta", 100)
        time.sleep(0.5)
        resource.setrlimit(resource.RLIMIT_FSIZE, (100_000, 100_000))
        gpu.launch("alpha", 20_000)
        gpu.sync()
        time.sleep(0.3)
        print("ran to the end")
    """)
    assert "ran to the end" in report["stderr"]
    assert launches(report)["beta"] == 100
    assert warned(report, "could not write its spool")
    assert report["dropped"] > 0
    assert not report["complete"]


def test_a_capture_that_cannot_be_written_keeps_its_spool(fake):
    def little_room():
        resource.setrlimit(resource.RLIMIT_FSIZE, (8_000, 8_000))

    result = fake.record("gpu.init()\ngpu.launch(count=50)\ngpu.sync()", code=3, preexec_fn=little_room)
    assert f"The recording is kept: kernelsight report {fake.spool}" in result["stderr"]
    assert kernelsight.load(fake.spool).count("launches") == 50
    assert sorted(path.name for path in fake.folder.iterdir()) == ["program.py", "run.ksight.spool"]


@pytest.mark.parametrize(
    ("fault", "reason"),
    [
        ({"FAKE_SAMPLING_ERROR": "35"}, "administrator"),
        ({"FAKE_SAMPLING_ERROR": "26"}, "holds the counters"),
        ({"FAKE_SAMPLING_ERROR": "43"}, "MIG"),
        ({"FAKE_SAMPLING_CRASH": "1"}, "ended unexpectedly"),
        ({"FAKE_CUPTI_VERSION": "22"}, "CUPTI 12.4 cannot sample"),
    ],
    ids=["denied", "busy", "MIG", "crash", "old CUPTI"],
)
def test_without_counters_the_timeline_is_still_recorded(fake, fault, reason):
    report = fake.record("gpu.init()\ngpu.launch('beta', 7)\ngpu.keep_busy(seconds=0.3)", counters=True, env=fault)
    assert launches(report)["beta"] == 7
    assert warned(report, "Counters are missing")
    assert reason in report["counters"]["missing"]
    assert report["kernels"][0]["tensor_pct"] is None


@pytest.mark.parametrize("interval", ["4us", "1ms"])
def test_sampling_goes_on_after_an_overflow(fake, interval):
    options = {"counters": True, "env": {"FAKE_SAMPLING_OVERFLOW": "1"}}
    report = fake.record("gpu.init()\ngpu.keep_busy(seconds=1)", "--interval", interval, **options)
    assert report["counters"]["samples"] > 0
    assert warned(report, "lost 1 batch of samples")


@pytest.mark.parametrize(
    ("fault", "reason"),
    [({"FAKE_TAKEN": "1"}, "another profiler"), ({"FAKE_CUPTI_VERSION": "17"}, "older than CUDA 12")],
)
def test_a_process_that_cannot_be_traced_still_runs(fake, fault, reason):
    report = fake.record("gpu.init()\ngpu.launch()\ngpu.sync()\nsys.exit(4)", env=fault, code=4)
    assert report["launches"] == 0
    assert warned(report, reason)
    assert not warned(report, "window never opened")


def test_a_closed_pipe_changes_nothing(fake):
    recorder = fake.start("gpu.init()\ngpu.launch()\nsys.exit(9)")
    recorder.stdout.close()
    assert "Traceback" not in recorder.stderr.read()
    assert (recorder.wait(), fake.capture().count("launches")) == (9, 1)


def test_ctrl_c_before_the_program_starts_leaves_nothing(fake):
    recorder = fake.start("gpu.tell('ran')", counters=True, env={"FAKE_SAMPLING_DELAY_S": "2"})
    wait_for(lambda: list(fake.spool.glob("gpu-*")), "the sampler")
    os.killpg(recorder.pid, signal.SIGINT)
    fake.finish(recorder, 130)
    assert [path.name for path in fake.folder.iterdir()] == ["program.py"]


def test_no_gpu_is_exit_3_with_the_remedy(fake):
    result = fake.record("gpu.tell('ran')", env={"FAKE_GPUS": "0"}, code=3)
    assert "--gpus all" in result["stderr"]
    assert sorted(path.name for path in fake.folder.iterdir()) == ["program.py"]


def test_an_output_is_not_overwritten_unasked(fake):
    fake.output.write_text("precious")
    assert "--force" in fake.record("gpu.tell('ran')", code=2)["stderr"]
    assert fake.output.read_text() == "precious"
    assert not (fake.folder / "ran").exists()
    assert fake.record("gpu.init()\ngpu.launch()", "--force")["launches"] == 1


def test_default_names_never_collide(fake):
    command = fake.script("gpu.init()\ngpu.launch()", "train.py")
    for _ in range(2):
        result = fake.cli("record", "--no-counters", *command)
        assert result.returncode == 0, result.stderr
    names = sorted(path.name for path in fake.folder.iterdir())
    assert names == ["train-2.html", "train-2.ksight", "train.html", "train.ksight", "train.py"]


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["--", "no-such-program"], "was not found"),
        (["--interval", "1us", "--", "true"], "from 2us"),
        (["--burst", "1s", "--", "true"], "a burst lasts"),
        (["--delay", "soon", "--", "true"], "not a duration"),
        (["--paused", "--delay", "1", "--", "true"], "Give one of them"),
        (["--then-stop", "--", "true"], "needs a window that closes"),
        (["-o", "missing/run.ksight", "--", "true"], "does not exist"),
        (["-o", "a", "--html", "a", "--", "true"], "cannot both be"),
    ],
)
def test_bad_usage_is_exit_2(fake, arguments, message):
    result = fake.cli("record", *arguments)
    assert (result.returncode, result.stdout) == (2, "")
    assert message in result.stderr
    assert "Traceback" not in result.stderr
