from pathlib import Path

import pytest
from msgspec.structs import replace

from kernelsight.core.errors import MachineError
from kernelsight.core.findings import Finding
from kernelsight.optimize.proposers.builtin import BuiltinProposer, Option
from kernelsight.optimize.proposers.interface import Proposal
from kernelsight.optimize.search.loop import Extras, Search, Track, Winners
from kernelsight.optimize.search.outcome import SearchOutcome
from kernelsight.optimize.trials.measuring import Unjudged
from kernelsight.optimize.trials.tree import TrialTree
from scripted import ScriptedJudge


@pytest.fixture
def tree(tmp_path):
    (tmp_path / "base.py").write_text("# the baseline\n")
    tree = TrialTree(tmp_path / "trials", "gemm")
    tree.create(tmp_path / "base.py")
    return tree


class Script:
    """Proposes candidates that give these verdicts, in turn."""

    def __init__(self, *verdicts, rewrites=None):
        self.left = [Proposal(f"# {n} {rewrites}\n# gives {v}\n", str(v), rewrites) for n, v in enumerate(verdicts)]
        self.requests = []

    def __call__(self, request):
        self.requests.append(request)
        return self.left.pop(0) if self.left else None


def validate(path):
    return (Finding("syntax-error", "It does not parse.", ""),) if "invalid" in path.read_text() else ()


def search(tree, *tracks, device="cuda", judge=None, **options):
    tracks = [track if isinstance(track, Track) else Track(track) for track in tracks]
    judge, options = judge or ScriptedJudge(device), {"max_trials": 10} | options
    loop = Search(tree=tree, tracks=tracks, validate=validate, judge=judge, device=device, **options)
    winners = loop.run()
    rest = {"device": device, "dtype": None, "degenerate": False, "time_ns": 1, "warnings": loop.warnings}
    rest["extras"] = loop.extras
    return SearchOutcome(tree=tree, state=tree.read(), winners=winners, output=Path("out.py"), **rest)


def test_it_continues_fixes_steps_back_and_explores(tree):
    script, profiled = Script(1.2, 1.5, "wrong", 1.8, 1.1, 1.81, 1.0, 2.0, 3.0), []

    def profile(path):
        profiled.append(path.stem)
        return (Finding("register-spill", "It spills.", ""),)

    outcome = search(tree, script, max_trials=8, profile=profile)
    assert [(request.step, request.parent) for request in script.requests] == [
        *(("start", None), ("continue", "t0"), ("continue", "t1"), ("fix", "t2"), ("continue", "t3")),
        *(("step-back", "t3"), ("explore", "t5"), ("step-back", "t5")),
    ]
    assert [trial.parent for trial in outcome.state.trials.values()] == [r.parent for r in script.requests]
    assert profiled == ["t0", "t5"]
    assert [script.requests[n].parent_trial.findings[0].id for n in (1, 3)] == ["register-spill", "mismatch"]
    assert (outcome.winners.best, outcome.beats_baseline) == ("t7", True)


def test_a_leader_that_the_full_judge_cannot_judge_is_neither_winner_nor_wrong(tree):
    def full(baseline, candidate):
        if candidate.stem in unjudged:
            raise Unjudged("The judge ran out of memory.")
        return ScriptedJudge("cuda")(baseline, candidate)

    unjudged = {"t1"}
    outcome = search(tree, Script(1.2, 1.5), judge=full, ranker=ScriptedJudge("cuda"))
    assert (outcome.winners.best, outcome.state.best_trial, outcome.unjudged) == ("t0", "t0", ["t1"])
    unjudged.add("t0")
    outcome = search(tree, Script(), judge=full, ranker=ScriptedJudge("cuda"))
    assert (outcome.to_json()["correct"], outcome.exit_code) == (None, 3)


@pytest.mark.parametrize("device", ["cuda", "cpu"])
def test_a_trial_that_passes_kernelbenchs_test_goes_before_one_that_does_not(tree, device):
    extras = {"t0.py": Extras(False), "t1.py": Extras(True, 7.0)}
    result = search(tree, Script(2.0, 1.5), device=device, extras=extras).to_json()
    assert (result["best_trial"], result["kernelbench_allclose"], result["tf32_us"]) == ("t1", True, 7.0)
    assert "failing KernelBench's own allclose: t0." in result["message"]
    extras["t1.py"] = Extras(False)
    result = search(tree, Script(), device=device, extras=extras).to_json()
    assert (result["best_trial"], result["kernelbench_allclose"]) == ("t0", False)


def test_a_quick_judge_ranks_and_the_full_one_has_the_last_word(tree):
    def full(baseline, candidate):
        judged.append(candidate.stem)
        return replace(ScriptedJudge("cuda")(baseline, candidate), correct=candidate.stem != "t1")

    judged = []
    outcome = search(tree, Script(1.2, 1.5, 1.1), judge=full, ranker=ScriptedJudge("cuda"))
    assert (judged, outcome.winners.best) == (["t1", "t0"], "t0")


def test_a_branch_that_cannot_be_fixed_is_left(tree):
    script = Script(1.2, "wrong", "wrong", "wrong")
    search(tree, script)
    assert [request.parent for request in script.requests] == [None, "t0", "t1", "t2", "t0"]


def test_a_result_over_5x_does_not_end_the_search(tree):
    outcome = search(tree, Script("40 wrong", 7, 1.5))
    assert [trial.speedup for trial in outcome.state.trials.values()] == [None, 7, 1.5]
    assert outcome.winners.best == "t1"


def test_what_cannot_be_run_here_is_neither_right_nor_wrong(tree):
    tree.type_in(tree.save(b"# gives unjudged"), correctness="pass", speedup=4)
    outcome = search(tree, Script("unjudged"), device="cpu")
    assert (outcome.winners.best, outcome.exit_code, len(outcome.warnings)) == (None, 3, 2)
    assert "t1 could not be judged here" in outcome.to_json()["message"]
    script = Script(1)
    assert search(tree, script, device="cpu").winners.best == "t2"
    assert script.requests[0].parent_trial.findings[0].id == "not-judged"


def test_a_lucky_timing_does_not_win(tree):
    result = search(tree, Script("2.0 1.1", "1.6 1.5")).to_json()
    assert (result["best_trial"], result["speedup"]) == ("t1", 1.5)


@pytest.mark.parametrize("speedup", [0.7, 1.01])
def test_it_says_when_nothing_beats_the_baseline(tree, speedup):
    result = search(tree, Script(speedup)).to_json()
    assert result["beats_baseline"] is False
    assert result["message"].startswith("Nothing beat the baseline")


def test_what_does_not_validate_is_sent_back_and_never_judged(tree):
    script, judge = Script("invalid", 1.5, "invalid", "invalid", "invalid"), ScriptedJudge()
    trials = search(tree, script, judge=judge).state.trials
    assert script.requests[1].rejected[0].findings[0].id == "syntax-error"
    assert [trial.validation for trial in trials.values()] == ["pass", "fail"]
    assert set(judge.calls) == {"t0"}


def test_a_proposer_that_repeats_itself_runs_out_of_trials(tree):
    outcome = search(tree, lambda request: Proposal("# gives 2", "again"), max_trials=3)
    assert [trial.status for trial in outcome.state.trials.values()] == ["completed", "failed", "failed"]


def test_a_cpu_stops_at_the_first_correct_candidate_and_a_gpu_takes_over(tree):
    script = Script("wrong", 2, 3)
    result = search(tree, script, device="cpu").to_json()
    assert (result["best_trial"], result["speedup"], len(result["trials"])) == ("t1", None, 2)
    assert "Nothing was timed" in result["message"]
    assert [trial.speedup for trial in search(tree, script).state.trials.values()] == [None, 2, 3]


def test_it_resumes_and_takes_no_typed_figure_on_trust(tree):
    tree.type_in(tree.save(b"# gives 1.1"), correctness="pass", speedup=4)
    script, judge = Script(1.3, "interrupt 1.6", 1.4, 9), ScriptedJudge()
    with pytest.raises(KeyboardInterrupt):
        search(tree, script, judge=judge, max_trials=4)
    outcome = search(tree, script, judge=judge, max_trials=4)
    assert [trial.speedup for trial in outcome.state.trials.values()] == [1.1, 1.3, 1.6, 1.4]
    assert judge.calls == ["t0", "t1", "t2", "t2", "t3", "t2"]


def test_one_search_at_a_time_uses_a_tree(tree):
    with pytest.raises(MachineError, match="Another process"):
        search(tree, lambda request: search(tree, Script(1)))


def test_rewrites_are_reported_apart(tree):
    plain = Track(Script(1.2, 1.4, 1.3, 1.1, rewrites=()), lambda trial: not trial.rewrites, weight=2)
    folded = Track(Script(3, 4, 4.5, rewrites=("The sum moves.",)), lambda trial: bool(trial.rewrites))
    result = search(tree, plain, folded, max_trials=6).to_json()
    assert (result["speedup"], result["rewrites"]) == (4, ("The sum moves.",))
    assert (result["without_rewrites"]["speedup"], result["trials"][2]["parent"]) == (1.4, "t1")
    assert search(tree, rewrites=False).winners == Winners("t1", "t1")
    assert search(tree, Script(4.4)).to_json()["without_rewrites"]["speedup"] == 1.4


def test_a_profiler_that_fails_costs_only_its_advice(tree):
    def profile(path):
        raise MachineError("Counters are denied.")

    outcome = search(tree, Script(1, 2, 3), profile=profile)
    assert (outcome.winners.best, len(outcome.warnings)) == ("t2", 1)


def landscape(speed):
    def option(tile, fuse_gemm, descriptors):
        name = f"{tile} {'fused' if fuse_gemm else 'apart'}{' tma' if descriptors else ''}"
        choices = {"tile": tile, "fuse_gemm": fuse_gemm, "descriptors": descriptors}
        return Option(Proposal(f"# {name}\n# gives {speed(**choices)}", name, ()), choices)

    return BuiltinProposer([option(t, f, d) for t in (4096, 8192, 2048) for f in (False, True) for d in (False, True)])


def strategies(outcome):
    return [trial.strategy for trial in outcome.state.trials.values()]


def test_the_generator_keeps_what_helped_and_drops_what_hurt(tree):
    def speed(tile, fuse_gemm, descriptors):
        return (1 + fuse_gemm) * (0.5 if descriptors else 1) * tile / 4096

    tried = strategies(search(tree, landscape(speed), max_trials=4))
    assert tried == ["4096 apart", "4096 apart tma", "4096 fused", "8192 fused"]


def test_the_generator_follows_the_profile_and_tries_nothing_twice(tree):
    spills = (Finding("register-spill", "It spills.", ""),)
    tried = strategies(search(tree, landscape(lambda **_: 1), profile=lambda path: spills, max_trials=50))
    assert tried[:2] == ["4096 apart", "2048 apart"]
    assert len(tried) == len(set(tried)) == 12
