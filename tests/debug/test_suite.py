"""`pytest --kernelsight` and `debug -- COMMAND`."""

import json
import os
import subprocess
import sys
import xml.etree.ElementTree as ElementTree
from pathlib import Path

import pytest

torch = pytest.importorskip("torch")
triton = pytest.importorskip("triton")
tl = triton.language

from kernelsight.debug.diagnose import diagnose  # noqa: E402
from kernelsight.debug.suite import screening  # noqa: E402
from kernelsight.debug.suite.checker import Checker  # noqa: E402
from kernelsight.debug.suite.settings import Settings  # noqa: E402
from kernelsight.problem.files import load_module  # noqa: E402
from kernelsight.toolchain import interpreter  # noqa: E402

SUITE = Path(__file__).with_name("suite_kernels.py")
FAULTS = {
    "test_stray_load": ("out-of-bounds", "unmasked"),
    "test_stray_load_in_backward": ("out-of-bounds", "unmasked"),
    "test_store_past_a_view": ("out-of-bounds", "fill"),
    "test_stray_index_in_a_later_launch": ("out-of-bounds", "gather"),
    "test_unwritten_output_that_is_only_held": ("short-grid", "twice"),
    "test_unwritten_output_that_is_looked_at": ("mask-wrong-axis", "twice"),
    "test_uninitialised_read": ("uninitialised-read", "twice"),
    "test_atomic_into_empty": ("atomic-into-empty", "atomic"),
    "test_race": ("lost-update", "racing"),
    "test_index_overflow": ("int32-overflow", "rows"),
    "test_operator_for_cuda": ("short-grid", "twice"),
}
CLEAN = ("test_right", "test_padding_that_is_left_unwritten_and_unread", "test_accepted")

SCRIPT = """
import sys, torch, triton, triton.language as tl
STEP = tl.constexpr(1)

@triton.jit
def next_to(lanes):
    return lanes + STEP

@triton.jit
def shift(x, y, BLOCK: tl.constexpr):
    lanes = tl.arange(0, BLOCK)
    tl.store(y + lanes, tl.load(x + next_to(lanes)))

print("started")
shift[(1,)](torch.ones(16, device="cuda"), torch.empty(16, device="cuda"), BLOCK=16)
"""


def line_of(mark):
    return next(number for number, line in enumerate(SUITE.read_text().splitlines(), 1) if line.endswith(f"# {mark}"))


def python(*arguments, folder):
    return subprocess.run([sys.executable, *map(str, arguments)], cwd=folder, capture_output=True, text=True)


@pytest.fixture(scope="module", params=["cpu", pytest.param("cuda", marks=pytest.mark.gpu)])
def suite(request, tmp_path_factory):
    """The output, each test's element of the JUnit file, and the folder of cases."""
    folder = tmp_path_factory.mktemp("suite")
    options = ["--kernelsight", f"--kernelsight-device={request.param}", "--junitxml=junit.xml", "-pno:cacheprovider"]
    # On a GPU, the real launch of this one would ruin the context.
    options += ["-k", "not overflow"] if request.param == "cuda" else []
    done = python("-m", "pytest", SUITE, *options, folder=folder)
    assert done.returncode == 1, done.stdout + done.stderr
    tests = {test.get("name"): test for test in ElementTree.parse(folder / "junit.xml").iter("testcase")}
    return done.stdout, tests, folder / "kernelsight-cases", request.param


def test_a_fault_fails_its_test_with_the_kernels_line(suite):
    _, tests, _, _ = suite
    failed = {name: test.find("failure").text for name, test in tests.items() if test.find("failure") is not None}
    assert failed.keys() == FAULTS.keys() & tests.keys()
    for name, text in failed.items():
        id, mark = FAULTS[name]
        assert f": {id}: " in text and f"at {SUITE}:{line_of(mark)}\n" in text, name
    assert [list(tests[name]) for name in CLEAN] == [[]] * len(CLEAN)


def test_a_launch_that_is_not_checked_is_said_to_be(suite):
    output, tests, _, device = suite
    assert "Not checked: with_ptx" in output and "and 1 accepted." in output
    assert (tests["test_inline_ptx"].find("skipped") is not None) == (device == "cpu")


@pytest.mark.parametrize(("stem", "id"), [("fill", "out-of-bounds"), ("twice_uninit", "uninitialised-read")])
def test_a_saved_case_shows_its_fault(suite, stem, id):
    [case] = suite[2].glob(f"{stem}*.py")
    assert id in [found.id for found in diagnose(case, device="cpu", budget_s=20).findings]


def test_unless_asked_the_plugin_loads_nothing(tmp_path):
    heavy = ("torch", "triton", "numpy", "rich", "kernelsight.debug.suite.plugin")
    text = f"import sys\ndef test(): assert [one for one in {heavy} if one in sys.modules] == []\n"
    (tmp_path / "test_light.py").write_text(text + "assert 'kernelsight.debug.pytest_plugin' in sys.modules")
    done = python("-m", "pytest", "-q", folder=tmp_path)
    assert done.returncode == 0 and "Triton launches" not in done.stdout, done.stdout


@pytest.mark.parametrize("device", ["cpu", pytest.param("cuda", marks=pytest.mark.gpu)])
def test_a_command_is_checked_and_its_kernel_copied_into_the_case(tmp_path, device):
    (tmp_path / "script.py").write_text(SCRIPT)
    command = ["debug", "--json", "--device", device, "--", sys.executable, "script.py"]
    done = python("-m", "kernelsight", *command, folder=tmp_path)
    report = json.loads(done.stdout)
    [found] = report["findings"]
    assert (done.returncode, report["ok"], report["exit_code"], report["checked"]) == (1, False, 0, 1)
    assert (found["id"], found["line"], done.stderr) == ("out-of-bounds", 12, "started\n")
    case = load_module(Path(found["evidence"]["case"]))
    interpreter.install()
    with pytest.raises(interpreter.OutOfBounds, match="element 16 of `x`"):
        case.run(*case.make_inputs())


@pytest.mark.parametrize(("command", "code", "text"), [("true", 3, "nothing was checked"), ("false", 1, "exit code 1")])
def test_a_command_that_checks_nothing_does_not_pass(tmp_path, command, code, text):
    done = python("-m", "kernelsight", "debug", "--", command, folder=tmp_path)
    assert done.returncode == code and text in done.stdout


@pytest.fixture
def checker(tmp_path):
    return Checker(Settings(str(tmp_path), str(tmp_path), "cpu"))


@pytest.fixture(scope="module")
def kernels():
    return load_module(SUITE)


@pytest.mark.parametrize("name", sorted({*FAULTS, *CLEAN} - {"test_index_overflow", "test_operator_for_cuda"}))
def test_copies_of_launches_show_the_same_faults(checker, kernels, name, monkeypatch):
    """The path for a GPU, with the unobserved interpreter in the place of one."""
    checker.on_gpu, test = True, getattr(kernels, name)
    monkeypatch.setattr(torch.cuda, "is_current_stream_capturing", lambda: False)
    interpreter.install()
    unchecked = interpreter.Options(check_bounds=False, poison_strays=False)
    with interpreter.pretend_cuda(), interpreter.using(unchecked), checker.active():
        checker.begin(test.__code__)
        test()
        report = checker.take()
    expected = [(FAULTS[name][0], line_of(FAULTS[name][1]))] if name in FAULTS else []
    assert [(found.id, found.evidence["access_line"]) for found in report.findings] == expected
    assert all(Path(found.evidence["case"]).exists() for found in report.findings)


def test_a_launch_past_the_time_limit_is_unchecked_but_for_its_last_program(tmp_path, kernels):
    with Checker(Settings(str(tmp_path), str(tmp_path), "cpu", limit_s=-1)).active() as checker:
        with pytest.raises(interpreter.NotInterpretable, match="time limit"):
            kernels.doubled(kernels.numbers(), kernels.unmasked)
        report = checker.take()
    assert (report.checked, report.unchecked, [found.id for found in report.findings]) == (0, 1, ["out-of-bounds"])


@triton.jit
def ragged(x, lengths, out, where, BLOCK: tl.constexpr):
    row, lanes = tl.program_id(0) + 3 * tl.program_id(1), tl.arange(0, BLOCK)
    length = tl.load(lengths + row)
    if length == 0:
        return
    total = tl.zeros((BLOCK, BLOCK), tl.float32)
    for start in range(row % 2, length, BLOCK):
        part = tl.load(x + row * 64 + start + lanes, mask=start + lanes < length, other=1.0).to(tl.float32)
        if start > row:
            part = tl.cumsum(part, 0)
        square = part[:, None] * tl.where(row > 2, part, -part)[None, :]
        total += tl.dot(square, tl.trans(square))
    tl.store(out + row * BLOCK + lanes, tl.sum(total, 1).to(tl.bfloat16))
    tl.store(where + row, tl.argmax(tl.reshape(total, (BLOCK * BLOCK,)), 0))


def test_programs_in_lock_step_give_the_same_bits_as_one_at_a_time(checker, monkeypatch):
    x, lengths = torch.randn(6, 64).bfloat16(), torch.tensor([5, 0, 64, 17, 33, 1], dtype=torch.int32)
    outputs = [(torch.zeros(6, 16).bfloat16(), torch.zeros(6, dtype=torch.int32)) for _ in range(2)]
    verdicts, is_clean = [], screening.is_clean
    monkeypatch.setattr(screening, "is_clean", lambda *given: verdicts.append(is_clean(*given)) or verdicts[-1])
    with checker.active():
        ragged[(3, 2)](x, lengths, *outputs[0], BLOCK=16)
    interpreter.install()
    ragged[(3, 2)](x, lengths, *outputs[1], BLOCK=16)
    assert verdicts == [True] and outputs[0][0].any()
    torch.testing.assert_close(*outputs, rtol=0, atol=0)


@triton.jit
def tally(x, totals, seen, AFTER: tl.constexpr):
    row, lanes = tl.program_id(0), tl.arange(0, 4)
    before = tl.atomic_add(totals + lanes % 2, tl.load(x + row * 4 + lanes), mask=lanes <= row)
    if AFTER == "result":
        tl.store(seen + row, tl.max(before))
    if AFTER == "load":
        tl.store(seen + row, tl.load(totals))


@pytest.mark.parametrize(("after", "is_screened"), [("nothing", True), ("result", False), ("load", False)])
def test_atomics_run_in_lock_step_unless_something_sees_them(checker, monkeypatch, after, is_screened):
    verdicts, is_clean = [], screening.is_clean
    monkeypatch.setattr(screening, "is_clean", lambda *given: verdicts.append(is_clean(*given)) or verdicts[-1])
    with checker.active():
        totals = torch.ones(2)
        tally[(3,)](torch.arange(12.0), totals, torch.zeros(3), AFTER=after)
    assert (verdicts, totals.tolist()) == ([is_screened], [1 + 0 + 4 + 8 + 10, 1 + 5 + 9])


@triton.jit
def increment(x, source_step, target_step):
    program = tl.program_id(0)
    tl.store(x + 1 + program * target_step, tl.load(x + program * source_step) + 1)


@pytest.mark.parametrize(
    ("steps", "ids", "values"),
    [
        ((2, 2), [], [0, 1, 20, 21]),
        ((1, 2), ["read-write-race"], [0, 1, 20, 2]),
        ((2, 0), ["write-write-race"], [0, 21, 20, 30]),
    ],
)
def test_a_launch_that_may_race_is_undone_and_recorded(checker, steps, ids, values):
    x = torch.arange(4.0) * 10
    with checker.active():
        increment[(2,)](x, *steps)
        found = [one.id for one in checker.take().findings]
    assert (found, x.tolist()) == (ids, values)


def test_a_view_that_is_no_tensor_may_step_backwards(checker):
    x = torch.arange(4.0) * 10
    view = type("View", (), {"dtype": x.dtype, "untyped_storage": x.untyped_storage, "data_ptr": x[2:].data_ptr})()
    with checker.active():
        increment[(2,)](view, -2, -2)
        report = checker.take()
    assert (report.ok, x.tolist()) == (True, [0, 1, 20, 21])


def test_a_view_may_be_passed_only_for_its_address(checker, kernels):
    x, y = torch.arange(8.0), torch.empty(1)
    with checker.active():
        kernels.gather[(1,)](x[:4], torch.tensor([6]), y)
        assert (y.item(), checker.take().ok) == (6, True)


def test_a_librarys_own_autotuner_times_nothing(checker, kernels):
    class Tuner(triton.runtime.Autotuner):
        def run(self, *args, **kwargs):
            [config] = self.configs
            return self.fn.run(*args, **kwargs, **config.all_kwargs())

    configs, y = [triton.Config({"BLOCK": size}) for size in (2, 4)], torch.zeros(4)
    with checker.active():
        tuner = Tuner(kernels.fill, kernels.fill.arg_names, configs, [], None, None)
        tuner[(1,)](y)
    assert (y.tolist(), tuner.configs) == ([1, 1, 0, 0], configs)


def test_the_environment_is_put_back(checker):
    before = dict(os.environ)
    with checker.active():
        assert torch.cuda.is_available()
    assert dict(os.environ) == before and Checker.running is None
