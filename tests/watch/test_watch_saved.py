"""`report` on what `watch` saves."""

from types import SimpleNamespace

import numpy as np
from rich.console import Console

import kernelsight
from kernelsight.analysis.stored import summarize
from kernelsight.core.channels import CHANNEL_NAMES
from kernelsight.core.chips import Device
from kernelsight.record.spool import LAYOUTS
from kernelsight.report.terminal import print_summary
from kernelsight.watch.gpu import Gpu
from kernelsight.watch.saving import save


def sampled_gpu(index, sm_active, tensor):
    samples = np.zeros(3, LAYOUTS["samples"])
    for name in CHANNEL_NAMES:
        samples[name] = np.nan
    samples["start"], samples["end"] = [0, 1000, 4000], [1000, 4000, 8000]
    samples["sm_active"], samples["tensor"] = sm_active, tensor
    gpu = Gpu(index, None, Device("Made-up GPU"), None)
    gpu.add(samples)
    return gpu


def test_a_capture_of_samples_alone_reports_its_busy_share_and_ceilings(tmp_path):
    gpus = [sampled_gpu(0, [100, 100, 0], [80, 40, 0]), sampled_gpu(1, 0, 0)]
    with kernelsight.load(save(SimpleNamespace(gpus=gpus, epoch_offset_ns=None, title="made up"), tmp_path)) as capture:
        summary = summarize(capture)
    assert summary.to_json()["counters"]["sampled"] == [
        {"device": 0, "sampled_ns": 8000, "busy_ns": 4000, "while_busy": {"sm_active": 100, "tensor": 50}},
        {"device": 1, "sampled_ns": 8000, "busy_ns": 0, "while_busy": {}},
    ]
    console = Console(record=True, width=100)
    print_summary(console, summary)
    rows = [line.split() for line in console.export_text().splitlines()]
    assert ["0", "launches,"] not in [row[:2] for row in rows]
    assert ["Tensor", "pipe", "50%", "-"] in rows and ["Busy", "50%"] in [row[:2] for row in rows]
