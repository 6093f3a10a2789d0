"""The parts of benchmarks/fixes.py that need no GPU. Every report and time here is made up.

No test names a sealed program, even when it fails.
"""

import ast
import importlib
import json
import sys
from pathlib import Path
from types import SimpleNamespace
from xml.etree import ElementTree

import msgspec
import pytest

MS = 10**6
SCRIPT = '''"""Sums squares."""

import cupy as cp

STEPS, SIZE = 3, 10**12


def squares(x):
    doubled = 2 * x
    return doubled * x


total, turns = cp.zeros(SIZE), []
for step in range(STEPS):
    total += squares(
        cp.arange(SIZE),
    )
    turns.append(step)
'''


@pytest.fixture
def advice(monkeypatch):
    monkeypatch.syspath_prepend(Path(__file__).parents[1] / "benchmarks")
    names = "archives", "measuring", "places", "programs", "scoring", "timing", "variants"
    return SimpleNamespace(**{name: importlib.import_module(f"advice.{name}") for name in names})


def finding(kind, predicted_ms, line=10, file="train.py", **rest):
    predicted = predicted_ms and predicted_ms * MS
    texts = {"message": "", "remedy": "", "change": None}
    return {"id": kind, "file": file, "line": line, "predicted_step_ns": predicted, **texts, **rest}


@pytest.fixture
def scored(advice):
    """A step of 100 ms. By default TF32 makes it 50, a fused GELU 80, and a fix that no finding fits 99."""
    declared = {"tf32": (["no-tensor-cores"], ""), "gelu": (["fusable-run"], "gelu"), "other": ([], "")}
    fixes = {name: advice.programs.Fix("", 0, ids, says) for name, (ids, says) in declared.items()}
    places = [advice.places.Place("train.py", 10, 11)]

    def score(findings, steps=(50, 80, 99), tuned=False, lines=(), bare=100, **verdict):
        program = advice.programs.Program("train", "torch", [], {}, fixes, tuned)
        timed = [advice.timing.TimedFix(places, step and step * MS, bare * MS) for step in steps]
        timings = advice.timing.Timings("made up", dict(zip(fixes, timed, strict=True)), [bare * MS])
        unfixed = {"step_ns": 100 * MS, "replayed_step_ns": 101 * MS, "bare_step_ns": 100 * MS}
        verdict = unfixed | {"all_fixes_step_ns": None} | verdict
        return advice.scoring.score(program, timings, {"findings": findings, "lines": lines, "verdict": verdict})

    return score


def missed(advice, *programs):
    return [tally.title for tally in advice.scoring.tally(programs) if tally.target and not tally.is_met]


TF32 = finding("no-tensor-cores", 54, predicted_range_ns=[45 * MS, 60 * MS])
GELU = finding("fusable-run", 75, message="A GELU is written out.", predicted_range_ns=[70 * MS, 79 * MS])
QUIET = {"findings": [], "steps": (99, 100, 101), "tuned": True}


def test_a_right_report_meets_every_target(advice, scored):
    programs = scored([TF32, GELU]), scored(**QUIET)
    assert missed(advice, *programs) == []
    assert [(fix.rank, fix.predicted_ns / MS) for fix in programs[0].fixes] == [(1, 54), (2, 75), (None, 100)]
    assert [len(tally.outcomes) for tally in advice.scoring.tally(programs)] == [1, 1, 6, 2, 2, 2, 1, 6, 2]
    assert advice.scoring.tally(programs)[-1].outcomes == [True, False]


@pytest.mark.parametrize(
    ("changed", "words"),
    [
        ({"findings": [GELU, TF32]}, ["ranked first"]),
        ({"findings": [finding("idle-gap", 40), TF32, GELU]}, ["ranked first"]),
        ({"findings": [TF32 | {"line": 12}, GELU]}, ["line is right"]),
        ({"findings": [TF32 | {"file": "pretrain.py"}, GELU]}, ["line is right"]),
        ({"findings": [TF32 | {"file": None, "line": None}, GELU]}, ["line is right"]),
        ({"findings": [TF32 | {"predicted_step_ns": 56 * MS}, GELU]}, ["with a finding"]),
        ({"findings": [TF32 | {"predicted_step_ns": None}, GELU]}, ["with a finding"]),
        ({"findings": [TF32], "steps": (50, 80, 70)}, ["of all fixes"]),
        ({"findings": [GELU]}, ["ranked first", "line is right"]),
        ({"replayed_step_ns": 104 * MS}, ["the recorded step"]),
        ({"bare": 96}, ["the bare step"]),
        ({"replayed_step_ns": None, "bare_step_ns": None}, ["the recorded step", "the bare step"]),
    ],
)
def test_each_fault_misses_its_own_target(advice, scored, changed, words):
    titles = missed(advice, scored(**{"findings": [TF32, GELU]} | changed), scored(**QUIET))
    assert len(titles) == len(words)
    assert all(word in title for word, title in zip(words, titles, strict=True))


def test_a_slower_process_spoils_the_steps_and_not_the_speed_ups(advice, scored):
    tallies = advice.scoring.tally([scored([TF32, GELU], steps=(75, 120, 75), bare=150)])
    assert (tallies[2].outcomes, tallies[-2].outcomes) == ([False] * 3, [True, True, False])


def test_four_programs_in_five_are_enough_for_the_rank_and_not_for_the_line(advice, scored):
    wrong = scored([GELU, TF32 | {"line": 3}])
    assert missed(advice, *[scored([TF32, GELU])] * 4, wrong, scored(**QUIET)) == ["its line is right"]


def test_no_programs_meet_no_target(advice):
    assert len(missed(advice)) == 7


@pytest.mark.parametrize(
    ("changed", "false"),
    [
        ({"findings": [finding("no-tensor-cores", 96)]}, []),
        ({"findings": [finding("no-tensor-cores", 94)]}, ["no-tensor-cores promises 6%"]),
        ({"findings": [finding("last-wave", 90)], "steps": (90, 100, 100)}, ["last-wave promises 10%"]),
        ({"findings": [finding("no-tensor-cores", 90)], "steps": (92, 100, 100)}, []),
        ({"findings": [finding("no-tensor-cores", 60)], "steps": (92, 100, 100)}, ["no-tensor-cores promises 40%"]),
        ({"all_fixes_step_ns": 90 * MS}, ["all fixes together promises 10%"]),
    ],
)
def test_promises_to_a_tuned_program(advice, scored, changed, false):
    program = scored(**QUIET | changed)
    assert program.false_promises == false
    assert any("tuned" in title for title in missed(advice, program)) == bool(false)


def test_a_library_line_is_right_by_the_users_line_that_leads_to_it(scored):
    inside = TF32 | {"file": "zoo/net.py", "line": 7}
    for caller, right in ((11, True), (12, False)):
        lines = [{"file": "zoo/net.py", "line": 7, "user_line": {"file": "jobs/train.py", "line": caller}}]
        assert scored([inside], lines=lines).best.line_is_right == right


def test_the_finding_whose_code_has_the_word_is_taken_before_one_that_mentions_it(scored):
    general = finding("fusable-run", 60, remedy="Compile it, which also fuses the GELU.")
    assert scored([general, finding("fusable-run", 79, change="F.gelu(x)")]).fixes[1].rank == 2
    assert scored([general]).fixes[1].rank == 1
    assert scored([finding("fusable-run", 60), finding("idle-gap", 79, change="gelu")]).fixes[1].rank is None


def test_a_fix_that_was_not_timed_is_left_out(scored):
    assert scored([GELU], steps=(None, 80, 99)).best.name == "gelu"


def test_the_plot_has_a_point_for_each_fix(scored, tmp_path):
    importlib.import_module("advice.showing").plot([scored([TF32, GELU])], tmp_path / "plot.svg")
    groups = ElementTree.parse(tmp_path / "plot.svg").iterfind(".//{*}g[@id='axes_1']/{*}g")
    points = [group for group in groups if group.get("id").startswith("PathCollection")]
    assert [len(group.findall(".//{*}use") or group.findall("{*}path")) for group in points] == [2, 1]


def test_the_sealed_programs_are_those_that_the_hash_picks(advice):
    programs = advice.programs.load("open", "sealed")
    sealed = [program for program in programs if program.group == "sealed"]
    picked_rightly = {program.name for program in sealed} == advice.programs.to_seal(programs)
    assert picked_rightly
    counts = [len(programs), len(sealed), sum(one.tuned for one in programs), sum(one.tuned for one in sealed)]
    assert counts == [18, 6, 3, 1]


def test_every_fix_applies_and_its_lines_exist(advice):
    def is_sound(program, fix):
        source = program.script.read_text()
        try:
            ast.parse(advice.programs.patched(advice.programs.patched(source, fix.change), fix.on_a_cpu))
            return [advice.places.statement_with(text, source) for text in fix.lines] or fix.functions
        except (SyntaxError, ValueError):
            return False

    programs = advice.programs.load("open", "sealed")
    unsound = [one.label for one in programs for fix in one.fixes.values() if not is_sound(one, fix)]
    assert unsound == []


def test_places_are_whole_statements_and_whole_functions(advice):
    spans = [advice.places.statement_with(text, SCRIPT) for text in ("doubled =", "def sq", "for step", "arange")]
    assert spans == [(9, 9), (8, 10), (14, 14), (15, 17)]
    with pytest.raises(ValueError, match="on 2 lines"):
        advice.places.statement_with("doubled", SCRIPT)
    code = json.JSONDecoder.decode.__code__
    place = advice.places.library_function("json.decoder:JSONDecoder.decode")
    assert (place.file, place.first) == ("json/decoder.py", code.co_firstlineno)


@pytest.fixture
def program(advice, tmp_path, monkeypatch):
    def fix(line):
        return advice.programs.Fix(f"-    doubled = 2 * x\n+    {line}\n", 1e-9, [], lines=["doubled = "])

    monkeypatch.setattr(advice.programs, "FOLDER", tmp_path)
    monkeypatch.setattr(advice.timing, "gc", SimpleNamespace(freeze=lambda: None, collect=lambda: None))
    monkeypatch.setattr(advice.variants, "gc", advice.timing.gc)
    # pytest has its own use for the one timer.
    monkeypatch.setattr(advice.timing, "_within", lambda seconds: advice.timing.suppress())
    fixes = {"raises": fix("doubled = y"), "wrong": fix("doubled = 3 * x"), "right": fix("doubled = x + x")}
    made = advice.programs.Program("secret", "cupy", ["total", "turns"], {"SIZE": 4}, fixes, group="sealed")
    made.script.parent.mkdir()
    made.script.write_text(SCRIPT)
    return made


def test_a_variant_goes_on_from_where_it_stopped(advice, program, tmp_path):
    variant = advice.variants.Variant(program, "wrong", tmp_path, rehearsal=True)
    variant.run(2)
    variant.run(3)
    assert [result.tolist() for result in variant.results()] == [[0, 15, 60, 135], [0, 1, 2, 3, 4]]


def test_a_fix_that_fails_or_changes_the_results_costs_only_itself(advice, program, tmp_path):
    advice.timing.Timer(program, tmp_path, "cpu", block_s=0).run()
    timings = json.loads((tmp_path / f"{program.label}.json").read_text())
    raises, wrong, right = timings["fixes"].values()
    assert raises["step_ns"] is None and "NameError" in raises["failure"]
    assert wrong["failure"] == "its results differ from the program's by 0.5"
    assert (right["failure"], right["difference"], right["places"]) == (None, 0, [[program.script.name, 9, 9]])
    assert right["baseline_ns"] == sum(timings["bare_ns"][2:]) // 2 and len(timings["bare_ns"]) == 4


def test_measuring_resumes_and_prints_nothing_of_a_sealed_program(advice, program, tmp_path, capsys, monkeypatch):
    settings = importlib.import_module("jobs.running").Settings(tmp_path, [], 1, 1, 60, False, False)
    started = []

    def run(command):
        started.append(command[:1])
        advice.timing.Timer(program, tmp_path, "cpu", block_s=0).run()

    monkeypatch.setattr(settings, "run", run)
    for _ in range(2):
        advice.measuring.Measurer(tmp_path, settings, 60).time([program], "cpu", 0)
    assert started == [[sys.executable]]
    printed = capsys.readouterr().out
    assert "with 2 of 3 fixes" in printed
    assert not any(word in printed for word in ("secret", "raises", "wrong", "NameError", " ms"))
    assert b"NameError" in advice.archives.read(tmp_path, "sealed")[f"{program.label}.log"]

    cut_short = advice.timing.Timings("cpu", {"right": advice.timing.TimedFix()})
    advice.archives.write(tmp_path, "sealed", {f"{program.label}.json": msgspec.json.encode(cut_short)})
    advice.measuring.Measurer(tmp_path, settings, 60).time([program], "cpu", 0)
    assert len(started) == 2


def test_archives_are_split_and_leave_no_stale_part(advice, tmp_path, monkeypatch):
    monkeypatch.setattr(advice.archives, "PART_BYTES", 10)
    for files, parts in (({"a": b"123456", "b": b"1234", "c": b"1"}, 2), ({"a": b"1"}, 1)):
        advice.archives.write(tmp_path, "open", files)
        assert len(list(tmp_path.iterdir())) == parts
        assert advice.archives.read(tmp_path, "open") == files
