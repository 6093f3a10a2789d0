"""`torch.compile(backend="kernelsight")` against the best stock PyTorch, in bf16, on KernelBench and in training.

python benchmarks/backend.py CHECKOUT [--side-by-side N] [--sealed] [--compile-times] [--kernels]

Models compile side by side, and take turns at the GPU. Each result is kept in the work folder, so run it again to go
on. `--device cpu` rehearses at tiny sizes, and its times mean nothing. The exit code is 1 if a model fails or a
target is missed.
"""

import argparse
import hashlib
import json
import statistics
import sys
import tempfile
from pathlib import Path

from jobs.running import Settings

TRAINED = "gpt2 llama bert t5 resnet50 mobilenet_v3_large vit_small_patch16_224 convnext_tiny"
# Those that take longest start first.
MODELS = [
    *(f"training/{name}" for name in TRAINED.split()),
    *(f"level3/{number}" for number in (16, 20, 24, 48, 9, 28, 12, 5, 44, 43, 33, 1)),
    *(f"level2/{number}" for number in range(2, 100, 5)),
]
SHORTCUT = 5
"""A level 2 problem that gains more has an algebraic shortcut, and is left out."""
OVER_BEST = {"level2": 1.4, "level3": 1.25, "training": 1.2}
LEVEL_3_OVER_DEFAULT, LEAST, FIRST_COMPILE, CACHED_COMPILE = 2, 0.98, 3, 1.2
LOSS_ERROR = 0.02
OURS, DEFAULT = "kernelsight", "default"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    add = parser.add_argument
    add("checkout", type=Path, help="your own clone of KernelBench")
    add("--work", type=Path, default=Path("backend-results"))
    add("--device", default="cuda")
    add("--models", nargs="+", choices=MODELS, metavar="SET/NAME")
    add("--sealed", action="store_true", help="the third of each set that is set aside, in place of the others")
    add("--side-by-side", type=int, default=1, metavar="N")
    add(
        "--compile-times", action="store_true", help="ours does not start from Inductor's cache, and both compile twice"
    )
    add("--kernels", action="store_true", help="also keep the microseconds of each kernel")
    add("--max-autotune", action="store_true")
    add("--timeout", type=float, default=900, help="seconds for each model")
    options = parser.parse_args()

    names = options.models or [name for name in MODELS if is_sealed(name) == options.sealed]
    options.work.mkdir(parents=True, exist_ok=True)
    paths = {name: options.work / f"{name.replace('/', '-')}.json" for name in names}
    flags = [flag for flag in ("compile_times", "max_autotune", "kernels") if getattr(options, flag)]
    settings = Settings(Path(tempfile.gettempdir()), [], 1, 1, options.timeout, reuse=False, command_line=False)

    def measure(name: str) -> dict:
        arguments = name, str(options.checkout), options.device, *flags
        return settings.result_of("backend_models.py", *arguments, shown=True)[0]

    for name, result in settings.each((one for one in names if not paths[one].exists()), measure, options.side_by_side):
        print(name, *result["decisions"], sep="\n", flush=True)
        paths[name].write_text(json.dumps(result, indent=1))
    results = {name: json.loads(path.read_text()) if path.exists() else None for name, path in paths.items()}
    print(table(results))
    judge(results, settings)
    sys.exit("\n".join(settings.shortfalls) or None)


def is_sealed(name: str) -> bool:
    peers = [one for one in MODELS if one.partition("/")[0] == name.partition("/")[0]]
    return name in sorted(peers, key=lambda one: hashlib.sha256(one.encode()).hexdigest())[: round(len(peers) / 3)]


def best_stock(result: dict) -> str:
    return min(result["ns"].keys() - {OURS}, key=result["ns"].get)


def is_right(result: dict | None) -> bool:
    """By its results, or by its loss curve: within 2% of Inductor's, or twice as far from it as eager's is."""
    if not result or "losses" not in result:
        return bool(result and result["is_right"])
    curves = result["losses"]
    ours, eager = (
        max(abs(a - b) for a, b in zip(curves[one], curves[DEFAULT], strict=True)) for one in (OURS, "eager")
    )
    return ours <= max(LOSS_ERROR * curves[DEFAULT][0], 2 * eager)


def speedup(result: dict | None, over: str | None = None) -> float:
    """A failure counts as 1.0."""
    return result["ns"][over or best_stock(result)] / result["ns"][OURS] if is_right(result) else 1.0


def table(results: dict[str, dict | None]) -> str:
    rows = [["Model", "Best stock", "Its time", "Ours", "Over it", "Over default", "Kept"], ["---"] * 7]
    for name, result in results.items():
        if not is_right(result):
            rows.append([name, "wrong" if result else "failed", *[""] * 5])
            continue
        times = (f"{result['ns'][one] / 1e6:.3f} ms" for one in (best_stock(result), OURS))
        ratios = f"{speedup(result):.2f}", f"{speedup(result, DEFAULT):.2f}"
        rows.append([name, best_stock(result), *times, *ratios, ", ".join(result["kept"])])
    cards = {result["device"] for result in results.values() if result}
    return "\n".join([f"On {', '.join(sorted(cards))}", *(f"| {' | '.join(row)} |" for row in rows)])


def judge(results: dict[str, dict | None], settings: Settings) -> None:
    for group, target in OVER_BEST.items():
        own = [result for name, result in results.items() if name.startswith(group)]
        own = [result for result in own if group != "level2" or speedup(result) <= SHORTCUT]
        for over, wanted in [(None, target), *[(DEFAULT, LEVEL_3_OVER_DEFAULT)] * (group == "level3")] if own else ():
            mean = statistics.geometric_mean(speedup(result, over) for result in own)
            settings.judge(f"{group}: {mean:.2f} times {over or 'the best stock'}, against {wanted}", mean >= wanted)
    done = {name: result for name, result in results.items() if result}
    settings.judge_each("it is right", [name for name, result in done.items() if not is_right(result)])
    settings.judge_each(f"at least {LEAST} of the best stock", [name for name in done if speedup(done[name]) < LEAST])
    peaks = {name: result["peak_bytes"] for name, result in done.items() if result.get("peak_bytes")}
    if peaks:
        larger = [name for name, peak in peaks.items() if peak[OURS] > peak[best_stock(done[name])]]
        settings.judge_each("no more memory than the best stock", larger)
    for key, most in (("first_s", FIRST_COMPILE), ("cached_s", CACHED_COMPILE)):
        ratios = {name: result[key][OURS] / result[key][DEFAULT] for name, result in done.items() if key in result}
        if ratios:
            title = f"{key[:-2]} compile within {most} times Inductor's (up to {max(ratios.values()):.2f})"
            settings.judge_each(title, [name for name, ratio in ratios.items() if ratio > most])


if __name__ == "__main__":
    main()
