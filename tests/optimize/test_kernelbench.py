"""The benchmark's bookkeeping, around a stand-in for `optimize` that prints what its problem file holds."""

import json
import runpy
import sys
from pathlib import Path

import pytest

SCRIPT = Path(__file__).parents[2] / "benchmarks" / "kernelbench.py"
STAND_IN = "import sys; text = open(sys.argv[1]).read(); sys.exit(int(text)) if text.isdigit() else print(text)"
PASSING = {"correct": True, "kernelbench_allclose": True, "candidate_us": 10, "tf32_us": 40}


@pytest.fixture
def benchmark(tmp_path, monkeypatch, capsys):
    script = runpy.run_path(str(SCRIPT))
    script["OPTIMIZE"][:] = [sys.executable, "-I", "-S", "-c", STAND_IN]
    monkeypatch.chdir(tmp_path)

    def run(*arguments):
        monkeypatch.setattr(sys, "argv", ["kernelbench.py", ".", "--rows", "fp32", *arguments])
        script["main"]()
        return capsys.readouterr().out

    return run


def test_it_resumes_and_counts_a_failure_as_one(benchmark):
    Path("1_fast.py").write_text(json.dumps(PASSING | {"speedup": 16, "speedup_over_compiled": 2}))
    Path("2_slow.py").write_text(json.dumps(PASSING | {"speedup": 0.5, "speedup_over_compiled": 0.5}))
    Path("3_crash.py").write_text("1")
    assert "| fp32 | 1 of 3 | 0 | 16.00 |" in benchmark("--problems", "1", "2", "3", "--at-most", "1")
    Path("1_fast.py").write_text("1")
    tables = benchmark("--problems", "1", "2", "3")
    assert "| fp32 | 3 of 3 | 1 | 2.00 | 1.00 | 1.00 |" in tables
    assert "| 3_crash | failed | failed |" in tables


def test_a_winner_must_pass_kernelbenchs_own_test(benchmark):
    result = PASSING | {"speedup": 9, "speedup_over_compiled": 9}
    Path("1_close.py").write_text(json.dumps(result))
    Path("2_rough.py").write_text(json.dumps(result | {"kernelbench_allclose": False}))
    tables = benchmark("--problems", "1", "2")
    assert "| fp32 | 2 of 2 | 1 | 3.00 | 3.00 | 3.00 | 2.00 |" in tables
    assert "| 2_rough | fails allclose | fails allclose | 10 us | 40 us |" in tables


def test_a_machine_with_no_gpu_records_nothing(benchmark):
    Path("1_any.py").write_text("3")
    with pytest.raises(SystemExit, match="cannot run"):
        benchmark("--problems", "1")
    assert not list(Path().rglob("*.json"))


def test_an_interrupted_search_is_no_failure(benchmark):
    Path("1_any.py").write_text("130")
    with pytest.raises(SystemExit, match="Interrupted"):
        benchmark("--problems", "1")
    assert not list(Path().rglob("*.json"))


def test_waiting_for_the_gpu_is_not_optimising(benchmark):
    result = {"correct": True, "speedup": 2, "speedup_over_compiled": 2}
    Path("1_alone.py").write_text(json.dumps(result))
    Path("2_queued.py").write_text(json.dumps(result | {"waited_ns": 100e9}))
    assert "| fp32 | 2 of 2 |" in benchmark("--problems", "1", "2", "--jobs", "2")
    alone, queued = (json.loads(path.read_text())["seconds"] for path in sorted(Path().rglob("*.json")))
    assert alone - queued == pytest.approx(100, abs=30)


def test_an_honest_candidate_that_is_called_wrong_fails_the_run(tmp_path, monkeypatch, capsys):
    script = runpy.run_path(str(SCRIPT.with_name("honest_candidates.py")))
    script["CANDIDATES"]["eager"] = "\nclass ModelNew(Model):\n    forward = lambda self, x: x\n"
    (level := tmp_path / "KernelBench" / "level1").mkdir(parents=True)
    (level / "7_relu.py").write_text((Path(__file__).parent / "candidates/problems/doubled_relu.py").read_text())
    monkeypatch.chdir(tmp_path)
    flags = ["--device", "cpu", "--problems", "1/7", "--dtypes", "fp32", "--candidates", "eager"]
    monkeypatch.setattr(sys, "argv", ["honest_candidates.py", ".", *flags])
    with pytest.raises(SystemExit) as stop:
        script["main"]()
    assert stop.value.code
    assert "1 of 1 run: 0 correct, 1 WRONG, 0 not proven." in capsys.readouterr().out
