"""Confirms on a Hopper GPU what `sync` finds on a CPU."""

from pathlib import Path

import pytest

from kernelsight.debug.waits.records import report_on
from kernelsight.debug.waits.run import record_waits
from kernelsight.record import driver

CASES = Path(__file__).parent / "hopper_cases"
DEADLOCKS = {
    "single_arrivals": "wrong-arrival-count",
    "single_bytes": "wrong-byte-count",
    "specialised_arrivals": "wrong-arrival-count",
    "specialised_early_exit": "peer-left-early",
    "specialised_parity": "wrong-parity",
}
RACES = {
    "single_parity": "wrong-parity",
    "specialised_bytes": "wrong-byte-count",
    "specialised_missing_wait": "peer-left-early",
}
"""Whether these hang depends on timing."""
NEVER_STUCK = ["single_missing_wait", "single_overwrite", "specialised_overwrite", "specialised_short_loop"]

pytestmark = pytest.mark.gpu


def bounded(name):
    if driver.describe(driver.visible_gpus()[0]).capability != (9, 0):
        pytest.skip("needs a Hopper GPU")
    records = record_waits(CASES / f"{name}.py", limit_ns=500_000_000, timeout_s=120)
    assert records.ending != "killed"
    return records


@pytest.mark.parametrize("name", DEADLOCKS)
def test_a_deadlock_ends_with_its_verdict(name):
    first = report_on(bounded(name)).findings[0]
    assert first.id == DEADLOCKS[name]
    assert "mbarrier.wait" in Path(first.file).read_text().splitlines()[first.line - 1]


@pytest.mark.parametrize("name", RACES)
def test_a_race_ends_and_has_its_verdict_if_it_hung(name):
    records = bounded(name)
    assert not records.waits or report_on(records).findings[0].id == RACES[name]


@pytest.mark.parametrize("name", NEVER_STUCK)
def test_a_fault_that_blocks_nobody_leaves_no_record(name):
    assert not bounded(name).waits


@pytest.mark.parametrize("name", ["single", "specialised"])
def test_a_correct_kernel_finishes(name):
    assert report_on(bounded(name)).ok
