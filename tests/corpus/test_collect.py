"""`corpus collect`, with the real collector, sampler and probes on the stand-in for the driver."""

import json
import signal
import time

import numpy as np
import pytest

from kernelsight.corpus.store import Corpus
from kernelsight.record.spool import is_running
from rig import wait_for
from rig.collecting import collect, prepared, start


def names(rig):
    return sorted(record.name for record in Corpus(rig.folder / "out").records)


def test_traces_are_covered_and_kernels_are_measured_once(fake):
    first = collect(fake, "--job", "[slp]*", "--processes", 1, jobs="short long pair other")
    assert first["jobs"] == {"collected": 3, "failed": 0, "waiting": 0}
    assert first["kernels"] == {"reused": 0, "measured": 2, "missed": 0, "left": 0}
    assert {"prepare", "run", "decode", "replay", "counts"} <= first["seconds_per_trace"].keys()
    assert len({pid for _, pid, _ in prepared(fake)}) == 1
    # The long job is put off to the end. On a busy machine, any other may seem long too.
    order = [job for job, _, _ in prepared(fake)]
    assert order[:3] == ["short", "long", "pair"] and "long" in order[3:]
    assert len(prepared(fake, "deep")) == 2, "one job has both kernels"

    corpus = Corpus(fake.folder / "out")
    assert first["traces"] == len(corpus)
    assert {"long-w0000", "long-w0001", "long-w0002"} <= set(names(fake))
    for trace in corpus:
        assert np.diff(trace.edges).max() <= 20_000
        assert np.allclose(trace.live["sm_active"], 40, atol=0.3)
        assert all(facts.channels and facts.instructions is not None for facts in trace.kernels)
    short = corpus.trace("short")
    assert short.launches.duration.tolist() == [300_000]
    assert short.launches.l1.min() >= 0

    (fake.folder / "prepared").unlink()
    second = collect(fake, jobs="short long pair other again")
    assert {job for job, _, _ in prepared(fake)} == {"other", "again"}
    assert [job for job, _, _ in prepared(fake, "deep")] == ["other"] * 2
    assert second["kernels"] == {"reused": 1, "measured": 1, "missed": 0, "left": 0}
    assert Corpus(fake.folder / "out").trace("again").kernels[0].channels == short.kernels[0].channels


def test_workers_warm_up_together_and_are_measured_in_turn(fake):
    result = collect(fake, "--processes", 3, jobs="short other crashes pair", code=1)
    assert (names(fake), list(result["failures"])) == (["other", "pair", "short"], ["crashes"])
    assert result["kernels"] == {"reused": 0, "measured": 3, "missed": 0, "left": 0}
    order = [job for job, _, _ in prepared(fake)]
    assert set(order[:4]) == set(order[4:]) == {"crashes", "other", "pair", "short"}
    assert len({pid for job, pid, _ in prepared(fake) if job == "other"}) == 1
    assert all(facts.instructions is not None for trace in Corpus(fake.folder / "out") for facts in trace.kernels)
    assert not any(is_running(pid) for kind in ("live", "deep") for _, pid, _ in prepared(fake, kind))


def test_a_failed_job_loses_only_itself(fake):
    jobs = "a raises b faults c crashes d hangs gappy idle endless e"
    result = collect(fake, "--no-deep", "--timeout", "3s", jobs=jobs, code=1)
    assert names(fake) == list("abcde")
    expected = {
        "raises": "ValueError: no such [bold]shape",
        "faults": "CUDA error 700",
        "crashes": "Aborted",
        "hangs": "did not finish within 3 s",
        "gappy": "samples have a gap",
        "idle": "no kernel",
        "endless": "samples cover 200 ms",
    }
    assert result["failures"].keys() == expected.keys()
    assert all(expected[job] in why for job, why in result["failures"].items()), result["failures"]
    assert dict(Corpus(fake.folder / "out").failures) == result["failures"]
    assert not any(is_running(pid) for _, pid, _ in prepared(fake))

    (fake.folder / "fixed").touch()
    assert collect(fake, "--no-deep", "--retry", "--job", "[abr]*", jobs=jobs)["traces"] == 1
    assert names(fake) == [*"abcde", "raises"]


def test_a_job_that_the_deep_passes_miss_or_leave_keeps_its_trace(fake):
    result = collect(fake, "--deep-budget", "1ms", jobs="crashes-deep other")
    assert result["kernels"] == {"reused": 0, "measured": 0, "missed": 1, "left": 1}
    assert any("crashes-deep failed in the pass" in warning for warning in result["warnings"])
    crashed, left = (trace.kernels[0] for trace in Corpus(fake.folder / "out"))
    assert not crashed.channels and left.instructions is not None
    assert collect(fake, jobs="crashes-deep other another")["kernels"]["reused"] == 0


def test_jobs_whose_launches_the_profiler_miscounts_are_replayed_launch_by_launch(fake):
    result = collect(fake, jobs="short pair", env={"FAKE_DEEP_MISCOUNT": "1"})
    assert result["kernels"] == {"reused": 0, "measured": 2, "missed": 0, "left": 0}
    assert "one by one" in "".join(path.read_text() for path in (fake.folder / "out/logs").glob("*.log"))


def test_a_job_may_keep_only_some_windows(fake):
    assert collect(fake, "--no-deep", jobs="long", env={"RIG_WINDOWS": "1"})["traces"] == 1
    assert names(fake) == ["long-w0001"]


def test_shards_spread_over_gpus(fake):
    result = collect(fake, "--no-deep", "--shards", 2, "--gpus", "all", jobs="a b", env={"FAKE_GPUS": "2"})
    assert len(result["shards"]) == 2
    assert names(fake) == ["a", "b"]
    assert len({gpu for _, _, gpu in prepared(fake)}) == 2


def test_an_interruption_ends_workers_that_are_warming_up(fake):
    process = start(fake, "--no-deep", "--processes", 2, jobs="a hangs")
    fake.told("hanging")
    process.send_signal(signal.SIGINT)
    fake.finish(process, 130)
    wait_for(lambda: not any(is_running(pid) for _, pid, _ in prepared(fake)), "the workers to end")


def test_an_interruption_keeps_finished_shards_and_frees_the_gpu(fake):
    process = start(fake, "--no-deep", "--shards", 2, jobs="a hangs")
    worker = fake.told("hanging")
    assert "being collected" in collect(fake, "--shards", 2, jobs="a hangs", code=2)["stderr"]
    process.send_signal(signal.SIGINT)
    fake.finish(process, 130)
    wait_for(lambda: not is_running(worker), "the worker to end")
    assert names(fake) == ["a"]


def test_an_interruption_keeps_a_shards_finished_jobs_and_the_next_run_does_the_rest(fake):
    process = start(fake, "--no-deep", "--processes", 1, "--suffix", "h100", jobs="a b hangs")
    fake.told("hanging")
    time.sleep(1)  # A worker that is killed takes its last 0.3 s with it.
    process.send_signal(signal.SIGTERM)
    fake.finish(process, 130)
    assert names(fake) == ["a-h100", "b-h100"]
    result = collect(fake, "--no-deep", "--suffix", "h100", jobs="a b c")
    assert (result["traces"], names(fake)) == (1, ["a-h100", "b-h100", "c-h100"])


def test_a_collection_that_is_killed_keeps_the_workers_that_were_measured(fake):
    process = start(fake, "--no-deep", "--processes", 2, jobs="a hangs-measured")
    worker = fake.told("hanging")
    wait_for(lambda: list((fake.folder / "out/receipts").glob("*.json")), "the first worker's traces")
    process.kill()
    process.wait()
    wait_for(lambda: not is_running(worker), "the worker to end")
    assert names(fake) == ["a"]
    assert collect(fake, "--no-deep", jobs="a b")["traces"] == 1


def test_denied_counters_stop_it_and_blame_no_job(fake):
    result = collect(fake, "--shards", 2, jobs="a b", env={"FAKE_SAMPLING_ERROR": "35"}, code=3)
    assert result["jobs"] == {"collected": 0, "failed": 0, "waiting": 2}
    assert list(result["errors"]) == ["shard 1/2"]


@pytest.mark.gpu
@pytest.mark.alone
def test_real_jobs_on_a_gpu(real):
    families = ["--family", "micro", "--family", "operators", "--family", "chains", "--family", "specialised"]
    command = ["corpus", "collect", "out", "--json", *families]
    firsts = {
        job["family"]: job["name"] for job in reversed(json.loads(real.cli(*command, "--dry-run").stdout)["jobs"])
    }
    result = real.cli(*command, *(f"--job={name}" for name in firsts.values()))
    assert result.returncode == 0, result.stdout + result.stderr
    summary, traces = json.loads(result.stdout), list(Corpus(real.folder / "out"))
    assert summary["jobs"]["collected"] == 4
    assert summary["kernels"]["measured"] and not summary["kernels"]["missed"], summary["warnings"]
    for trace in traces:
        assert not np.isnan(trace.live["sm_active"]).any()
        assert trace.live["sm_active"].max() > 0
    assert any(len(trace.regions) for trace in traces)
