"""Chooses the metrics to sample on a chip. Sampling has one pass, so they must all fit the hardware at once."""

from kernelsight.core.channels import CHANNELS, METRIC_SUFFIX, Channel
from kernelsight.record.cupti import Cupti, CuptiError


def one_pass_metrics(cupti: Cupti, chip: str) -> dict[str, str]:
    """The metric for each channel that fits. This needs no GPU."""
    offered = list(cupti.base_metrics(chip))
    candidates = {channel.name: _candidates(channel, offered) for channel in CHANNELS}
    favourites = {name: metrics[0] for name, metrics in candidates.items() if metrics}
    if _fits(cupti, chip, favourites):
        return favourites
    chosen: dict[str, str] = {}
    for name, metrics in candidates.items():
        trials = ({**chosen, name: metric} for metric in metrics)
        chosen = next((trial for trial in trials if _fits(cupti, chip, trial)), chosen)
    return chosen


def _candidates(channel: Channel, offered: list[str]) -> list[str]:
    # A name such as `TPC.TriageCompute.sm__cycles_active` belongs to a group that NVIDIA laid out to fit together.
    return [
        name + METRIC_SUFFIX
        for base in channel.metrics
        for name in sorted(offered, key=lambda name: "." not in name)
        if name.rpartition(".")[2] == base
    ]


def _fits(cupti: Cupti, chip: str, metrics: dict[str, str]) -> bool:
    try:
        return cupti.passes(chip, list(metrics.values())) == 1
    except CuptiError:
        return False
