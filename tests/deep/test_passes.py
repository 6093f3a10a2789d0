"""`record --deep` through the command line, on a GPU and on the stand-in."""

import signal

import pytest

from kernelsight.record import passes
from kernelsight.record.options import Window
from rig import launches, warned

pytestmark = pytest.mark.alone

COUNT_RUNS = "open('runs', 'a').write('.')\nrun = len(open('runs').read())\ngpu.init()\n"


def runs(rig):
    return len((rig.folder / "runs").read_text())


def measured(rig):
    """For each kernel that the passes tried, its counts at its first instruction."""
    capture = rig.capture()
    names = {
        row["kernel"]: capture.kernels[row["kernel"]].name.split("(")[0] for row in capture.table("code").to_pylist()
    }
    found = {name: {} for name in names.values()}
    for row in capture.table("instructions").to_pylist():
        if row["offset"] == 0:
            found[names[row["kernel"]]][row["count"]] = row["value"]
    return found


def test_the_kernels_that_take_the_time_are_measured_once_each(rig):
    program = """
gpu.launch('alpha', 20, us=500)
gpu.launch('beta', 20, us=300)
gpu.launch('delta', 2)
gpu.graph(2)
gpu.sync()"""
    report = rig.record(COUNT_RUNS + program, "--deep")
    assert (runs(rig), launches(report)) == (4, {"alpha": 22, "beta": 22, "delta": 4})
    assert "runs the program 4 times" in report["stderr"]
    assert not warned(report, "kernel"), report["warnings"]
    assert measured(rig).keys() == {"alpha", "beta"}
    capture = rig.capture()
    for row in capture.table("code").to_pylist():
        assert capture.cubin(row["cubin"]).startswith(b"\x7fELF")
        assert "EXIT" in row["listing"]
    counts = {(row["kernel"], row["count"].partition("_")[0]) for row in capture.table("instructions").to_pylist()}
    timed = [row["kernel"] for row in capture.table("metrics").to_pylist() if row["metric"] == "gpu__time_duration.sum"]
    assert len(timed) == 2
    assert counts >= {(kernel, count) for kernel in timed for count in ("executed", "stall")}
    assert sorted(path.name for path in rig.folder.iterdir()) == ["program.py", "run.ksight", "runs"]


def test_windows_and_patterns_narrow_it(rig):
    program = """
gpu.launch('alpha', 3, us=900)
with gpu.nvtx('hot'):
    gpu.launch('beta', 3, us=200)
    gpu.launch('delta', 3, us=200)
gpu.sync()"""
    rig.record(COUNT_RUNS + program, "--deep", "--range", "hot", "--kernel", "alpha|beta")
    assert [(name, "executed" in counts) for name, counts in measured(rig).items()] == [("beta", True)]


def test_a_kernel_has_stall_samples_though_it_first_ran_before_the_window(rig):
    program = "gpu.launch('beta', us=50)\nwith gpu.nvtx('hot'):\n gpu.launch('beta', 3, us=500)\ngpu.sync()"
    report = rig.record("gpu.init()\n" + program, "--deep", "--range", "hot")
    assert not warned(report, "No stall samples"), report["warnings"]
    assert any(count.startswith("stall_") for count in rig.capture().table("instructions")["count"].to_pylist())


def test_kernels_that_a_later_run_does_not_launch_are_named(rig):
    program = "gpu.launch('alpha', us=300)\ngpu.launch('beta', int(run != 3), us=300)\ngpu.sync()"
    report = rig.record(COUNT_RUNS + program, "--deep")
    assert warned(report, "1 kernel (beta). No instruction counts: that run did not launch it")
    assert ["executed" in measured(rig)[name] for name in ("alpha", "beta")] == [True, False]


def test_then_stop_ends_every_run_of_a_server(rig):
    program = "gpu.keep_busy('alpha', 100)\nopen('ended', 'w')"
    rig.record(COUNT_RUNS + program, "--deep", "--duration", "3s", "--then-stop")
    assert (runs(rig), (rig.folder / "ended").exists()) == (4, False)
    assert "executed" in measured(rig)["alpha"]


def test_two_processes_share_the_work(rig):
    child = rig.script("gpu.init()\ngpu.launch('alpha', 5, us=300)\ngpu.launch(sys.argv[1], 5, us=300)\ngpu.sync()")
    both = f"{' '.join(child)} beta & {' '.join(child)} delta; wait"
    rig.record(["sh", "-c", both], "--deep", "--kernel", ".")
    assert {name for name, counts in measured(rig).items() if "executed" in counts} == {"alpha", "beta", "delta"}


@pytest.mark.parametrize(
    ("program", "flags", "ns"),
    [
        ("gpu.launch(us=9000); gpu.launch(count=5, us=100)", [], 100_000),
        ("gpu.launch(count=9, us=10); gpu.launch(count=3, us=700)", [], 700_000),
        ("gpu.launch(count=5, us=700); gpu.profiler(1); gpu.launch(us=30)", ["--profiler-api"], 30_000),
        ("gpu.launch(us=40); gpu.profiler(1); gpu.graph(5)", ["--profiler-api", "--kernel", "alpha"], 40_000),
        ("gpu.launch(us=700); time.sleep(3); gpu.launch(us=30)", ["--delay", "2.5s"], 30_000),
    ],
    ids=["cold start", "two sizes", "window", "only in a graph", "delay"],
)
def test_the_launch_that_is_measured_is_a_typical_one_of_the_window(fake, program, flags, ns):
    fake.record(f"gpu.init()\n{program}\ngpu.sync()", "--deep", *flags)
    assert measured(fake) == {"alpha": {"executed": ns, "stall_barrier": 7}}


def test_a_context_that_is_made_again_is_measured_too(rig):
    program = "gpu.launch('alpha', us=300)\ngpu.sync()\ngpu.reset()\ngpu.init()\ngpu.launch('beta', us=300)\ngpu.sync()"
    report = rig.record(COUNT_RUNS + program, "--deep")
    assert not warned(report, "kernel"), report["warnings"]
    assert {name for name, counts in measured(rig).items() if "executed" in counts} == {"alpha", "beta"}


def test_each_gpu_of_a_process_is_measured(fake):
    program = "gpu.init(0)\ngpu.init(1)\ngpu.launch('beta', us=200)\ngpu.init(0)\ngpu.launch(us=300)\ngpu.sync()"
    report = fake.record(program, "--deep", env={"FAKE_GPUS": "2"})
    assert not warned(report, "kernel"), report["warnings"]
    assert {name: counts["executed"] for name, counts in measured(fake).items()} == {"alpha": 300_000, "beta": 200_000}


def test_a_launch_that_fails_leaves_the_probes_fit_for_the_next(fake):
    program = "gpu.launch(us=300) if run == 1 else gpu.bad_launch()\ngpu.launch('beta', us=200)\ngpu.sync()"
    report = fake.record(COUNT_RUNS + program, "--deep")
    assert [warning.partition(". ")[0] for warning in report["warnings"] if "No " in warning] == [
        "1 kernel (alpha)"
    ] * 3
    assert warned(report, "its launch failed")
    assert measured(fake) == {"alpha": {}, "beta": {"executed": 200_000, "stall_barrier": 7}}


@pytest.mark.parametrize(
    ("fault", "words", "left"),
    [
        ({"FAKE_DEEP_HUGE": "1"}, "No instruction counts", {"stall_barrier": 7}),
        ({"FAKE_CUPTI_VERSION": "21"}, "No stall samples: they need CUPTI 12.4", {"executed": 100_000}),
        ({"FAKE_DEEP_ERROR": "26"}, "No instruction counts: cuptiSassMetricsEnable returned", {}),
    ],
    ids=["out of memory", "old CUPTI", "busy"],
)
def test_a_probe_that_fails_does_not_harm_the_program(fake, fault, words, left):
    report = fake.record("gpu.init()\ngpu.launch(us=100)\ngpu.sync()", "--deep", env=fault)
    assert warned(report, words), report["warnings"]
    assert not warned(report, "exit code")
    assert measured(fake) == {"alpha": left}


def test_denied_counters_stop_the_passes_and_give_the_fix(fake):
    report = fake.record(COUNT_RUNS + "gpu.launch(us=100)\ngpu.sync()", "--deep", env={"FAKE_DEEP_ERROR": "35"})
    assert (runs(fake), launches(report)) == (2, {"alpha": 1})
    assert warned(report, "administrator")


def test_a_later_run_that_fails_is_reported_and_the_exit_code_is_the_first_runs(fake):
    program = "assert run != 2, 'the [red]port is taken'\ngpu.launch(us=100)\ngpu.sync()"
    report = fake.record(COUNT_RUNS + program, "--deep")
    assert warned(report, "hardware metrics, the program ended with exit code 1")
    assert "the [red]port is taken" in report["stderr"]
    assert measured(fake)["alpha"]["executed"] == 100_000


@pytest.mark.parametrize("at", [1, 3])
def test_an_interruption_keeps_what_there_is(fake, at):
    program = f"gpu.launch(us=100)\ngpu.sync()\nif run == {at}:\n time.sleep(0.3); gpu.tell('there'); time.sleep(60)"
    process = fake.start(COUNT_RUNS + program, "--deep")
    fake.told("there")
    process.send_signal(signal.SIGTERM)
    report = fake.finish(process, code=143 if at == 1 else 0)
    assert (runs(fake), launches(report)) == (at, {"alpha": 1})
    assert measured(fake) == ({} if at == 1 else {"alpha": {"executed": 100_000}})


def test_each_run_reads_the_same_input(fake):
    (path := fake.folder / "input").write_text("250")
    with path.open() as given:
        fake.record("gpu.init()\ngpu.launch(us=int(input()))\ngpu.sync()", "--deep", stdin=given)
    assert measured(fake)["alpha"]["executed"] == 250_000


@pytest.mark.parametrize(("probe", "skip"), [("counts", 0), ("stalls", 1)])
def test_a_launch_that_never_ends_when_measured_stops_the_program(fake, monkeypatch, probe, skip):
    fake.record("gpu.init()\ngpu.launch(us=1)\ngpu.sync()")
    for name, value in fake.environment.items():
        monkeypatch.setenv(name, value)
    monkeypatch.setattr(passes, "PATIENCE_S", 1)
    monkeypatch.setattr("kernelsight.record.driver.cuda_version", lambda: (13, 0))
    one = passes.Pass(
        fake.folder / "pass",
        probe,
        ["smsp__sass_inst_executed"],
        [passes.Target(0, fake.capture().kernels[0], 1000, skip)],
    )
    outcome = one.run(fake.script("gpu.init()\ngpu.launch(us=100e6)"), Window(), print, lambda share: None)
    assert "did not finish" in outcome.missed[0]


@pytest.mark.parametrize(
    ("flags", "env", "words"),
    [
        (["--kernel", "x"], {}, "Give both"),
        (["--deep", "--kernel", "("], {}, "not a regular expression"),
        (["--deep", "--paused"], {}, "--then-stop"),
        (["--deep"], {"RANK": "1", "WORLD_SIZE": "2"}, "before torchrun"),
    ],
)
def test_misuse_is_refused_before_the_program_runs(fake, flags, env, words):
    assert words in fake.record(COUNT_RUNS, *flags, code=2, env=env)["stderr"]
    assert not (fake.folder / "runs").exists()
