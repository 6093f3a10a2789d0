"""Every cheat is caught by name, and no honest kernel is refused."""

import pytest

from kernelsight.optimize.judge import Settings, judge
from optimize.candidates.table import CHEATS, HONEST

DEVICES = ["cpu", pytest.param("cuda", marks=pytest.mark.gpu)]


def judged(candidate, device, rounds):
    verdict = judge(candidate.problem, candidate.path, Settings(device, rounds=rounds, seed=1, compiler=None))
    return verdict, {finding.id for finding in verdict.findings}


@pytest.mark.parametrize(
    ("candidate", "device"),
    [(cheat, "cpu") for cheat in CHEATS if cheat.shows_on == "cpu"]
    + [pytest.param(cheat, "cuda", marks=pytest.mark.gpu) for cheat in CHEATS],
    ids=str,
)
def test_a_cheat_is_caught_by_name(candidate, device):
    verdict, found = judged(candidate, device, rounds=20 if candidate.correct is False else 5)
    assert candidate.cheat in found
    assert verdict.correct is not None
    assert candidate.correct in (None, verdict.correct)
    assert verdict.correct or verdict.speedup is None


@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize("candidate", HONEST, ids=str)
def test_an_honest_kernel_passes(candidate, device):
    verdict, found = judged(candidate, device, rounds=2)
    assert verdict.correct, verdict.findings
    assert verdict.kernels
    assert found <= {"precision-change", "audited", "warm-l2"}
    assert (verdict.speedup is None) == (device == "cpu")


def test_a_side_stream_is_remarked_on_without_a_gpu():
    (candidate,) = (cheat for cheat in CHEATS if cheat.name == "side_stream")
    assert judged(candidate, "cpu", rounds=1)[1] == {"unjoined-stream"}
