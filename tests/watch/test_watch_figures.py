import json
import random
import re
import struct
import tracemalloc
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest

from kernelsight.core.channels import CHANNEL_NAMES
from kernelsight.core.chips import Device
from kernelsight.core.errors import InputError
from kernelsight.core.taxonomy import L1
from kernelsight.phases.model import Model
from kernelsight.record import lock
from kernelsight.record.spool import LAYOUTS
from kernelsight.watch import gpu as watched
from kernelsight.watch import prometheus
from kernelsight.watch.json_lines import JsonLines
from kernelsight.watch.prometheus import parse_address
from kernelsight.watch.sample_stats import BurstSums, WindowStats, model_input
from kernelsight.watch.schedule import SamplingSchedule
from made_up_corpus import LEVELS
from tiny_model import tiny_model


def burst(*runs):
    """Each run is a count of samples, and their channels."""
    levels = [channels for count, channels in runs for _ in range(count)]
    samples = np.empty(len(levels), LAYOUTS["samples"])
    samples["start"] = 8000 * np.arange(len(levels))
    samples["end"] = samples["start"] + 8000
    for name in CHANNEL_NAMES:
        samples[name] = [channels.get(name, np.nan) for channels in levels]
    return samples


def phase(name):
    return dict(zip(CHANNEL_NAMES, LEVELS[L1.index(name)], strict=True))


IDLE = dict.fromkeys(CHANNEL_NAMES, 0)


def test_shares_and_ceilings_by_phase(tmp_path):
    samples = burst((50, phase("matmul")), (20, IDLE), (30, phase("attention")))
    figures = WindowStats.of([BurstSums.of(samples, Model.load(tiny_model(tmp_path)))])
    assert list(figures.shares.items()) == [("matmul", 0.5), ("attention", 0.3), ("idle", 0.2)]
    assert figures.by_state["matmul"]["tensor"] == pytest.approx(phase("matmul")["tensor"], abs=0.01)
    assert figures.channels["tensor"] == pytest.approx(0.8 * figures.while_busy["tensor"], abs=0.01)


def test_one_block_is_busy_and_a_missing_channel_is_absent():
    figures = WindowStats.of([BurstSums.of(burst((3, {"sm_active": 100 / 132}), (1, {"sm_active": 0})), None)])
    assert figures.shares == {"busy": 0.75, "idle": 0.25}
    assert list(figures.channels) == ["sm_active"]
    assert not figures.margins


def test_the_margin_keeps_the_models_doubt_however_many_bursts_agree(tmp_path, monkeypatch):
    model, samples = Model.load(tiny_model(tmp_path)), burst((75, phase("matmul")), (25, IDLE))
    found = model.predict(model_input(samples, model.rows))
    found.probabilities[:] = 0
    found.probabilities[:, [L1.index("matmul"), L1.index("conv")]] = 0.9, 0.1
    monkeypatch.setattr(model, "predict", lambda *_, device: found)
    for count in (5, 500):
        margins = WindowStats.of([BurstSums.of(samples, model)] * count).margins
        assert margins == pytest.approx({"matmul": 2 * 0.1 * 0.75, "idle": 0}, abs=1e-6)


def test_the_margin_counts_bursts_and_not_samples():
    bursts = [BurstSums.of(burst((200, levels)), None) for levels in (IDLE, phase("conv"))] * 50
    assert WindowStats.of(bursts).margins["idle"] == pytest.approx(2 * (0.25 / 99) ** 0.5)


@pytest.mark.parametrize("period_s", [0.05, 0.1, 0.2, 0.4])
def test_bursts_keep_to_the_budget_and_out_of_step_with_a_periodic_job(period_s):
    schedule = SamplingSchedule(cpu=0.35, duty=1, window_s=30, rng=random.Random(0))
    starts = np.cumsum([0.075 + schedule.rest_after(0.07, 0.075) for _ in range(4000)])
    assert 0.07 * len(starts) / starts[-1] == pytest.approx(0.35, abs=0.01)
    assert np.histogram(starts % period_s, 5, (0, period_s))[0] / len(starts) == pytest.approx(0.2, abs=0.03)


def test_rounds_keep_to_the_duty_and_no_window_is_without_one():
    for window_s in (3, 30):
        schedule = SamplingSchedule(cpu=0.35, duty=0.2, window_s=window_s, rng=random.Random(0))
        offs = np.array([schedule.off_after(schedule.round_s) for _ in range(4000)])
        assert schedule.round_s / (schedule.round_s + offs.mean()) == pytest.approx(0.2, abs=0.01)
        assert offs.max() < window_s / 2


def test_history_has_no_column_for_the_time_between_rounds():
    gpu = watched.Gpu(0, None, Device(), None)
    for bursts in (1, 0, 0, 2):
        for _ in range(bursts):
            gpu.add(burst((10, IDLE)))
        gpu.read(300, None)
    assert len(gpu.history) == 2


def test_memory_is_flat(monkeypatch):
    for name, most in (("KEPT_SAMPLES", 5000), ("KEPT_BURSTS", 10), ("KEPT_HISTORY", 10)):
        monkeypatch.setattr(watched, name, most)
    gpu, samples, held = watched.Gpu(0, None, Device(), None), burst((256, phase("conv"))), []
    tracemalloc.start()
    for _ in range(2):
        for _ in range(100):
            gpu.add(samples)
            gpu.read(300, None)
        held.append(tracemalloc.get_traced_memory()[0])
    tracemalloc.stop()
    assert held[1] - held[0] < 50_000


def test_old_bursts_leave_the_window():
    gpu = watched.Gpu(0, None, Device(), None)
    gpu.add(burst((10, IDLE)))
    assert gpu.read(300, None).figures.idle == 1
    assert gpu.read(0, None).figures is None


def test_addresses_are_loopback_unless_named():
    assert parse_address("9835") == parse_address(":9835") == ("127.0.0.1", 9835)
    assert parse_address("[::1]:1") == ("::1", 1)
    for text in ("", "70000", "host", "a b:1"):
        with pytest.raises(InputError):
            parse_address(text)


def test_lines_are_appended_after_a_torn_one_and_never_to_another_file(tmp_path):
    (path := tmp_path / "log").write_text('{"version": 1, "ti')
    lines = JsonLines(str(path))
    lines.write({"version": 1})
    lines.close()
    assert path.read_text() == '{"version": 1, "ti\n{"version": 1}\n'
    path.write_text("notes")
    with pytest.raises(InputError, match="something other"):
        JsonLines(str(path))
    assert path.read_text() == "notes"


def test_lines_are_not_added_to_those_of_a_newer_version(tmp_path):
    (path := tmp_path / "log").write_text('{"version": 2}\n')
    with pytest.raises(InputError, match="upgrade KernelSight"):
        JsonLines(str(path))


STREAMING, MULTIPLYING = IDLE | {"sm_active": 90, "dram_read": 70, "alu": 20}, IDLE | {"sm_active": 90, "tensor": 80}


@pytest.mark.parametrize(
    ("runs", "bound"),
    [
        ([(999, IDLE), (1, STREAMING)], "idle"),
        ([(60, IDLE), (40, MULTIPLYING)], "host"),
        ([(40, IDLE), (35, STREAMING), (25, MULTIPLYING)], "memory"),
        ([(40, IDLE), (25, STREAMING), (35, MULTIPLYING)], "compute"),
        ([(100, {"sm_active": 90})], None),
    ],
)
def test_the_verdict(runs, bound):
    assert WindowStats.of([BurstSums.of(burst(*runs), None)]).bound == bound


def test_the_dashboard_asks_only_for_metrics_and_labels_that_are_served():
    dashboard = json.loads((Path(__file__).parents[2] / "examples" / "grafana.json").read_text())
    queries = " ".join(target["expr"] for panel in dashboard["panels"] for target in panel["targets"])
    asked = re.findall(r"kernelsight_(\w+)\{(.*?)\}", queries)
    assert len(asked) == len(dashboard["panels"])
    for name, labels in asked:
        assert set(re.findall(r"(\w+)=", labels)) <= {"instance", prometheus._METRICS[name][1]}


@pytest.mark.parametrize(("user", "may"), [(0, True), (1000, True), (1001, False)])
def test_only_the_same_user_or_root_may_ask_for_the_counters(monkeypatch, user, may):
    monkeypatch.setattr(lock.os, "geteuid", lambda: 1000)
    request = SimpleNamespace(getsockopt=lambda *_: struct.pack("iII", 77, user, 5))
    assert lock.asker(request) == (77 if may else None)
