"""Real files from other profilers, which live beside the checkout and are not part of it."""

import json
from pathlib import Path

import pytest

FOLDER = Path(__file__).parents[2] / "shared" / "field"


def field_file(name):
    if not (FOLDER / name).exists():
        pytest.skip(f"needs the real profiles in {FOLDER}")
    return FOLDER / name


def expected(name):
    """The file's right `launches` and `kernel_time_ns`."""
    entries = json.loads(field_file("expected.json").read_text())
    return next(entry["expected"] for entry in entries if entry["file"] == name)
