"""What `optimize` gains on KernelBench level 2 at its own sizes, without algebraic rewrites. It needs a GPU.

python benchmarks/kernelbench.py CHECKOUT [--work DIR] [--at-most N] [--problems 5 10 ...] [--rows fp32 bf16]

Each result is kept in the work folder. Run it again to go on; `--at-most 0` only prints the tables.
A winner counts only if it also passes KernelBench's own allclose.
"""

import argparse
import json
import signal
import statistics
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from kernelsight.core.files import replacing

PROBLEMS = [number for number in range(5, 101, 5) if number != 80]  # 80's output is a constant
ROWS = {"fp32": [], "bf16": ["--dtype", "bfloat16"]}
FIGURES = ("speedup", "speedup_over_compiled")
OPTIMIZE = [sys.executable, "-m", "kernelsight", "optimize"]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("checkout", type=Path, help="your own clone of KernelBench")
    parser.add_argument("--work", type=Path, default=Path("kernelbench-results"))
    parser.add_argument("--problems", type=int, nargs="+", default=PROBLEMS)
    parser.add_argument("--rows", choices=ROWS, nargs="+", default=list(ROWS))
    parser.add_argument("--at-most", type=int, help="optimise this many, then stop")
    parser.add_argument("--max-trials", type=int, default=10)
    parser.add_argument("--no-profile", action="store_true")
    parser.add_argument("--jobs", type=int, default=1, help="searches at once, which take turns on the GPU")
    parser.add_argument("--timeout", type=float, default=3600, help="seconds, after which a problem has failed")
    options = parser.parse_args()

    problems = [find(options.checkout, number) for number in options.problems]
    waiting = [(row, p) for p in problems for row in options.rows if not result_file(options.work, row, p).exists()]
    with ThreadPoolExecutor(options.jobs) as pool:
        list(pool.map(lambda case: optimize(*case, options), waiting[: options.at_most]))
    print(tables({row: {p.stem: stored(options.work, row, p) for p in problems} for row in options.rows}))


def find(checkout: Path, number: int) -> Path:
    for folder in ("KernelBench/level2", "level2", "."):
        if found := sorted((checkout / folder).glob(f"{number}_*.py")):
            return found[0]
    sys.exit(f"{checkout} has no KernelBench/level2/{number}_*.py.")


def result_file(work: Path, row: str, problem: Path) -> Path:
    return work / row / f"{problem.stem}.json"


def stored(work: Path, row: str, problem: Path) -> dict | None:
    path = result_file(work, row, problem)
    return json.loads(path.read_text()) if path.exists() else None


def optimize(row: str, problem: Path, options: argparse.Namespace) -> None:
    print(f"{problem.stem}, {row}", file=sys.stderr)
    path = result_file(options.work, row, problem)
    path.parent.mkdir(parents=True, exist_ok=True)
    command = [*OPTIMIZE, problem, *ROWS[row], "--device", "cuda", "--no-rewrites", "--json", "--force"]
    command += ["--max-trials", options.max_trials, "--trials", path.parent / "trials", "-o", path.with_suffix(".py")]
    if options.no_profile:
        command.append("--no-profile")
    # A search that is interrupted resumes, and its time goes on adding up.
    clock, began = path.with_suffix(".seconds"), time.monotonic()
    earlier = float(clock.read_text() or 0) if clock.exists() else 0
    with subprocess.Popen(list(map(str, command)), stdout=subprocess.PIPE, text=True) as process:
        try:
            output = process.communicate(timeout=options.timeout)[0]
        except subprocess.TimeoutExpired:
            process.kill()
            output = ""
        finally:
            seconds = earlier + time.monotonic() - began
            clock.write_text(str(seconds))
    if process.returncode in (130, -signal.SIGINT):
        sys.exit("Interrupted. Run it again to go on.")
    if process.returncode == 3 and not output:
        sys.exit("This machine cannot run the benchmark. No result was recorded.")
    try:
        result = json.loads(output)
    except ValueError:
        result = {"correct": False, "exit_code": process.returncode}
    seconds -= result.get("waited_ns", 0) / 1e9
    with replacing(path, overwrite=True) as file:
        file.write(json.dumps(result | {"seconds": seconds}, indent=1).encode())


def counts(result: dict) -> bool:
    return bool(result["correct"] and result.get("kernelbench_allclose"))


def score(result: dict, figure: str) -> float:
    """A failure counts as 1.0. A correct kernel that is slower counts as what it measured."""
    return (result[figure] or 1.0) if counts(result) else 1.0


def over_tf32(result: dict) -> float | None:
    """Against eager with TF32, which is less precise than the fp32 baseline. None if that was not timed."""
    if not counts(result):
        return 1.0
    return result["tf32_us"] / result["candidate_us"] if result.get("tf32_us") else None


def tables(rows: dict[str, dict[str, dict | None]]) -> str:
    titles = ["Run", "Failed", "Over eager", "Over torch.compile", "Over the faster", "Over eager with TF32"]
    lines = [_line("Row", *titles, "Optimising"), "|---" * (2 + len(titles)) + "|"]
    for row, results in rows.items():
        done = [result for result in results.values() if result]
        means = [_mean([score(r, figure) for r in done]) for figure in FIGURES]
        means.append(_mean([min(score(r, figure) for figure in FIGURES) for r in done]))
        ratios = [over_tf32(r) for r in done]
        means.append(_mean(ratios) if row == "fp32" and all(ratios) else "-")
        failed, minutes = sum(not counts(r) for r in done), sum(r["seconds"] for r in done) / 60
        lines.append(_line(row, f"{len(done)} of {len(results)}", str(failed), *means, f"{minutes:.0f} min"))
    titles = [f"{row}: {title}" for row in rows for title in _titles(row)]
    lines += ["", _line("Problem", *titles), "|---" * (1 + len(titles)) + "|"]
    for name in next(iter(rows.values())):
        lines.append(_line(name, *(cell for row, results in rows.items() for cell in _cells(row, results[name]))))
    return "\n".join(lines)


def _mean(ratios: list[float]) -> str:
    return f"{statistics.geometric_mean(ratios):.2f}" if ratios else "-"


def _titles(row: str) -> list[str]:
    return ["eager", "torch.compile", *(["our time", "eager with TF32"] if row == "fp32" else []), "optimising"]


def _cells(row: str, result: dict | None) -> list[str]:
    if result is None:
        return ["not run", *[""] * (len(_titles(row)) - 1)]
    if counts(result):
        remark = " (no kernel)" if result.get("has_kernels") is False else ""
        cells = [f"{result[f]:.2f}{remark}" if result[f] else "not timed" for f in FIGURES]
    else:
        reason = "fails allclose" if result.get("kernelbench_allclose") is False else "allclose unknown"
        cells = [reason if result["correct"] else "failed"] * 2
    if row == "fp32":
        cells += [f"{result[name]:.0f} us" if result.get(name) else "" for name in ("candidate_us", "tf32_us")]
    return [*cells, f"{result['seconds']:.0f} s"]


def _line(*cells: str) -> str:
    return f"| {' | '.join(cells)} |"


if __name__ == "__main__":
    main()
