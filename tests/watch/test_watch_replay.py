import json
import os
import shutil
import signal
import sys
from pathlib import Path

import pytest

import kernelsight
from kernelsight.cli.main import main
from rig import DEMO, Rig, wait_for
from rig.watching import Terminal, start
from tiny_model import tiny_model

RECORDED = Path(__file__).parents[1] / "fixtures/format-1.ksight"


@pytest.fixture
def here(tmp_path):
    yield (rig := Rig(tmp_path, {}))
    for process in rig.started:
        process.kill()


def test_the_figures_are_the_captures(here):
    process = start(here, "--replay", RECORDED, "--speed", 1000, "--no-model", "--json", "--jsonl", "log")
    out, _ = process.communicate()
    (gpu,) = json.loads(out)["gpus"]
    samples = kernelsight.load(RECORDED).table("samples")
    weights, counters = samples["duration"].to_numpy(), gpu["counters"]
    assert (counters["bursts"], counters["sampled_ns"], counters["phases"]) == (8, weights.sum(), None)
    assert counters["channels"]["tensor"] == pytest.approx(weights @ samples["tensor"] / weights.sum(), abs=0.01)
    assert counters["idle"] == pytest.approx(weights @ (samples["sm_active"].to_numpy() == 0) / weights.sum(), abs=1e-4)
    last = json.loads((here.folder / "log").read_text().splitlines()[-1])
    stored = json.loads((Path(__file__).parent / "lines-1.jsonl").read_text())
    assert last["version"] == stored["version"]
    assert last["gpus"] == [gpu] and counters.pop("bound") == "host"
    assert stored["gpus"] == [gpu]


def test_the_shipped_model_names_the_phases_of_a_real_job(here):
    """The shares are those that `record --ops` gave the same transformer."""
    out, _ = start(here, "--replay", RECORDED.parent / "h200/watched.ksight", "--speed", 1000, "--json").communicate()
    phases = json.loads(out)["gpus"][0]["counters"]["phases"]
    for phase, share in {"matmul": 0.548, "elementwise": 0.161, "attention": 0.095, "conv": 0}.items():
        assert phases.get(phase, 0) == pytest.approx(share, abs=0.1), phase


def test_it_ends_when_its_reader_does(here):
    process = start(here, "--replay", DEMO, "--loop")
    assert process.stdout.readline().startswith("GPU 0 NVIDIA H100 80GB HBM3: ")
    process.stdout.close()
    assert process.wait(60) == 0
    assert "Traceback" not in process.stderr.read()


def test_a_reader_that_has_stopped_reading_does_not_keep_it_from_ending(here):
    process = start(here, "--replay", DEMO, "--loop", "--every", "50ms", "--jsonl", "-")
    assert process.stdout.readline().startswith("{")
    with open(f"/proc/{process.pid}/fd/1", "wb", buffering=0) as pipe:
        os.set_blocking(pipe.fileno(), False)
        while pipe.write(b"x"):
            pass
    process.terminate()
    assert process.wait(60) == 0


def test_the_view_resizes_saves_suspends_and_restores_the_terminal(here):
    name = "[red]a\x1b[2Jb.ksight"
    shutil.copy(RECORDED, here.folder / name)
    terminal = Terminal(here, "--replay", name, "--speed", 20, "--model", tiny_model(here.folder))
    lines = terminal.shows("The replay has ended")
    assert r"replay of [red]a\x1b[2Jb.ksight" in lines[0]
    assert lines[1].startswith("GPU 0 NVIDIA H200: ") and "61% idle" in lines[1]
    assert "8 bursts" in lines[2] and lines[3].startswith("busy") and lines[4].startswith(" ")
    assert any(line.startswith("Tensor pipe") and line[-1] in "▁▂▃▄▅▆▇█" for line in lines)
    assert not terminal.is_restored()

    terminal.resize(40, 10)
    lines = terminal.when(lambda lines: lines[0].startswith("kernelsight") and lines[-1].startswith("q quit"))
    assert len(lines) == 10 and any(line.startswith("idle") for line in lines)
    terminal.resize(8, 1)
    terminal.when(lambda lines: lines == ["GPU 0 N…"])
    terminal.resize(120, 40)
    terminal.type("s")
    terminal.shows("Saved watch-")
    (saved,) = here.folder.glob("watch-*.ksight")
    assert kernelsight.load(saved).table("samples")["tensor"] == kernelsight.load(RECORDED).table("samples")["tensor"]

    terminal.type("\x1a")
    terminal.when(lambda _: terminal.is_restored())
    wait_for(lambda: ") T " in Path(f"/proc/{terminal.process.pid}/stat").read_text(), "it to stop")
    terminal.process.send_signal(signal.SIGCONT)
    terminal.when(lambda _: not terminal.is_restored())
    terminal.type("\x03")
    terminal.when(lambda _: terminal.is_restored())
    assert terminal.process.wait(60) == 0


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        (["--gpu", "3"], "no samples of GPU 3"),
        (["--every", "0"], "at least"),
        (["--window", "1h"], "at most"),
        (["--speed", "nan"], "--speed"),
        (["--interval", "1ns"], "interval"),
        (["--json", "--jsonl", "-"], "standard output"),
        (["--save-to", "nowhere"], "does not exist"),
        (["--model", str(DEMO)], "resnet.ksight"),
        (["--replay", "absent.ksight"], "absent.ksight"),
    ],
)
def test_bad_usage(flags, message, monkeypatch, capsys):
    monkeypatch.setenv("OPENBLAS_NUM_THREADS", "1")
    monkeypatch.setattr(sys, "argv", ["kernelsight", "watch", "--replay", str(DEMO), *flags])
    with pytest.raises(SystemExit) as ending:
        main()
    assert ending.value.code == 2
    assert message in capsys.readouterr().err
