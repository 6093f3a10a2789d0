"""NumPy's networks against PyTorch's, and the model's file."""

import json
import subprocess
import sys
import tracemalloc
from pathlib import Path

import numpy as np
import pytest
import torch
from safetensors import safe_open
from safetensors.numpy import load_file, save_file

from kernelsight.core.errors import InputError
from kernelsight.core.taxonomy import L2
from kernelsight.corpus import flags, sass_matrix, spatial
from kernelsight.learn.examples import Examples
from kernelsight.learn.training import NETWORKS, build, exported
from kernelsight.phases import networks
from kernelsight.phases.model import MAX_BYTES, PARENTS, ROWS, Description, Model
from made_up_corpus import COMMON, made_up_trace
from tiny_model import tiny_model

STORED = Path(__file__).parents[1] / "fixtures/models/made-up-v1.safetensors"


def untrained(network, l2_classes=L2, **more):
    torch.manual_seed(0)
    module = build(network)
    if network.kind == "vit":
        module.unpatch.weight.data *= 64  # So that a slip in attention shows in the logits.
    module.standard.centre.uniform_(0, 1)
    module.standard.gain.uniform_(1, 5)[3] = 0
    return module, exported(module, Description(network, ((9, 0),), l2_classes, True, **more))


def noise(bins):
    data = np.random.default_rng(0).random((len(ROWS), bins), np.float32)
    return np.where(data < 0.2, np.nan, data)


def logits(model, data, sass=None):
    return np.concatenate([each for _, each in model.logits(data, sass)])


@pytest.mark.parametrize("name", NETWORKS)
def test_a_saved_model_equals_pytorch(name, tmp_path):
    module, model = untrained(NETWORKS[name])
    (path := tmp_path / "model.safetensors").write_bytes(model.to_bytes())
    assert path.stat().st_size <= MAX_BYTES
    code = np.random.default_rng(0).integers(1, 10**6, (20, 9)).astype(float)
    for bins, sass in ((1, None), (37, code), (512, code), (512, None)):
        data, tokens = noise(bins), np.pad(networks.sass_tokens(sass), ((0, 5), (0, 0)))
        with torch.no_grad():
            expected = module(torch.tensor(networks.features(data))[None], torch.tensor(tokens)[None])[-1][0]
        np.testing.assert_allclose(logits(Model.load(path), data, sass), expected, atol=1e-4)
    assert np.allclose(logits(model, data), logits(model, data, code), atol=1e-4) != (name == "vit-sass")


def test_heads_fit_the_datasets_vocabularies():
    assert networks.HEADS["flags"] == len(flags.FLAGS)
    assert networks.HEADS["spatial"] == len(spatial.SPATIAL_STATES)
    assert len(sass_matrix.COLUMNS) == networks.SASS_COLUMNS


def test_windows_leave_no_seam_in_the_temporal_network():
    _, model = untrained(networks.Network("temporal", 8, 3, 2))
    data = noise(9000)
    whole = networks.run(model.description.network, model.weights, networks.features(data), None)
    np.testing.assert_allclose(logits(model, data), whole, atol=1e-5)


def test_the_vit_answers_for_each_bin_of_a_long_capture():
    _, model = untrained(networks.Network("vit", 8, 0))
    data = noise(1001)
    whole = networks.run(model.description.network, model.weights, networks.features(data), None)
    np.testing.assert_allclose(logits(model, data), whole, atol=1e-5)
    assert len(np.unique(whole[:16, 0])) == 16


def test_working_memory_does_not_grow_with_the_capture():
    _, model = untrained(networks.Network("temporal", 8, 1))

    def working(data):
        tracemalloc.start()
        kept = model.predict(data)
        held, peak = tracemalloc.get_traced_memory()
        tracemalloc.stop()
        assert len(kept.l1) == data.shape[1]
        return peak - held

    assert working(noise(100_000)) < 1.2 * working(noise(15_000))


def test_l2_lies_within_l1_and_was_trained_on():
    found = untrained(networks.Network("temporal", 64, 2), l2_classes=L2[:40])[1].predict(noise(500) * 16)
    named = found.l2 >= 0
    assert named.any() and (PARENTS[found.l2[named]] == found.l1[named]).all()
    assert found.l2.max() < 40 and (named == (found.l1 <= PARENTS[39])).all()


def test_doubt_and_silence_have_no_class(tmp_path):
    doubtful = untrained(networks.Network("temporal", 8, 1), threshold=0.9)[1].predict(noise(50))
    assert (doubtful.l1 == -1).all() and (doubtful.l2 == -1).all()
    data = noise(4)
    data[:, :3] = np.nan, 0, np.inf
    data[0, 3] = 1e30
    found = Model.load(tiny_model(tmp_path, threshold=0)).predict(data)
    assert found.l1[:2].tolist() == [-1, -1] and found.l1[3] >= 0
    assert np.isfinite(found.probabilities).all()
    assert Model.load(STORED).predict(data[:, :0]).probabilities.shape == (0, 12)


def test_the_first_version_of_the_file_still_reads():
    model, made = Model.load(STORED), Examples.of((made_up_trace("all", COMMON),))
    found = model.predict(made.live_only().data[0])
    assert (found.l1 == made.l1[0]).all() and (found.l2 == made.l2[0]).all()
    assert model.warning_for((9, 0)) is None
    assert "trained on sm_90, and this GPU is sm_120" in model.warning_for((12, 0))
    assert "unknown" in model.warning_for(None)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda header, weights: header.update(version=2), "version 2"),
        (lambda header, weights: header["model"].update(rows=["a"]), "other channels"),
        (lambda header, weights: header["model"].update(temperature=0), "temperature"),
        (lambda header, weights: header["model"]["network"].update(layers=10**9), "layers"),
        (lambda header, weights: weights.popitem(), "do not fit"),
        (lambda header, weights: weights["stages.0.stem.bias"].fill(1), "damaged"),
    ],
)
def test_a_changed_file_is_refused(change, message, tmp_path):
    with safe_open(STORED, "numpy") as file:
        header, weights = json.loads(file.metadata()["kernelsight"]), load_file(STORED)
    change(header, weights)
    save_file(weights, tmp_path / "changed", {"kernelsight": json.dumps(header)})
    with pytest.raises(InputError, match=message):
        Model.load(tmp_path / "changed")


def test_what_is_not_a_model_is_refused(tmp_path):
    save_file({"weight": np.ones(3)}, tmp_path / "foreign")
    (tmp_path / "empty").touch()
    (tmp_path / "cut").write_bytes(STORED.read_bytes()[:-9])
    for name in ("foreign", "empty", "cut", "absent", "."):
        with pytest.raises(InputError, match="model"):
            Model.load(tmp_path / name)


def test_running_a_model_loads_no_pytorch():
    program = "import sys, kernelsight.phases.model; sys.exit('torch' in sys.modules)"
    assert subprocess.run([sys.executable, "-c", program]).returncode == 0
