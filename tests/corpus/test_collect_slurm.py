"""`corpus collect --slurm`, on a real Slurm whose GPUs are the stand-in."""

import os
import subprocess

import pytest

from kernelsight.corpus.store import Corpus
from rig import slurm
from rig.collecting import collect, prepared, start

pytestmark = pytest.mark.skipif(
    not all(map(slurm.find, slurm.PROGRAMS)), reason="needs Debian's slurmctld, slurmd, slurm-client and munge"
)


@pytest.fixture(scope="module")
def cluster():
    with slurm.cluster() as environment:
        yield environment


def test_each_shard_is_a_task_and_cancelled_ones_lose_only_themselves(fake, cluster):
    process = start(fake, "--slurm", "--no-deep", "--shards", 3, jobs="a hangs queued", env=cluster)
    fake.told("hanging")
    for state in ("PENDING", "RUNNING"):
        subprocess.run(["scancel", f"--state={state}", "--name=kernelsight"], env=os.environ | cluster, check=True)
    result = fake.finish(process, 1)
    assert result["jobs"] == {"collected": 1, "failed": 0, "waiting": 2}
    assert sorted(result["errors"]) == ["shard 2/3", "shard 3/3"]
    assert "ended with no result" in result["errors"]["shard 3/3"]
    assert [record.name for record in Corpus(fake.folder / "out").records] == ["a"]
    assert [job for job, _, _ in prepared(fake)] == ["a", "hangs"]


def test_slurms_refusal_is_passed_on(fake, cluster):
    result = collect(fake, "--slurm", "--sbatch", "partition=none", env=cluster, code=2)
    assert "invalid partition" in result["stderr"].lower()
