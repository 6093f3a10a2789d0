"""A split's scores, for a terminal."""

import numpy as np
from rich.console import Console
from rich.table import Table

from kernelsight.core.text import listing, plain
from kernelsight.learn.evaluation import Figures

_L1_COLUMNS = {
    "Accuracy": "l1_accuracy",
    "Macro F1": "l1_macro_f1",
    "F1@10": "f1_at_10",
    "F1@25": "f1_at_25",
    "F1@50": "f1_at_50",
    "Edit": "edit",
    "ECE": "calibration_error",
}
_SUBSETS = {
    "several_classes": "Traces of several classes",
    "boundary_bins": "Boundary bins",
    "unseen_kernels": "Kernels not in train",
}


def print_scores(console: Console, figures: Figures, *, classes: bool) -> None:
    counts = f"{figures['traces']:,} traces, {figures['bins']:,} labelled bins, {figures['channels']} channels"
    console.print(plain(f"{figures['split']}: {counts}", "bold"))
    if not figures["bins"]:
        return
    scores = {"model": figures} | figures["baselines"]
    table = _table("L1", *_L1_COLUMNS)
    for name, own in scores.items():
        table.add_row(name, *(_score(own[key]) for key in _L1_COLUMNS.values()))
    console.print("", table, "", _apart(scores))
    console.print("", _heads(figures))
    console.print(f"The model answered unknown in {figures['unknown_share']:.1%} of the bins, which counts as wrong.")
    if shares := figures["shares"]:
        error, margin = (f"{100 * shares[name]:.1f}" for name in ("error", "margin"))
        console.print(
            f"A class's share of a trace is off by {error} points on average. "
            f"The model's margin, of {margin}, covers {shares['covered']:.0%} of them."
        )
    if classes:
        console.print("", _classes(figures))


def _apart(scores: dict[str, Figures]) -> Table:
    table = _table("L1 macro F1, apart", "Bins", *scores)
    for subset, title in _SUBSETS.items():
        parts = [own["apart"][subset] for own in scores.values()]
        table.add_row(title, f"{parts[0]['bins']:,}", *(_score(part["l1_macro_f1"]) for part in parts))
    return table


def _heads(figures: Figures) -> Table:
    table = _table("The model's other heads", "Macro F1")
    for title, score in (
        ("L2", figures["l2_macro_f1"]),
        ("Overlap", figures["overlap_macro_f1"]),
        ("Overlap, in bins of several classes", figures["apart"]["overlapping_bins"]["overlap_macro_f1"]),
        ("Attribute flags", figures["flags_macro_f1"]),
        ("Spatial state", figures["spatial_macro_f1"]),
    ):
        table.add_row(title, _score(score))
    return table


def _classes(figures: Figures) -> Table:
    """The worst first."""
    names, counts = figures["confusion"]["classes"], np.array(figures["confusion"]["bins"])
    table = _table("Class", "Bins", "F1", "Overlap F1", last="Most often taken for")
    for name, f1 in sorted(figures["l1_f1"].items(), key=lambda item: item[1]):
        row = counts[names.index(name)]
        wrong = np.where(np.array(names) == name, 0, row)
        mistake = f"{names[wrong.argmax()]} ({wrong.max() / row.sum():.1%})" if wrong.any() else "-"
        table.add_row(name, f"{row.sum():,}", _score(f1), _score(figures["overlap_f1"].get(name)), mistake)
    return table


def _table(first: str, *numbers: str, last: str | None = None) -> Table:
    table = listing(first, *numbers, last=last)
    table.expand = False
    return table


def _score(value: float | None) -> str:
    return "-" if value is None else f"{value:.3f}"
