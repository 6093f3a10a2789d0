"""Judges KernelBench's own baselines, eager and compiled, as candidates. None may be called wrong.

python benchmarks/honest_candidates.py CHECKOUT [--device cuda] [--minutes 6] [--problems 3/44 1/36 ...]

On a GPU it also gives each process's peak memory, as a multiple of one call of the baseline, and in brackets of the
larger of that and the baseline's forward and backward pass, as gradients were compared. Each result is kept in the work
folder, so run it again to go on. It exits 1 if a candidate was called wrong.
"""

import argparse
import json
import sys
import time
from pathlib import Path

from kernelsight.core.errors import KernelSightError
from kernelsight.core.files import replacing
from kernelsight.optimize.judge import Settings, judge

HARDEST = ["3/44", "1/36", "1/89"]
"""A closure over layers, and tensors of gigabytes."""
# Every seventh, with the levels in turn, so that a short run still has all three.
SAMPLE = [f"{level}/{number}" for number in range(1, 101, 7) for level in (1, 2, 3) if level < 3 or number <= 50]
CANDIDATES = {
    "compiled": "\n\nclass ModelNew(Model):\n    forward = __import__('torch').compile(Model.forward)\n",
    "eager": "\n\nModelNew = Model\n",
}
VERDICTS = {True: "correct", False: "WRONG", None: "not proven"}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("checkout", type=Path, help="your own clone of KernelBench")
    parser.add_argument("--work", type=Path, default=Path("honest-results"))
    parser.add_argument("--device", default="cuda")
    parser.add_argument("--problems", nargs="+", default=HARDEST + SAMPLE, metavar="LEVEL/NUMBER")
    parser.add_argument("--dtypes", nargs="+", default=["bf16", "fp32"], choices=["bf16", "fp16", "fp32"])
    parser.add_argument("--candidates", nargs="+", default=list(CANDIDATES), choices=CANDIDATES)
    parser.add_argument("--minutes", type=float, help="for the whole run")
    options = parser.parse_args()

    deadline = None if options.minutes is None else time.monotonic() + 60 * options.minutes
    problems = {name: find(options.checkout, name) for name in options.problems}
    results = {}
    for dtype in options.dtypes:
        for name, problem in problems.items():
            for kind in options.candidates:
                path = options.work / f"{options.device}-{dtype}-{name.replace('/', '-')}-{kind}.json"
                if not path.exists():
                    judge_one(problem, kind, dtype, options.device, path, deadline)
                results[name, dtype, kind] = json.loads(path.read_text()) if path.exists() else None
    print(table(results))
    sys.exit(any(result and result["correct"] is False for result in results.values()))


def find(checkout: Path, name: str) -> Path:
    level, _, number = name.partition("/")
    found = sorted((checkout / "KernelBench" / f"level{level}").glob(f"{number}_*.py"))
    return found[0] if found else sys.exit(f"{checkout} has no KernelBench/level{level}/{number}_*.py.")


def judge_one(problem: Path, kind: str, dtype: str, device: str, path: Path, deadline: float | None) -> None:
    """A run that the deadline cuts short is not kept."""
    began = time.monotonic()
    if deadline is not None and deadline <= began:
        return
    print(f"{problem.stem}, {dtype}, {kind}", file=sys.stderr)
    path.parent.mkdir(parents=True, exist_ok=True)
    candidate = path.with_suffix(".py")
    candidate.write_text(problem.read_text() + CANDIDATES[kind])
    budget_s = None if deadline is None else deadline - began
    # Speed is not the question here, so the baseline is not compiled as well, and nothing is judged twice.
    settings = Settings(device, dtype, limit_s=900, rounds=2, compiler=None, audit_over=float("inf"), budget_s=budget_s)
    try:
        result = judge(problem, candidate, settings).to_json()
    except KernelSightError as error:
        result = {"correct": None, "findings": [], "not_checked": [str(error)]}
    if result["correct"] is None and deadline is not None and time.monotonic() >= deadline:
        return
    with replacing(path, overwrite=True) as file:
        file.write(json.dumps(result | {"seconds": time.monotonic() - began}, indent=1).encode())


def table(results: dict[tuple[str, str, str], dict | None]) -> str:
    done = {key: result for key, result in results.items() if result}
    titles = (
        "Problem",
        "Type",
        "Candidate",
        "Verdict",
        "Gradients",
        "One call",
        "With backward",
        "Baseline's",
        "Candidate's",
        "Time",
        "Why",
    )
    rows = [titles, ["---"] * len(titles)]
    for key, result in done.items():
        verdict = VERDICTS[result["correct"]], result.get("gradients") or ""
        rows.append([*key, *verdict, *_memory(result), f"{result['seconds']:.0f} s", _why(result)])
    counts = [f"{sum(r['correct'] is value for r in done.values())} {word}" for value, word in VERDICTS.items()]
    summary = f"{len(done)} of {len(results)} run: {', '.join(counts)}."
    return "\n".join([*(f"| {' | '.join(row)} |" for row in rows), "", summary])


def _memory(result: dict) -> list[str]:
    peaks = result.get("judge_peak_bytes")
    if not peaks:
        return ["not measured", "", "", ""]
    call, backward = peaks["call"], peaks.get("backward")

    def multiples(peak: int) -> str:
        return f"{peak / call:.2f}x" + (f" ({peak / max(call, backward):.2f}x)" if backward else "")

    sizes = [f"{size / 1e9:.2f} GB" if size else "" for size in (call, backward)]
    return [*sizes, multiples(peaks["baseline"]), multiples(peaks["candidate"])]


def _why(result: dict) -> str:
    if result["correct"]:
        return ""
    return result["not_checked"][0] if result["correct"] is None else result["findings"][0]["message"]


if __name__ == "__main__":
    main()
