"""Runs kernel libraries' own tests on a CPU, under `pytest --kernelsight` and under TileLens's sanitizer.

    python benchmarks/suites.py LIBRARIES -o OUT [--tool kernelsight|tilelens] [--library NAME] [--bugs FOLDER]

LIBRARIES holds the unedited trees named below, and `site`, with TileLens and the libraries' requirements. Of each test
function in the files below, the parameters whose integers have the least product are run, if that is small enough.
TileLens has no fake GPU, so it is lent ours. Times are CPU seconds of the tests, without imports and collection.

This file is also the pytest plugin that chooses the tests and times them.
"""

import argparse
import json
import math
import os
import subprocess
import sys
import time
from collections import Counter
from contextlib import ExitStack
from importlib import import_module
from multiprocessing import get_context
from pathlib import Path

import pytest

LIGER = """attn_res cross_entropy dyt fused_add_rms_norm fused_linear_cross_entropy fused_linear_jsd geglu group_norm
layer_norm llama4_rope mhc modulated_rms_norm multi_token_attention poly_norm qwen2vl_mrope relu_squared rms_norm rope
softmax sparsemax"""
FLA_MODULES = "activation l2norm layernorm_gated rotary token_shift"
FLA_OPS = "based delta gla hgrn linear_attn retention solve_tril"
GEMS = """abs add addmm amax argmax bmm cat cumsum flip gather gelu index_select layer_norm log_softmax masked_fill
mean mm prod rms_norm sigmoid softmax sum triu var_mean"""
LIBRARIES = {
    "Liger-Kernel": [f"test/transformers/test_{name}.py" for name in LIGER.split()],
    "flash-linear-attention": [
        *(f"tests/modules/test_{name}.py" for name in FLA_MODULES.split()),
        *(f"tests/ops/test_{name}.py" for name in FLA_OPS.split()),
    ],
    "FlagGems": ["--quick", *(f"tests/test_{name}.py" for name in GEMS.split())],
}
LEFT_OUT = ("dtensor", "uses_max_doc_len", "vllm")
"""The first need several GPUs. The others have large sizes that are not parameters."""
MOST_ELEMENTS = 1 << 18
LIMIT_S = 300
_RESULTS, _TOOL = "SUITES_RESULTS", "SUITES_TOOL"


def _size(value) -> int:
    if isinstance(value, dict):
        value = list(value.values())
    if isinstance(value, list) and value[:1] == [0] and type(value[-1]) is int:  # Offsets of sequences.
        return value[-1]
    if isinstance(value, list | tuple):
        return math.prod(map(_size, value))
    return max(value, 1) if type(value) is int else 1


def start_tilelens() -> None:
    """As `tile-sanitizer` does."""
    import triton
    from tilelens import wrapper
    from tilelens.core.config import config

    from kernelsight.toolchain.triton.fake_gpu import pretend_cuda

    config.cli_active = True
    jit = wrapper.create_patched_jit(wrapper.sanitizer_wrapper, triton.jit, frontend="triton")
    triton.jit = triton.language.jit = jit
    triton.autotune = wrapper.create_patched_autotune(wrapper.sanitizer_wrapper)
    # A library's own autotuner would time its configurations, which takes a GPU.
    triton.runtime.Autotuner._bench = lambda *args, **kwargs: [0.0] * 3
    pretend_cuda()


def pytest_load_initial_conftests() -> None:
    if os.environ[_TOOL] == "tilelens":
        start_tilelens()


@pytest.hookimpl(trylast=True)
def pytest_collection_modifyitems(items: list) -> None:
    smallest = {}
    for item in items:
        size = _size(item.callspec.params) if hasattr(item, "callspec") else 1
        name = item.nodeid.partition("[")[0]
        is_left_out = any(word in name for word in LEFT_OUT)
        if size <= MOST_ELEMENTS and not is_left_out and size < smallest.get(name, (math.inf,))[0]:
            smallest[name] = size, item
    items[:] = [item for _, item in smallest.values()]


@pytest.hookimpl(wrapper=True)
def pytest_runtest_protocol(item):
    began, item.outcomes = time.process_time(), []
    result = yield
    worst = next((report for report in item.outcomes if not report.passed), item.outcomes[-1])
    checked = [getattr(report, "kernelsight", {}) for report in item.outcomes]
    row = {
        "test": item.nodeid,
        "outcome": worst.outcome,
        "reason": "" if worst.passed else worst.longreprtext.strip()[-400:],
        "seconds": time.process_time() - began,
        "launches": sum(part.get(kind, 0) for part in checked for kind in ("checked", "repeats", "unchecked")),
        "findings": [(one["id"], one["file"], one["line"]) for part in checked for one in part.get("findings", ())],
        "not_checked": [what for part in checked for what in part.get("not_checked", ())],
        "aborted": "SystemExit" in worst.longreprtext,
    }
    with open(os.environ[_RESULTS], "a") as file:
        print(json.dumps(row), file=file)
    return result


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport(item):
    report = yield
    item.outcomes.append(report)
    return report


def run(folder: Path, library: str, tool: str, out: Path, more: list[str]) -> None:
    results = out / f"{library}-{tool}.jsonl"
    results.write_text("")
    paths = [Path(__file__).resolve().parent, folder / library / "src", folder / library, folder / "site"]
    environment = os.environ | {
        "PYTHONPATH": os.pathsep.join(map(str, paths)),
        "GEMS_VENDOR": "nvidia",
        "FLAGGEMS_CACHE_DIR": str(out / f"gems-{tool}"),
        "TRITON_CACHE_DIR": str(out / "triton"),
        "OMP_NUM_THREADS": "1",
        "TORCHDYNAMO_DISABLE": "1",
        _RESULTS: str(results),
        _TOOL: tool,
    }
    ours = ["--kernelsight", "--kernelsight-device=cpu", f"--kernelsight-cases={out / 'cases'}"]
    command = [sys.executable, "-m", "pytest", "-p", "suites", "-p", "no:cacheprovider", f"--timeout={LIMIT_S}", "-q"]
    command += ["--tb=short", *(ours if tool == "kernelsight" else []), *LIBRARIES[library], *more]
    with (out / f"{library}-{tool}.log").open("w") as log:
        subprocess.run(command, cwd=folder / library, env=environment, stdout=log, stderr=log, check=False)


def summarise(out: Path) -> None:
    for library in LIBRARIES:
        rows = {}
        for file in sorted(out.glob(f"{library}-*.jsonl")):
            tool = file.stem.rpartition("-")[2]
            rows[tool] = {row["test"]: row for row in map(json.loads, file.read_text().splitlines())}
        chosen = [test for test, row in rows.get("kernelsight", {}).items() if row["launches"]]
        reached = [test for test in chosen if all(test in one for one in rows.values())]
        both = [test for test in reached if all(one[test]["outcome"] == "passed" for one in rows.values())]
        for tool, tests in rows.items():
            ran = [tests[test] for test in chosen if test in tests]
            outcomes = Counter("alarm" if row["findings"] or row["aborted"] else row["outcome"] for row in ran)
            print(f"{library}, {tool}: {len(ran)} tests that launch, {dict(outcomes)}", end=", ")
            print(f"{sum(row['seconds'] for row in ran):.1f} s", end="; ")
            for label, some in (("each reached", reached), ("pass under each", both)):
                print(
                    f"{sum(tests[test]['seconds'] for test in some):.1f} s for the {len(some)} that {label}", end="; "
                )
            print()


def run_bug(bug: Path, version: str, tool: str, out: Path) -> dict:
    """Calls the case's `run` as a script would, and looks at what it gives. The reference is not used."""
    import torch

    from kernelsight.debug.accesses.records import tensors_in
    from kernelsight.debug.suite.checker import Checker
    from kernelsight.debug.suite.settings import Settings
    from kernelsight.problem.files import load_module

    sys.path.insert(0, str(bug / version))
    row = {"bug": bug.name, "version": version, "tool": tool, "alarms": [], "error": None}
    with ExitStack() as stack:
        if tool == "tilelens":
            start_tilelens()
        else:
            checker = stack.enter_context(Checker(Settings(str(out), str(out / "cases"), "cpu")).active())
        began = time.process_time()
        try:
            case = load_module(bug / "case.py")
            torch.manual_seed(0)
            inputs, began = case.make_inputs(**case.SIZES), time.process_time()
            for output in tensors_in(case.run(*([inputs] if isinstance(inputs, torch.Tensor) else inputs))):
                torch.equal(output, output)
        except SystemExit:
            row["alarms"] = ["out-of-bounds"]
        except Exception as error:
            row["error"] = repr(error)[:200]
        if tool == "kernelsight":
            row["alarms"] = [(one.id, one.line, one.evidence["access_line"]) for one in checker.take().findings]
        return row | {"seconds": time.process_time() - began}


def run_bugs(folder: Path, libraries: Path, tools: list[str], out: Path) -> None:
    """Each in a fork of this process. The fixed version runs where the faulty one gave an alarm."""
    os.environ.update(TORCHDYNAMO_DISABLE="1", TRITON_CACHE_DIR=str(out / "triton-bugs"), OMP_NUM_THREADS="1")
    sys.path.append(str(libraries / "site"))
    shared = ["kernelsight.debug.suite.checker", "torch._dynamo", "transformers.modeling_utils", "sqlalchemy.orm"]
    for module in [*shared, *(["tilelens"] if "tilelens" in tools else [])]:
        import_module(module)
    with get_context("fork").Pool(1, maxtasksperchild=1) as pool, (out / "bugs.json").open("a") as file:
        for bug in sorted(folder.iterdir()):
            # Those need more than 2^31 elements.
            if "int32-overflow" in json.loads((bug / "answer.json").read_text())["ids"]:
                continue
            for tool in tools:
                for version in ("before", "after"):
                    row = pool.apply(run_bug, (bug, version, tool, out))
                    print(json.dumps(row), file=file, flush=True)
                    print(*row.values())
                    if not row["alarms"]:
                        break


def summarise_bugs(out: Path) -> None:
    """Where a tool has run a bug more than once, the last run counts."""
    rows = map(json.loads, (out / "bugs.json").read_text().splitlines())
    runs = {(row["tool"], row["bug"], row["version"]): row for row in rows}
    faulty = [row for row in runs.values() if row["version"] == "before"]
    stopped = {row["bug"] for row in faulty if row["error"]}

    def outcome(row: dict) -> str:
        if not row["alarms"]:
            return "exception" if row["error"] else "no alarm"
        return "alarm on both" if runs[row["tool"], row["bug"], "after"]["alarms"] else "found"

    for tool in dict.fromkeys(row["tool"] for row in faulty):
        own = [row for row in faulty if row["tool"] == tool]
        seconds = [row["seconds"] for row in own if row["bug"] not in stopped]
        print(f"{tool}: {dict(Counter(map(outcome, own)))}; {sum(seconds):.2f} s for the {len(seconds)} that each ran")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("libraries", type=Path)
    parser.add_argument("-o", "--out", type=Path, required=True)
    parser.add_argument("--tool", action="append", choices=["kernelsight", "tilelens"])
    parser.add_argument("--library", action="append", choices=LIBRARIES)
    parser.add_argument("--bugs", type=Path, help="Run these bugs, laid out as for real_bugs.py, and not the tests.")
    options, more = parser.parse_known_args()
    options.out.mkdir(parents=True, exist_ok=True)
    tools = options.tool or ["kernelsight", "tilelens"]
    if options.bugs:
        run_bugs(options.bugs.resolve(), options.libraries.resolve(), tools, options.out.resolve())
        summarise_bugs(options.out)
        return
    for library in options.library or LIBRARIES:
        for tool in tools:
            run(options.libraries.resolve(), library, tool, options.out.resolve(), more)
    summarise(options.out)


if __name__ == "__main__":
    main()
