"""Which of a list of metrics a chip has, and how many passes they need. Given the chip's name, this needs no GPU."""

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from difflib import get_close_matches

from kernelsight.core.channels import METRIC_SUFFIX
from kernelsight.core.errors import InputError, MachineError
from kernelsight.record import driver
from kernelsight.record.cupti import Cupti, CuptiError, Method, MetricType, Status, find_cupti, install_advice

NEWEST_CUDA = 13
SUGGESTIONS = 3

_USUAL_SUFFIX = {MetricType.COUNTER: ".sum", MetricType.RATIO: ".ratio", MetricType.THROUGHPUT: METRIC_SUFFIX}


@dataclass(frozen=True, slots=True)
class Metric:
    name: str
    available: bool
    replay: str | None
    """The full name under which this method collects it, if it does."""
    sampling: str | None
    per_instruction: bool
    """Whether patched code can count it, which takes no pass of the counters."""
    suggestions: list[str]


@dataclass(frozen=True, slots=True)
class Support:
    chip: str
    metrics: list[Metric]
    passes: dict[str, int | None]
    """For each method, of the metrics that it has, together. None if it has none, or CUPTI cannot schedule them."""


def support(names: Sequence[str], chip: str | None = None) -> Support:
    """With no chip, for the first visible GPU's."""
    cupti, chip = _open(chip)
    replay, sampling = (_Catalogue(cupti, chip, method) for method in (Method.REPLAY, Method.SAMPLING))
    metrics, counts = [], []
    with suppress(CuptiError):
        counts = cupti.instruction_counts(chip)
    for name in dict.fromkeys(names):
        replayed, sampled = replay.full_name(name), sampling.full_name(name)
        available = bool(replayed or sampled or name in counts)
        near = [] if available else replay.near(name) or sampling.near(name)
        metrics.append(Metric(name, available, replayed, sampled, name in counts, near))
    passes = {
        "replay": replay.passes([metric.replay for metric in metrics if metric.replay]),
        "sampling": sampling.passes([metric.sampling for metric in metrics if metric.sampling]),
    }
    return Support(chip, metrics, passes)


def _open(chip: str | None) -> tuple[Cupti, str]:
    major = NEWEST_CUDA
    if chip is None:
        try:
            driver.visible_gpus()
        except MachineError as error:
            reason = str(error).partition(". ")[0]
            raise MachineError(f"{reason}. To ask without a GPU, name a chip: --chip GH100.") from error
        major = driver.cuda_version()[0]
    if not (path := find_cupti(major)):
        raise MachineError(f"No CUPTI was found. {install_advice(major)}")
    try:
        cupti = Cupti(path)
        cupti.require_sampling()
    except CuptiError as error:
        raise MachineError(f"{error}. {install_advice(major)}") from error
    if chip is None:
        return cupti, cupti.chip(0)
    if chip.upper() not in (known := cupti.chips()):
        raise InputError(f"CUPTI {cupti.release} knows no chip {chip!r}. It knows {', '.join(sorted(known))}.")
    return cupti, chip.upper()


class _Catalogue:
    """The metrics that one method offers on one chip."""

    def __init__(self, cupti: Cupti, chip: str, method: Method) -> None:
        self._cupti, self._chip, self._method = cupti, chip, method
        try:
            self._kinds = cupti.base_metrics(chip, method)
        except CuptiError as error:
            if method is Method.REPLAY or error.status == Status.OUT_OF_MEMORY:
                raise
            self._kinds = {}  # a chip from before sampling
        # A metric of a group, such as `TPC.TriageCompute.sm__cycles_active`, also answers to its last part.
        self._bases = {base.rpartition(".")[2]: base for base in self._kinds} | {base: base for base in self._kinds}

    def full_name(self, name: str) -> str | None:
        stem, suffix = _split(name)
        if not (base := self._bases.get(stem)):
            return None
        suffix = suffix or _USUAL_SUFFIX[self._kinds[base]]
        return base + suffix if suffix.isprintable() and self.passes([base + suffix]) is not None else None

    def near(self, name: str) -> list[str]:
        stem, suffix = _split(name)
        if base := self._bases.get(stem):
            suffixes = [_USUAL_SUFFIX[self._kinds[base]]]
            with suppress(CuptiError):  # CUPTI 12.8 refuses to list them
                suffixes = self._cupti.suffixes(self._chip, base, self._kinds[base], self._method)
            return [stem + each for each in get_close_matches(suffix, suffixes, SUGGESTIONS, cutoff=0)]
        stems = get_close_matches(stem, self._bases, SUGGESTIONS)
        return [each + suffix if self.full_name(each + suffix) else each for each in stems]

    def passes(self, metrics: Sequence[str]) -> int | None:
        try:
            return self._cupti.passes(self._chip, list(dict.fromkeys(metrics)), self._method) if metrics else None
        except CuptiError:
            return None


def _split(name: str) -> tuple[str, str]:
    """The suffix starts at the first dot after `unit__`."""
    at = name.find(".", max(name.find("__"), 0))
    return (name, "") if at < 0 else (name[:at], name[at:])
