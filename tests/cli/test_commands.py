import json
import subprocess
import sys

import pytest

import kernelsight
from made_up import Script, training
from rig import DEMO, cli


def test_report_json_is_one_object_with_the_contracts_keys():
    result = cli("report", DEMO, "--json")
    report = json.loads(result.stdout)
    assert report["launches"] == sum(kernel["launches"] for kernel in report["kernels"]) > 0
    assert report["kernels"][0].keys() >= {"name", "launches", "time_ns", "l1", "label_source"}
    assert report["findings"][0].keys() >= {"id", "message", "file", "line"}
    assert sum(report["phases"].values()) == pytest.approx(1)
    assert report["warnings"] == []


def test_a_capture_with_no_kernels_gives_zeros_and_a_warning(tmp_path):
    Script().capture().save(tmp_path / "empty.ksight")
    outputs = ["--html", tmp_path / "a.html", "--perfetto", tmp_path / "a.json"]
    report = json.loads(cli("report", tmp_path / "empty.ksight", "--json", *outputs).stdout)
    assert (report["launches"], report["kernel_time_ns"], len(report["warnings"])) == (0, 0, 1)
    assert json.loads((tmp_path / "a.json").read_text())["traceEvents"]


@pytest.mark.parametrize("arguments", [["--help"], ["record", "--help"], ["report", DEMO]])
def test_heavy_libraries_are_not_loaded(arguments):
    command = [sys.executable, "-X", "importtime", "-m", "kernelsight", *map(str, arguments)]
    result = subprocess.run(command, capture_output=True, text=True, check=True)
    loaded = {line.rpartition("|")[2].strip() for line in result.stderr.splitlines()}
    assert "typer" in loaded
    assert not loaded & {"torch", "triton", *(["numpy", "pyarrow"] if "--help" in arguments else [])}


@pytest.mark.parametrize(
    "content",
    [
        b"",
        b"hello\n",
        b"\x89PNG\r\n\x1a\n" + bytes(range(256)),
        b'{"a": 1}',
        b"PK\3\4junk",
        b"\x1f\x8bjunk",
        b"SQLite format 3\0junk",
    ],
    ids=["empty", "text", "binary", "json", "zip", "gzip", "sqlite"],
)
def test_a_file_that_is_no_profile_is_exit_2_with_its_name(tmp_path, content):
    (tmp_path / "[odd] name").write_bytes(content)
    result = cli("report", "[odd] name", "--json", cwd=tmp_path)
    assert (result.returncode, result.stdout) == (2, "")
    assert "[odd] name" in result.stderr
    assert "Traceback" not in result.stderr


@pytest.mark.parametrize("flag", ["--html", "--perfetto"])
def test_an_output_never_replaces_the_input_or_another_file(tmp_path, flag):
    training(2).capture().save(tmp_path / "run.ksight")
    (tmp_path / "notes").write_text("mine")
    assert cli("report", "run.ksight", flag, "run.ksight", "--force", cwd=tmp_path).returncode == 2
    assert cli("report", "run.ksight", flag, "notes", cwd=tmp_path).returncode == 2
    assert (tmp_path / "notes").read_text() == "mine"
    assert kernelsight.load(tmp_path / "run.ksight").count("launches") == 18


def test_the_demo_without_a_gpu_says_that_it_is_a_shipped_capture(fake):
    result = fake.cli("demo", env={"FAKE_GPUS": "0"})
    assert result.returncode == 0
    assert "ships with KernelSight" in result.stderr
    assert "layout-conversion" in result.stdout
    assert (fake.folder / "demo.html").exists()


@pytest.mark.gpu
@pytest.mark.alone
def test_the_demo_on_a_gpu(real):
    result = real.cli("demo", "--json")
    assert "recorded just now" in result.stderr
    assert json.loads(result.stdout)["counters"]["samples"] > 0
    report = real.record([sys.executable, DEMO.with_name("kernels.py")])
    assert "x[0] after 3000 steps: 2.0" in report["stderr"]
    assert report["launches"] == 9000
