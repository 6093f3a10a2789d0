"""`kernelsight query` and `capture.sql()`."""

import csv
import io
import json
import re
from pathlib import Path

import pytest

import kernelsight
from field import field_file
from kernelsight.capture.schema import TransferKind
from kernelsight.core.errors import InputError
from kernelsight.phases.model import Model
from kernelsight.report.query import analysed
from kernelsight.report.query.views import VIEWS
from made_up import GEMM, RELU, US, Script, library, training, user
from made_up_phases import mystery
from rig import DEMO, cli
from tiny_model import tiny_model

ROOT = Path(__file__).parents[2]
GUIDE = (ROOT / "docs/guides/query.md").read_text()


def rows(capture, sql):
    return [tuple(row.values()) for row in capture.sql(sql).to_pylist()]


@pytest.fixture(scope="module")
def demo():
    return kernelsight.load(DEMO)


def test_names_are_joined():
    script = Script(rank=3)
    with script.range("outer"), script.at(user(7), library("model.py", 40)):
        script.wait(1)
        with script.range("inner"), script.operator("aten::mm", (4, 8), (8, 2)):
            script.launch(GEMM, 100)
    script.launch(RELU, 20)
    script.copy(TransferKind.HOST_TO_DEVICE, 4096, 3, pageable=True)
    capture = script.capture()
    assert rows(capture, "SELECT name, phase, duration_ns, rank, operator, shapes FROM launches") == [
        (GEMM, "matmul", 100 * US, 3, "aten::mm", [[4, 8], [8, 2]]),
        (RELU, "activation", 20 * US, 3, None, None),
    ]
    assert rows(capture, "SELECT range, ranges, file, line, user_file, user_line FROM launches") == [
        ("inner", ["outer", "inner"], "model.py", 40, "train.py", 7),
        (None, [], None, None, None, None),
    ]
    assert rows(capture, "SELECT kind, bytes, pageable FROM transfers") == [("host_to_device", 4096, True)]
    assert rows(capture, "SELECT name, kind FROM ranges WHERE name LIKE 'aten%'") == [("aten::mm", "operator")]


def test_analysed_columns_stay_with_their_rows_under_a_filter():
    capture = training(300, jitter=0, script=Script(slice_rows=500)).capture()
    late = "start_ns >= (SELECT start_ns FROM steps WHERE step = 298) AND duration_ns = 400000"
    found = rows(capture, f"SELECT step, phase, count(*) FROM launches WHERE {late} GROUP BY ALL ORDER BY step")
    assert found == [(298, "matmul", 3), (299, "matmul", 3)]
    assert rows(capture, "SELECT count(*) FROM launches WHERE range != 'step ' || step") == [(0,)]


def test_a_stored_summary_changes_no_answer():
    capture, sql = kernelsight.load(DEMO), "SELECT step, phase, count(*) FROM launches GROUP BY ALL ORDER BY ALL"
    fresh = rows(capture, sql)
    kernelsight.summarize(capture)
    assert rows(capture, sql) == fresh
    assert {step for step, *_ in fresh} - {None} == set(range(40))


def test_a_kernel_that_only_the_model_can_label_has_its_phase(tmp_path, monkeypatch):
    monkeypatch.setattr(analysed, "choose", lambda _: Model.load(tiny_model(tmp_path)))
    found = dict(rows(mystery().capture(), "SELECT DISTINCT name, phase FROM launches"))
    assert found == {GEMM: "matmul", "k1": "softmax", "mega": "unknown", "k2": "unknown"}


def agree(capture):
    summary = kernelsight.summarize(capture)
    by_name = rows(capture, "SELECT name, count(*), sum(duration_ns) FROM launches GROUP BY ALL")
    assert sorted(by_name) == sorted((each.name, each.launches, each.time_ns) for each in summary.kernels)
    by_phase = rows(capture, "SELECT phase, count(*) FROM launches GROUP BY ALL")
    assert dict(by_phase) == {each.name: each.launches for each in summary.phases}
    by_kind = rows(capture, "SELECT kind, count(*) FROM transfers GROUP BY ALL")
    assert dict(by_kind) == {kind: total["count"] for kind, total in summary.transfers.items()}
    assert rows(capture, "SELECT count(*) FROM samples") == [(summary.samples,)]
    assert rows(capture, "SELECT count(*) FROM collectives") == [(sum(each.calls for each in summary.collectives),)]


def test_totals_are_the_reports(demo):
    agree(demo)


@pytest.mark.parametrize("name", ["torch-cuda-graph-nccl.json.gz", "nsys-2026-two-gpus.sqlite"])
def test_totals_of_real_files_are_the_reports(name):
    agree(kernelsight.load(field_file(name)))


@pytest.mark.parametrize("path", [ROOT / "tests/fixtures/format-1.ksight", None], ids=["version 1", "empty"])
def test_every_column_of_every_view_can_be_read(path):
    capture = kernelsight.load(path) if path else Script().capture()
    counts = {view: len(capture.sql(f"FROM {view}")) for view in VIEWS}
    assert counts["launches"] == capture.count("launches")
    assert bool(counts["launches"]) == bool(path)


def test_the_guide_has_every_column_and_its_queries_run(demo):
    named = set(re.findall(r"`(\w+)`", GUIDE))
    columns = {name for view in VIEWS if view != "samples" for name, *_ in rows(demo, f"DESCRIBE {view}")}
    assert (columns | set(VIEWS)) - named == set()
    queries = re.findall(r"```sql\n(.*?)```", GUIDE, re.DOTALL)
    assert sum(len(demo.sql(query)) > 0 for query in queries) >= len(queries) - 1 > 2


@pytest.mark.parametrize(
    ("sql", "message"),
    [
        ("SELECT nmae FROM launches", "nmae.*name"),
        ("FROM launch", "Did you mean .launches"),
        ("SELEC 1", "syntax error"),
        ("", "Give one query"),
        ("SELECT 1; SELECT 2", "Give one query"),
        ("DROP VIEW launches", "can be read, and not changed"),
    ],
)
def test_a_bad_query_gets_one_message(demo, sql, message):
    with pytest.raises(InputError, match=message):
        demo.sql(sql)


def test_a_query_reads_and_writes_no_file(demo, tmp_path):
    (tmp_path / "notes.csv").write_text("a\n1\n")
    for sql in (f"FROM '{tmp_path}/notes.csv'", f"COPY (SELECT 2) TO '{tmp_path}/notes.csv'"):
        with pytest.raises(InputError):
            demo.sql(sql)
    assert (tmp_path / "notes.csv").read_text() == "a\n1\n"


def test_text_stays_text_in_each_output(tmp_path):
    names = ["=1+1", "@sum", "-2+3", 'a,"b"\nc', "[bold]x\x1b[31m"]
    script = Script()
    for name in names:
        script.launch(name, 10)
    script.capture().save(tmp_path / "run.ksight")
    command = ("query", tmp_path / "run.ksight", "SELECT name, -duration_ns AS less, NULL AS none FROM launches")

    answer = json.loads(cli(*command, "--json").stdout)
    assert answer == {"columns": ["name", "less", "none"], "rows": [[name, -10 * US, None] for name in names]}
    header, *cells = csv.reader(io.StringIO(cli(*command, "--csv").stdout))
    assert header == answer["columns"]
    assert cells == [[text, "-10000", ""] for text in ("'=1+1", "'@sum", "'-2+3", *names[3:])]
    table = cli(*command, "--top", 5).stdout
    assert ("[bold]x" in table, "\x1b[31m" in table) == (True, False)
    assert "2 of 5 rows" in cli(*command, "--top", 2).stderr
