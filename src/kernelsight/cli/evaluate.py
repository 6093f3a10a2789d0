"""`kernelsight evaluate`."""

from enum import StrEnum
from pathlib import Path
from typing import Annotated

import typer

from kernelsight.cli.console import Force, Json, print_json, progress_line, results, say
from kernelsight.cli.corpus import DEFAULT_FOLDER
from kernelsight.core.errors import InputError
from kernelsight.core.extras import require
from kernelsight.core.files import check_apart, check_output

EVERY_SPLIT = "all"


class Channels(StrEnum):
    ALL = "all"
    LIVE = "live"


def evaluate(
    split: Annotated[
        str,
        typer.Option(
            metavar="NAME",
            help="train, val, test, networks, iid, param_ood, composed, length_ood, all (of those), or blind.",
        ),
    ] = EVERY_SPLIT,
    channels: Annotated[Channels, typer.Option(help="With live, hide what only deep passes measure.")] = Channels.ALL,
    folder: Annotated[Path, typer.Option("--corpus", metavar="DIR", help="A folder of shards.")] = DEFAULT_FOLDER,
    model_file: Annotated[
        Path | None, typer.Option("--model", metavar="FILE", help="A trained model. By default, the package's.")
    ] = None,
    baselines: Annotated[
        bool, typer.Option("--baselines", help="Fit the baselines on train, and score them too.")
    ] = False,
    seed: Annotated[int, typer.Option(min=0, max=2**32 - 1, metavar="N", help="For the baselines.")] = 0,
    predictions: Annotated[Path | None, typer.Option(metavar="OUT.npz", help="Save the scored bins.")] = None,
    confusion: Annotated[Path | None, typer.Option(metavar="OUT.png", help="Draw the model's confusions.")] = None,
    force: Force = False,
    as_json: Json = False,
) -> None:
    """Score a model that recognises workloads from counters, on the splits of a corpus."""
    from kernelsight.corpus.splits import BLIND
    from kernelsight.corpus.summary import open_corpus
    from kernelsight.learn.evaluation import Evaluation
    from kernelsight.learn.examples import SPLITS
    from kernelsight.learn.scorecard import print_scores
    from kernelsight.phases.model import Model

    if split not in (*SPLITS, EVERY_SPLIT):
        raise InputError(f"There is no split named {split}. Choose from {', '.join(SPLITS)}, or {EVERY_SPLIT}.")
    outputs, every = [path for path in (predictions, confusion) if path], split == EVERY_SPLIT
    check_apart(outputs, [folder, model_file])
    _check_outputs(outputs, every, force)
    for option, module, wanted in (("--baselines", "sklearn", baselines), ("--confusion", "matplotlib", confusion)):
        if wanted:
            require(option, module, extra="learn")
    corpus = open_corpus(folder)
    model = Model.load(model_file) if model_file else Model.shipped()

    with progress_line() as progress:
        live = channels is Channels.LIVE
        evaluation = Evaluation(corpus, model, live=live, baselines=baselines, seed=seed, progress=progress)
        scored = [evaluation.score(name) for name in ([one for one in SPLITS if one != BLIND] if every else [split])]
    if not any(each.figures["bins"] for each in scored):
        if any(each.figures["left_out"] for each in scored):
            raise InputError(f"Training saw every problem that {split} now holds. Train again on {folder}.")
        where = folder if every else f"The {split} split of {folder}"
        raise InputError(f"{where} has no labelled bins. `kernelsight corpus stats` shows what the corpus holds.")
    if predictions:
        scored[0].save(predictions, overwrite=force)
    if confusion:
        from kernelsight.learn.confusion import draw

        draw(scored[0].figures, confusion, overwrite=force)

    warnings = sorted({warning for each in scored for warning in each.figures["warnings"]})
    if as_json:
        result = {"splits": {each.figures["split"]: each.figures for each in scored}} if every else scored[0].figures
        print_json(result | {"warnings": warnings})
        return
    console = results()
    for each in scored:
        if each is not scored[0]:
            console.print()
        print_scores(console, each.figures, classes=not every)
    for warning in warnings:
        say(warning, "yellow")


def _check_outputs(outputs: list[Path], every: bool, force: bool) -> None:
    if outputs and every:
        raise InputError("--predictions and --confusion are for one split. Name it with --split.")
    if len({path.resolve() for path in outputs}) < len(outputs):
        raise InputError("--predictions and --confusion name the same file.")
    for path in outputs:
        check_output(path, overwrite=force)
