"""The model in reports. The counters are made up, so these show the plumbing, not how well any model does."""

import hashlib
import json
import subprocess
import sys
from collections import Counter

import numpy as np
import pytest

import kernelsight
from kernelsight.analysis import stored
from kernelsight.analysis.inferred import inference, stretches
from kernelsight.analysis.inferred.splits import Segment, Split
from kernelsight.core.chips import Device
from kernelsight.core.findings import Place
from kernelsight.core.progress import silent
from kernelsight.core.taxonomy import L1
from kernelsight.corpus.tensor import ABSENT, tensor_input
from kernelsight.corpus.trace import KernelFacts
from kernelsight.corpus.windows import traces_of
from kernelsight.phases import model as models
from kernelsight.phases.model import Model
from made_up import GEMM, US, Script
from made_up_kernels import FAULTS, deepened
from made_up_phases import MEGA, mystery, sampled
from tiny_model import tiny_model


class Watched(Model):
    def predict(self, data, device):
        self.inputs.append(data)
        return super().predict(data, device=device)


@pytest.fixture
def model(tmp_path):
    model = Watched.load(tiny_model(tmp_path))
    model.inputs = []
    return model


def report(script, model):
    return kernelsight.summarize(script.capture(), model=model).to_json()


def labels(result):
    return {kernel["name"]: (kernel["l1"], kernel["label_source"]) for kernel in result["kernels"]}


def test_only_a_sampled_kernel_of_one_phase_that_nothing_labels_gets_the_models(model):
    result, none = report(mystery(), model), ("unknown", "none")
    assert labels(result) == {GEMM: ("matmul", "name"), "k1": ("softmax", "model"), "mega": none, "k2": none}
    assert result["label_sources"] == {"none": 0.8, "name": 0.15, "model": 0.05}
    [kernel] = [kernel for kernel in result["kernels"] if kernel["confidence"]]
    assert (kernel["name"], kernel["inferred_from"], kernel["l2"]) == ("k1", "samples", "softmax_log_softmax")
    assert kernel["confidence"] > 0.9 and not result["warnings"]


def test_a_marker_and_an_operator_win_over_the_model_for_their_own_launches(model):
    script = Script()
    with script.range("phase:rope"):
        sampled(script, "k", [("pooling", 500)])
    with script.operator("aten::relu"):
        sampled(script, "k", [("pooling", 300)])
    sampled(script, "k", [("softmax", 100)])
    script.launch("k", 100)
    assert report(script, model)["phases"] == {"rope": 0.5, "activation": 0.3, "softmax": 0.2}


def test_below_the_threshold_a_kernel_stays_unknown(tmp_path):
    def source(threshold):
        script = Script()
        script.launch("k", 100)
        for start in range(5, 105, 10):
            script.sample(start, 10, sm_active=50)
        return labels(report(script, tiny_model(tmp_path, threshold=threshold)))["k"][1]

    assert (source(0.0), source(0.9)) == ("model", "none")


def test_kernels_that_share_the_gpu_are_neither_labelled_nor_split(model):
    script = Script()
    script.launch("beside", 1000, stream=9)
    sampled(script, "mega", MEGA)
    result = report(script, model)
    assert (result["phases"], result["splits"], model.inputs) == ({"unknown": 1}, [], [])


@pytest.mark.parametrize(
    ("marks", "agreement"), [(MEGA, 1), ([("reduction", 450), ("matmul", 550)], 0.45), ([], None)], ids=str
)
def test_a_long_kernel_is_split_and_held_against_its_markers(model, marks, agreement):
    [split] = report(mystery(marks), model)["splits"]
    found = [(each["l1"], (each["end_ns"] - each["start_ns"]) // US) for each in split["segments"]]
    assert (split["kernel"], split["source"], found) == ("mega", "model", MEGA)
    assert [each["l1"] for each in split["marked"]] == [phase for phase, _ in marks]
    assert split["agreement"] == (agreement and pytest.approx(agreement, abs=0.002))


def test_a_flicker_is_no_phase(model):
    script = Script()
    sampled(script, "k", [("matmul", 200), ("loss", 10), ("matmul", 200)])
    assert report(script, model)["splits"] == []


@pytest.mark.parametrize(
    ("second", "shown"),
    [(("reduction", 100, 0.9), True), (("reduction", 100, 0.7), False), (("reduction", 30, 0.9), False),
     (("conv", 100, 0.9), False)],
)  # fmt: skip
def test_a_second_phase_must_be_sure_long_and_unlike_the_first(second, shown):
    phase, length, confidence = second
    segments = [Segment(0, 900, "matmul", 0.95), Segment(900, 900 + length, phase, confidence)]
    assert Split("k", Place(0, 900 + length, 0), segments, []).has_phases == shown


def test_slices_change_nothing(model):
    whole, cut = (mystery(repeats=8, slice_rows=rows).capture() for rows in (1 << 18, 64))
    assert len(cut.manifest.slices) > 3
    found = [kernelsight.summarize(capture, model=model).inference for capture in (whole, cut)]
    assert found[0] == found[1] and len(found[0].splits) == inference.SPLITS_OF_A_SHAPE


def test_the_models_work_does_not_grow_with_the_capture(model, monkeypatch):
    monkeypatch.setattr(inference, "ENOUGH_BINS", 100)
    monkeypatch.setattr(stretches, "MAX_SAMPLES", 50)
    script = Script()
    for _ in range(200):
        sampled(script, "k", [("softmax", 100)])
    assert report(script, model)["phases"] == {"softmax": 1}
    assert [data.shape[1] for data in model.inputs] == [50, 50]


def test_the_model_is_given_what_the_dataset_holds():
    script = Script()
    sampled(script, "k1", [("softmax", 2000)])
    sampled(script, "k2", [("matmul", 3120)])
    capture = script.capture()
    known = {"hit: l2": 40.0, "pipe: cbu": 7.0}
    facts = [KernelFacts(capture.kernels[0], known), KernelFacts(capture.kernels[1])]
    [trace] = traces_of(capture, name="t", motif="m", problem="p", parameters={}, facts=facts)
    tensor = tensor_input(trace)
    data, origin = (np.concatenate([tensor[key], tensor[f"extra_{key}"]]) for key in ("data", "bin_origin"))
    [stretch] = stretches.stretches(capture, silent)
    np.testing.assert_array_equal(stretch.window({0: known}).model_input(), np.where(origin == ABSENT, np.nan, data))


def test_deep_figures_alone_give_a_label(model, tmp_path):
    capture = deepened(tmp_path, FAULTS["uncoalesced-access"][1])
    model.weights["stages.0.head.bias"] = bias = model.weights["stages.0.head.bias"].copy()
    bias[L1.index("loss")] = 1000
    [kernel] = kernelsight.summarize(capture, model=model).to_json()["kernels"]
    assert (kernel["l1"], kernel["label_source"], kernel["inferred_from"]) == ("loss", "model", "deep")
    assert model.inputs[0][model.rows.index("gmem_coalesce_ratio"), 0] > 1


def test_another_architecture_gets_one_warning(model):
    script = mystery(repeats=2)
    script.builder.manifest.devices[0] = Device("A100", 108, (8, 0))
    [warning] = report(script, model)["warnings"]
    assert "sm_80" in warning


def test_a_stored_summary_serves_only_its_own_model(tmp_path, monkeypatch):
    path, capture = tiny_model(tmp_path), mystery().capture()
    first = kernelsight.summarize(capture, model=path)
    capture.save(tmp_path / "run.ksight")
    with monkeypatch.context() as patch:
        patch.delattr(stored, "Evidence")
        assert kernelsight.summarize(kernelsight.load(tmp_path / "run.ksight"), model=path) == first
    capture = kernelsight.load(tmp_path / "run.ksight")
    assert kernelsight.summarize(capture, model=False).inference is None
    other = kernelsight.summarize(capture, model=tiny_model(tmp_path, threshold=0.7))
    assert other.inference.model != first.inference.model


def test_the_shipped_model_is_the_default(tmp_path, monkeypatch):
    monkeypatch.setattr(models, "SHIPPED", tiny_model(tmp_path))
    assert "model" in mystery().summary().label_sources


def test_perfetto_agrees_with_the_summary(model, tmp_path):
    kernelsight.write_perfetto(mystery().capture(), tmp_path / "trace.json", model=model)
    events = json.loads((tmp_path / "trace.json").read_text())["traceEvents"]
    phases, inside = ([(e["name"], e["dur"]) for e in events if e.get("cat") == cat] for cat in ("phase", "inferred"))
    assert dict(phases) == {"matmul": 300, "softmax": 100, "unknown": 1600} and inside == MEGA


def test_the_commands_flags(tmp_path):
    mystery().capture().save(tmp_path / "run.ksight")
    path = tiny_model(tmp_path)

    def run(*flags):
        command = [sys.executable, "-m", "kernelsight", "report", tmp_path / "run.ksight", "--json", *flags]
        return subprocess.run(command, capture_output=True, text=True, check=False)

    assert json.loads(run("--model", path).stdout)["model"] == hashlib.sha256(path.read_bytes()).hexdigest()[:16]
    assert json.loads(run("--no-model").stdout)["model"] is None
    refused = run("--model", path, "--html", path, "--force")
    assert refused.returncode == 2 and "would replace the input" in refused.stderr


@pytest.mark.parametrize("marks", [[], [("reduction", 450), ("matmul", 550)]], ids=["by the model", "by markers"])
def test_a_kernel_of_several_phases_counts_by_its_parts(model, marks):
    result, expected = report(mystery(marks), model), Counter(unknown=0.3, matmul=0.15, softmax=0.05)
    for phase, us in marks or MEGA:
        expected[phase] += us / 2000
    assert result["phases"] == pytest.approx(expected, abs=0.002)
    assert sum(each["time_ns"] for each in result["phase_totals"]) == result["attributed_ns"]
    assert sum(each["launches"] for each in result["phase_totals"]) == result["launches"]
