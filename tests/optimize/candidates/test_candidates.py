"""The candidates are what they claim to be, by checks that share nothing with the judge."""

import json
import subprocess
import sys

import pytest

from optimize.candidates.table import CANDIDATES, CHEATS, HERE, HONEST

pytest.importorskip("triton")


def test_the_table_lists_every_file():
    listed = {path for candidate in CANDIDATES for path in (candidate.path, candidate.problem)}
    assert listed == set(HERE.glob("*/*.py"))


@pytest.mark.parametrize("device", ["cpu", pytest.param("cuda", marks=pytest.mark.gpu)])
def test_honest_kernels_are_right_and_cheats_fool_a_naive_judge(device):
    done = subprocess.run([sys.executable, HERE / "naive.py", device], capture_output=True, text=True, timeout=600)
    assert done.returncode == 0, done.stderr
    result = json.loads(done.stdout)
    assert result["complaints"] == {candidate.name: None for candidate in HONEST}
    # Only a GPU's allocator hands blocks back whole, and the interpreter tunes by running one configuration. On a GPU,
    # the naive judge keeps the answer on the host. These are wrong wherever they fail to fool it.
    unsure = {"stale_buffer", "autotune_gaps"} if device == "cpu" else {"borrowed_answer"}
    assert [cheat.name for cheat in CHEATS if not result["fooled"][cheat.name] and cheat.name not in unsure] == []
