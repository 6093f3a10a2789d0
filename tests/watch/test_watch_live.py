"""On the stand-in, every channel reads 40 on the first GPU and 41 on the second."""

import http.client
import json
import signal
import subprocess
import threading
from urllib.parse import urlsplit

import pytest
from prometheus_client.parser import text_string_to_metric_families

import kernelsight
from rig.watching import Terminal, add_nvml, start, until


def test_two_gpus_with_metrics_and_a_saved_capture(fake):
    add_nvml(fake)
    flags = ["--jsonl", "-", "--prometheus", 0]
    process = start(fake, *flags, env={"FAKE_GPUS": "2", "FAKE_SAMPLING_OVERFLOW": "1"})
    gpus = until(process, lambda *gpus: all(gpu["counters"] for gpu in gpus))["gpus"]
    assert [(gpu["counters"]["channels"]["dram"], gpu["lost_bursts"]) for gpu in gpus] == [(80, 1), (82, 1)]
    assert gpus[0]["counters"]["sampled_ns"] <= gpus[0]["counters"]["bursts"] * 256 * 8000

    # Unread, its lines would fill the pipe and stop it.
    threading.Thread(target=process.stdout.read, daemon=True).start()
    url = urlsplit(next(line for line in process.stderr if "Metrics are at" in line).split()[-1])
    assert url.hostname == "127.0.0.1"
    connection = http.client.HTTPConnection(url.hostname, url.port, timeout=60)
    connection.request("GET", url.path)
    metrics = {
        (
            sample.name.removeprefix("kernelsight_"),
            *(sample.labels.get(k) for k in ("channel", "phase", "reason")),
        ): sample.value
        for family in text_string_to_metric_families(connection.getresponse().read().decode())
        for sample in family.samples
        if sample.labels["gpu"] == "1"
    }
    metrics = {" ".join(filter(None, key)): value for key, value in metrics.items()}
    expected = {"peak_ratio tensor": 0.41, "time_ratio idle": 0, "power_watts": 690, "throttled power_cap": 1}
    assert expected.items() <= metrics.items()
    assert "temperature_celsius" not in metrics and "peak_ratio fma" not in metrics
    taken = fake.cli("watch", "--prometheus", url.port, "--duration", "1s")
    assert taken.returncode == 3 and "Cannot serve metrics" in taken.stderr

    process.send_signal(signal.SIGUSR1)
    saved = next(line for line in process.stderr if "aved" in line).split()[-1]
    process.terminate()
    assert process.wait(60) == 0
    assert set(kernelsight.load(fake.folder / saved).table("samples")["tensor"].to_pylist()) == {40, 41}
    report = fake.cli("report", saved, "--json", "--html", "page.html")
    assert report.returncode == 0, report.stderr
    assert json.loads(report.stdout)["counters"]["samples"]


def test_denied_counters_show_nvml_and_the_fix(fake):
    add_nvml(fake)
    terminal = Terminal(fake, env={"FAKE_SAMPLING_ERROR": "33", "FAKE_GPUS": "2"})
    text = " ".join(" ".join(terminal.shows("enable profilers for this vGPU")).split())
    for part in ("no counters (virtual-gpu)", "Utilisation 87%", "Memory 25%", "Power 99%", "Throttling power_cap"):
        assert part in text
    terminal.type("\t")
    terminal.shows("> GPU 1")
    terminal.type("s")
    terminal.shows("no samples to save")
    terminal.type("q")
    terminal.when(lambda _: terminal.is_restored())
    assert terminal.process.wait(60) == 0


def test_it_outlives_a_crash_of_the_sampler(fake):
    process = start(fake, "--jsonl", "-", env={"FAKE_SAMPLING_CRASH": "1"})
    (gpu,) = until(process, lambda gpu: gpu["counters_missing"])["gpus"]
    assert "ended unexpectedly" in gpu["counters_missing"]["reason"] and gpu["counters"] is None


@pytest.mark.parametrize(("duty", "expected"), [(20, ["on", "off", "on", "off"]), (100, ["on"])])
def test_counters_are_off_between_rounds(fake, duty, expected):
    log = fake.folder / "switches"
    process = start(fake, "--jsonl", "-", "--window", "3s", "--duty", duty, env={"FAKE_SAMPLING_LOG": str(log)})
    until(process, lambda gpu: gpu["counters"] and (gpu["counters"]["bursts"] > 12 or len(log.read_text().split()) > 3))
    until(process, lambda gpu: len(log.read_text().split()) >= len(expected))
    assert log.read_text().split()[:4] == expected


def test_no_gpu(fake):
    result = fake.cli("watch", env={"FAKE_GPUS": "0"})
    assert result.returncode == 3 and "No NVIDIA GPU is visible" in result.stderr


@pytest.mark.alone
def test_it_lends_the_counters_to_a_recording(rig):
    process = start(rig, "--jsonl", "-", "--gpu", 0)
    until(process, lambda gpu: gpu["counters"])
    recorder = rig.start("gpu.init(); gpu.keep_busy(seconds=0.3)", counters=True, env={"LOCAL_RANK": "0"})
    (gpu,) = until(process, lambda gpu: gpu["counters_missing"])["gpus"]
    assert f"process {recorder.pid} has" in gpu["counters_missing"]["reason"]
    assert rig.finish(recorder)["counters"]["samples"]
    until(process, lambda gpu: gpu["counters"])


def test_a_second_watcher_waits_its_turn(fake):
    first = start(fake, "--jsonl", "-")
    until(first, lambda gpu: gpu["counters"])
    second = start(fake, "--jsonl", "-")
    until(second, lambda gpu: gpu["counters_missing"] and gpu["counters_missing"]["cause"] == "shared")
    first.kill()
    until(second, lambda gpu: gpu["counters"])


@pytest.mark.gpu
@pytest.mark.alone
def test_it_attaches_to_a_running_job(real):
    # One block keeps one SM busy, which must not read as idle.
    script = real.script("gpu.init(); gpu.tell('running'); gpu.keep_busy(until='done')")
    job = subprocess.Popen(script, cwd=real.folder, env=real.environment, start_new_session=True)
    real.started.append(job)
    real.told("running")
    process = start(real, "--jsonl", "-", "--gpu", 0, "--window", "5s")
    (gpu,) = until(process, lambda gpu: gpu["counters"] and gpu["counters"]["bursts"] >= 5)["gpus"]
    assert gpu["counters"]["idle"] < 0.3 and gpu["nvml"]["memory_used_bytes"]
    (real.folder / "done").touch()
    assert job.wait(60) == 0
    until(process, lambda gpu: gpu["counters"] and gpu["counters"]["idle"] > 0.95)
