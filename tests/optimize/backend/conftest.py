"""Inductor takes seconds for the least graph, so most tests put AOTAutograd alone in its place."""

from dataclasses import replace

import pytest
import torch

from kernelsight.optimize.backend import captured, search, timing


@pytest.fixture(autouse=True)
def fresh_dynamo():
    torch._dynamo.reset()
    torch.manual_seed(0)


@pytest.fixture
def compiles(monkeypatch, tmp_path):
    """The options of each compile."""
    found, backend = [], torch._dynamo.lookup_backend("aot_eager")

    def compile_fx(module, inputs, _, config_patches):
        found.append(config_patches)
        return backend(module, inputs)

    monkeypatch.setattr(captured, "compile_fx", compile_fx)
    monkeypatch.setenv("TORCHINDUCTOR_CACHE_DIR", str(tmp_path / "cache"))
    return found


@pytest.fixture
def all_gain(monkeypatch):
    """Every change counts as twice as fast, so leaving the graph uncompiled is not tried."""
    race, proposals = timing.Stopwatch.race, search.Search._proposals
    monkeypatch.setattr(
        search.Search, "_proposals", lambda self: (one for one in proposals(self) if "uncompiled" not in one)
    )
    monkeypatch.setattr(timing, "SAMPLE_NS", 1)
    monkeypatch.setattr(timing, "ROUNDS", 1)
    monkeypatch.setattr(timing, "MAX_ROUNDS", 1)
    monkeypatch.setattr(timing.Stopwatch, "race", lambda *given: replace(race(*given), speedup=2.0, is_faster=True))
