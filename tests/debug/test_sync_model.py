"""The rules, through small streams. A `#!` marks the line that must be blamed."""

import pytest

from kernelsight.debug.sync.model import check
from kernelsight.debug.sync.stream import read_stream


def checked(text):
    lines = ["kernelsight-sync 1", *text.replace(";", "\n").split("\n")]
    report = check(read_stream("\n".join(lines), "test.sync", {}, None))
    return report, [number for number, line in enumerate(lines, 1) if "#!" in line]


FAULTS = {
    "flag-left-raised": "event e; actor a; set e #!; end",
    "flag-set-twice": "event e; actor a; set e; set e #!; end; actor b; wait e; wait e; end",
    "never-signalled": "event e; actor a; wait e #!; end",
    "never-signalled on an mbarrier": "mbarrier m; actor a; wait m parity=0 #!; end",
    "wait-cycle": """mutex x; mutex y; mutex m
        actor a; wait x #!; ready y; end;  actor b; wait y; ready m; end;  actor c; wait m; ready x; end""",
    "wait-cycle of named barriers": """barrier x count=2; barrier y count=2
        actor a; sync x #!; sync y; end;  actor b; sync y; sync x; end""",
    "peer-left-early": """barrier all count=256
        actor a; for k in range(3); sync all count=128; end; end
        actor b; for k in range(3); if k == 2; exit; end; sync all count=128 #!; end; end""",
    "too-many-arrivals": "mbarrier m count=3; actor a; arrive m count=2; arrive m count=2 #!; end",
    "wrong-arrival-count": """mbarrier m count=1 #!; buffer x; buffer y
        actor a; write x; arrive m; end;  actor b; write y; arrive m; end
        actor c; wait m parity=0; read x, y; end""",
    "wrong-byte-count": """mbarrier m; buffer x; buffer y
        actor a; arrive m bytes=64 #!; copy m bytes=64 writes=x; copy m bytes=64 writes=y
        wait m parity=0; read x, y; end""",
    "slot-read-before-ready": """event e; buffer x
        actor a; set e; write x; end;  actor b; wait e; read x #!; end""",
    "slot-read-before-ready when the write comes after": """event e; buffer x
        actor a; wait e; write x; end;  actor b; read x #!; set e; end""",
    "slot-overwritten under a store": "buffer x; actor a; write x; start tma reads=x; write x #!; drain tma; end",
    "counter-shared": """mutex m depth=2; buffer outer[2]; buffer inner[2]; c = 0
        actor a; for i in range(4); lock m; write outer[c] #!; ready m
        for k in range(2); write inner[c]; c += 1; end; end; end
        actor b; for i in range(4); wait m; read outer[0]; free m; end; end""",
    "too-many-flags": "event e[5] flags=2; actor a; for i in range(5); set e[i] #!; end; end;"
    "actor b; for i in range(5); wait e[i]; end; end",
    "buffer-over-budget": "device a2; buffer x[2] bytes=100 * 1024 space=UB #!; actor a; end",
}
HEALTHY = {
    "a preset event that ends as it began": "event e flags=2 preset; actor a; wait e; set e; end",
    "a fresh mbarrier passes parity 1": "mbarrier m; actor a; wait m parity=1; end",
    "a wait on an mbarrier consumes nothing": "mbarrier m; actor a; arrive m; wait m parity=0; wait m parity=0; end",
    "a copy lands before its bytes are expected": """mbarrier m; buffer x
        actor a; copy m bytes=8 writes=x; arrive m bytes=8; end;  actor b; wait m parity=0; read x; end""",
    "an arrival that follows a queue": """mbarrier m; buffer x
        actor a; start cp writes=x; arrive m queue=cp; end;  actor b; wait m parity=0; read x; end""",
    "named barriers order a handover": """barrier full count=2; barrier empty count=2; buffer x
        actor a; for k in range(3); write x; arrive full; sync empty; end; end
        actor b; for k in range(3); sync full; read x; arrive empty; end; end""",
    "one counter for one lifetime": """buffer x[2]; buffer y[2]; c = 0
        actor a; for i in range(2); for k in range(3); write x[c], y[c]; c += 1; end; end; end""",
    "the same buffers on an a5": "device a5; buffer x[2] bytes=100 * 1024 space=UB; actor a; end",
}


@pytest.mark.parametrize("name", FAULTS)
def test_the_first_finding_has_the_fault_and_its_line(name):
    report, marked = checked(FAULTS[name])
    assert (report.findings[0].id, [report.findings[0].line]) == (name.split()[0], marked)
    assert not report.ok


@pytest.mark.parametrize("name", HEALTHY)
def test_no_false_alarm(name):
    assert checked(HEALTHY[name])[0].findings == []


def test_a_cycle_names_all_its_members():
    assert checked(FAULTS["wait-cycle"])[0].findings[0].evidence["cycle"] == ["a", "c", "b"]


def test_a_waiter_that_can_be_lapped_is_found_by_another_schedule():
    report, _ = checked("""mbarrier m
        actor a; for k in range(2); arrive m; end; end;  actor b; for k in range(2); wait m parity=k; end; end""")
    assert report.findings[0].evidence["schedule"] != "in turns"


def test_a_huge_loop_is_cut_and_its_end_is_not_called_an_exit(monkeypatch):
    monkeypatch.setattr("kernelsight.debug.sync.unroll.MOST_ACTIONS", 400)
    report, _ = checked("""mutex m; buffer x[2]
        actor a; for k in range(1 << 60); lock m; write x[k]; ready m; end; end
        actor b; for k in range(1 << 60); wait m; read x[k]; read x[k]; free m; end; end""")
    assert report.findings == []
    assert len(report.not_checked) == 2


def test_loops_that_do_nothing_are_bounded_too(monkeypatch):
    monkeypatch.setattr("kernelsight.debug.sync.unroll.MOST_STATEMENTS", 1000)
    report, _ = checked("actor a;" + "for k in range(1 << 60);" * 30 + "end;" * 31)
    assert "from line" in report.not_checked[0]
