"""Searches rate, width and context on val, with the same budget for each kind of network.

python benchmarks/model_search.py CORPUS FOLDER [--steps N] [--side-by-side N] [--device cpu|cuda]

Each run changes one setting of a network that `train` has. Its model and score are kept in the folder, so run it again
to go on.
"""

import argparse
import json
import multiprocessing
from concurrent.futures import ProcessPoolExecutor
from dataclasses import replace
from pathlib import Path

import msgspec
import torch

from kernelsight.corpus.store import Corpus
from kernelsight.learn import training

RATE = training.Hyperparameters().rate
CHANGES = {
    "temporal": [{}, {"rate": RATE / 2}, {"rate": RATE * 2}, {"width": 112}, {"layers": 4}, {"layers": 7}],
    "vit": [{}, {"rate": RATE / 2}, {"rate": RATE * 2}, {"width": 80}, {"layers": 2}, {"layers": 6}],
}
_loaded: list[training.TrainingData] = []
"""Forked workers share it."""


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("corpus", type=Path)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--steps", type=int, default=training.Hyperparameters().steps)
    parser.add_argument("--side-by-side", type=int, default=1, metavar="N", help="runs at once, each on one thread")
    parser.add_argument("--device", choices=("cpu", "cuda"), default="cpu")
    options = parser.parse_args()
    options.folder.mkdir(parents=True, exist_ok=True)
    settings = training.Hyperparameters(options.steps, device=options.device)

    runs = {
        "-".join([kind, *(f"{key}-{value}" for key, value in change.items())]): (kind, change)
        for changes in zip(*CHANGES.values(), strict=True)
        for kind, change in zip(CHANGES, changes, strict=True)
    }
    paths = {name: options.folder / f"{name}-{options.steps}.json" for name in runs}
    if waiting := [name for name in runs if not paths[name].exists()]:
        torch.set_num_threads(1)
        _loaded.append(training.TrainingData.of(Corpus(options.corpus)))
        with ProcessPoolExecutor(options.side_by_side, multiprocessing.get_context("fork")) as pool:
            for future in [pool.submit(run, *runs[name], settings, paths[name]) for name in waiting]:
                future.result()
    print("| Network | Weights | Macro F1 on val | Seconds |\n|---|---|---|---|")
    for name in sorted(runs):
        print("| {} | {weights:,} | {score:.3f} | {seconds:.0f} |".format(name, **json.loads(paths[name].read_text())))


def run(kind: str, change: dict, settings: training.Hyperparameters, path: Path) -> None:
    shape = {key: value for key, value in change.items() if key != "rate"}
    network = msgspec.structs.replace(training.NETWORKS[kind], **shape)
    trained = training.train(kind, network, _loaded[0], replace(settings, rate=change.get("rate", RATE)))
    weights = sum(each.size for each in trained.model.weights.values())
    path.with_suffix(".safetensors").write_bytes(trained.model.to_bytes())
    path.write_text(json.dumps({"weights": weights, "score": trained.score, "seconds": trained.seconds}))
    print(f"{path.stem}: {trained.score:.3f} in {trained.seconds:.0f} s", flush=True)


if __name__ == "__main__":
    main()
