"""Confirms on a Hopper GPU what `sync` finds on a CPU."""

from pathlib import Path

import pytest

from kernelsight.debug.waits.records import report_on
from kernelsight.debug.waits.run import record_waits
from kernelsight.record import driver
from planted import hopper_source

DEADLOCKS = {
    "single.arrivals": "wrong-arrival-count",
    "single.bytes": "wrong-byte-count",
    "specialised.arrivals": "wrong-arrival-count",
    "specialised.early-exit": "peer-left-early",
    "specialised.parity": "wrong-parity",
}
RACES = {
    "single.parity": "wrong-parity",
    "specialised.bytes": "wrong-byte-count",
    "specialised.missing-wait": "peer-left-early",
}
"""Whether these hang depends on timing."""
NEVER_STUCK = ["single.missing-wait", "single.overwrite", "specialised.overwrite", "specialised.short-loop"]

pytestmark = pytest.mark.gpu


@pytest.fixture
def records(name, tmp_path):
    if driver.describe(driver.visible_gpus()[0]).capability != (9, 0):
        pytest.skip("needs a Hopper GPU")
    (path := tmp_path / "case.py").write_text(hopper_source(name))
    records = record_waits(path, limit_ns=500_000_000, timeout_s=120)
    assert records.ending != "killed"
    return records


@pytest.mark.parametrize("name", DEADLOCKS)
def test_a_deadlock_ends_with_its_verdict(name, records):
    first = report_on(records).findings[0]
    assert first.id == DEADLOCKS[name]
    assert "mbarrier.wait" in Path(first.file).read_text().splitlines()[first.line - 1]


@pytest.mark.parametrize("name", RACES)
def test_a_race_ends_and_has_its_verdict_if_it_hung(name, records):
    assert not records.waits or report_on(records).findings[0].id == RACES[name]


@pytest.mark.parametrize("name", NEVER_STUCK)
def test_a_fault_that_blocks_nobody_leaves_no_record(name, records):
    assert not records.waits


@pytest.mark.parametrize("name", ["single", "specialised"])
def test_a_correct_kernel_finishes(name, records):
    assert report_on(records).ok
