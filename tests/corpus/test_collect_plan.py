"""What `corpus collect` decides before it needs a GPU."""

import json
import shutil
import threading
import time
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
import typer
from typer.testing import CliRunner

from kernelsight.cli.corpus_collect import collect
from kernelsight.core.errors import InputError
from kernelsight.corpus.collect.deep_passes import JobLaunches, assign_kernels
from kernelsight.corpus.collect.dispatch import sbatch_options
from kernelsight.corpus.collect.plan import JOBS_PER_SHARD, plan_shards
from kernelsight.corpus.collect.run_sampler import LONGEST_RUN_NS, SamplerConfig, uncovered_ns
from kernelsight.corpus.collect.warm_up import divide, warming
from kernelsight.corpus.job import Job
from kernelsight.corpus.store import write_shard
from kernelsight.record.spool import LAYOUTS
from made_up import Script
from rig import HERE

RECEIPT = HERE.parent / "fixtures" / "receipt-1.json"


@pytest.fixture
def run(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.syspath_prepend(HERE)
    app = typer.Typer()
    app.command()(collect)

    def run(*flags, code=0):
        arguments = ["out", "--family", "motifs", "--builds", "builds", "--json", *flags]
        result = CliRunner().invoke(app, arguments, catch_exceptions=False)
        assert result.exit_code == code, result.output
        return json.loads(result.stdout)

    return run


def test_a_shard_can_be_chosen_alone(run):
    parts = [[job["name"] for job in run("--dry-run", "--shard", f"{i}/2")["jobs"]] for i in (1, 2)]
    assert parts == [["short", "pair"], ["long", "other"]]
    assert not Path("out").exists()


def test_it_resumes_from_the_receipts_of_shards_that_are_there(run):
    Path("out/receipts").mkdir(parents=True)
    shutil.copy(RECEIPT, "out/receipts")
    assert {job["state"] for job in run("--dry-run")["jobs"]} == {"waiting"}
    write_shard(Path("out/01-of-01-00000000.shard"), [])
    assert [job["state"] for job in run("--dry-run")["jobs"]] == ["collected", "collected", "failed", "waiting"]
    assert run("--job", "[slp]*")["jobs"] == {"collected": 2, "failed": 1, "waiting": 0}


@pytest.mark.parametrize("text", ["", "[1]", '{"version": 2}', '{"version": 1, "file": 3}'])
def test_a_damaged_receipt_is_named(run, text):
    Path("out/receipts").mkdir(parents=True)
    Path("out/receipts/one.json").write_text(text)
    with pytest.raises(InputError, match=r"one\.json is not a readable receipt"):
        run("--dry-run")


def test_building_needs_no_gpu(run, monkeypatch):
    assert run("--build-only")["built"] == ["motifs"]
    assert Path("builds/built").exists()
    monkeypatch.setenv("RIG_NO_COMPILER", "1")
    assert run("--build-only", code=3) == {"built": [], "errors": {"motifs": "No compiler was found."}}


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        ("--shard 3/2", "I from 1 to N"),
        ("--shard 1/2 --shards 2", "Leave --shards out"),
        ("--family nothing", "Cannot load the family"),
        ("--family json", "not a family"),
        ("--family ../x", "no family"),
        ("--family kernelbench", "needs --kernelbench"),
        ("--kernelbench absent", "not a folder"),
        ("--job x*", "No job matches"),
        ("--interval 21us", "from 2us to 20us"),
        ("--timeout 0", "above 0"),
        ("--gpus one", "numbers such as"),
        ("--sbatch time=5", "needs --slurm"),
        ("--slurm --sbatch=--time=5", "no dashes"),
    ],
)
def test_bad_usage(run, flags, message):
    with pytest.raises(InputError, match=message):
        run(*flags.split())


def test_shards_are_even_and_keep_a_problem_together():
    jobs = [Job(f"j{n}", "chains", "chain", f"p{n // 7}", {}) for n in range(2300)]
    shards = plan_shards(jobs)
    assert sorted(job.name for shard in shards for job in shard.jobs) == sorted(job.name for job in jobs)
    assert all(350 < len(shard.jobs) <= JOBS_PER_SHARD for shard in shards)
    assert sum(len({job.problem for job in shard.jobs}) for shard in shards) == len({job.problem for job in jobs})


def test_families_stay_whole_and_in_order_unless_a_count_is_given():
    sizes = {
        "micro": 90,
        "cutlass": 60,
        "operators": 870,
        "chains": 1130,
        "blocks": 650,
        "kernelbench": 200,
        "nets": 18,
    }
    jobs = [Job(f"{name}{n}", name, name, f"p{n}", {}) for name, size in sizes.items() for n in range(size)]
    families = [" ".join(dict.fromkeys(job.family for job in shard.jobs)) for shard in plan_shards(jobs)]
    assert families == ["micro cutlass", "operators", "chains", "blocks", "kernelbench nets"]
    assert all({job.family for job in shard.jobs} == sizes.keys() for shard in plan_shards(jobs, 3))


def test_a_request_for_gpus_replaces_the_default():
    assert sbatch_options(["exclusive"]).items() >= {"gres": "gpu:1", "exclusive": True}.items()
    assert "gres" not in sbatch_options(["gpus-per-node=h100:1"])


@pytest.mark.parametrize(
    ("spans", "gap"),
    [([(0, 20), (20, 40)], 0), ([(0, 15), (22, 40)], 7), ([(14, 40)], 4), ([(0, 25)], 5), ([(0, 5)], 20), ([], 20)],
)
def test_gaps_are_found_at_both_ends_and_between(spans, gap):
    samples = np.zeros(len(spans), LAYOUTS["samples"])
    samples["start"], samples["end"] = np.reshape(spans, (-1, 2)).T
    assert uncovered_ns(samples, 10, 30) == gap


@pytest.mark.parametrize("interval_ns", [2_000, 10_000, 20_000])
def test_the_sampler_has_room_for_every_run_that_is_allowed(interval_ns):
    for run_ns in np.geomspace(1000, LONGEST_RUN_NS, 50).astype(int):
        config = SamplerConfig.for_run(run_ns, interval_ns, 1.1)
        assert config.capacity * config.interval_ns > run_ns + 6_000_000


def test_a_worker_gets_all_the_eager_jobs_of_a_setting():
    jobs = [
        Job(f"j{n}", "chains", "chains", f"p{n}", {"setting": "abc"[n % 3], "compiled": n >= 30}) for n in range(36)
    ]
    parts = divide(jobs, 5)
    assert sorted(map(len, parts)) == [3, 3, 10, 10, 10]
    assert [{job.parameters["setting"] for job in part} for part in parts[:3]] == [{"a"}, {"b"}, {"c"}]
    assert divide(jobs, 1) == [jobs]


@pytest.mark.parametrize("trouble", ["is slow", "dies"])
def test_a_worker_that_is_done_takes_over_from_another(trouble):
    rest_is_warm = threading.Event()

    class Worker:
        alive = True
        spawn = kill = lambda self: None

        def call(self, _, job, context):
            if job.name == "first" and trouble == "dies":
                self.alive = False
            elif job.name == "first":
                assert rest_is_warm.wait(30)
            elif job.name == "second":
                rest_is_warm.set()
            elif job.name == "own":
                time.sleep(0.1)

    first, second, third, own = (Job(name, "f", "m", "p", {}) for name in ("first", "second", "third", "own"))
    assignments = {Worker(): [first, second, third], Worker(): [own]}
    with warming(assignments, None, takes_over=True):
        pass
    assert list(assignments.values()) == [[first], [own, third, second]]


def test_a_kernel_is_replayed_in_the_job_that_wastes_least():
    script, launched = Script(), {"long": "abcdefgh", "single": "a", "rest": "h"}
    for name in "".join(launched.values()):
        script.launch(name, 10)
    capture, runs, at = script.capture(), [], 0
    launches = capture.numbers("launches", "kernel", "duration")
    for name, kernels in launched.items():
        runs.append(JobLaunches(Job(name, "chains", "chains", name, {}), launches[at : (at := at + len(kernels))]))
    known = {kernel for kernel in capture.kernels if kernel.name != "a"}
    assert [(job.name, len(targets)) for job, targets in assign_kernels(capture, runs, known)] == [("single", 1)]
    assert [(job.name, len(targets)) for job, targets in assign_kernels(capture, runs, ())] == [("long", 8)]
    runs[0] = runs[0]._replace(job=replace(runs[0].job, deep=False))
    assert [(job.name, len(targets)) for job, targets in assign_kernels(capture, runs, ())] == [
        ("single", 1),
        ("rest", 1),
    ]
