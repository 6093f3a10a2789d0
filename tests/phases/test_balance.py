"""Counters of a chip with slower memory are read on the scale of the model's own."""

import msgspec
import numpy as np
import pytest

from kernelsight.core.chips import Device
from kernelsight.phases.model import ROWS, Model

H100, H200 = (Device(name, 132, (9, 0)) for name in ("NVIDIA H100 80GB HBM3", "NVIDIA H200"))
DATA = np.random.default_rng(0).random((len(ROWS), 40), np.float32)


def test_the_same_bytes_a_second_read_the_same_on_either_chip():
    model, slower = Model.shipped(), DATA.copy()
    slower[["DRAM" in row for row in ROWS]] *= 4.8 / 3.35
    expected = model.predict(DATA, device=H200).probabilities
    np.testing.assert_allclose(model.predict(slower, device=H100).probabilities, expected, atol=1e-4)
    assert not np.allclose(model.predict(slower).probabilities, expected, atol=1e-2)


@pytest.mark.parametrize(
    ("device", "changes"),
    [
        (H200, {}),
        (Device("NVIDIA A100-SXM4-80GB", 108, (8, 0)), {}),
        (Device(None, 1, (9, 0)), {}),
        (H100, {"balance": None}),
    ],
    ids=["its own chip", "another architecture", "an unknown chip", "a model that names no balance"],
)
def test_otherwise_counters_are_read_as_they_are(device, changes):
    shipped = Model.shipped()
    model = Model(msgspec.structs.replace(shipped.description, **changes), shipped.weights)
    np.testing.assert_array_equal(model.predict(DATA, device=device).probabilities, model.predict(DATA).probabilities)
