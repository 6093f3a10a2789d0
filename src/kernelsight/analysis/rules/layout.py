"""Findings whose remedy is to keep images channels-last."""

from collections.abc import Iterator

from kernelsight.analysis.context import Context
from kernelsight.analysis.evidence import Evidence
from kernelsight.analysis.replay.fix import Estimate, Fix
from kernelsight.analysis.rules.advice import Advice, Remedy, faster_groups, finding_about, groups_of, share_of
from kernelsight.analysis.rules.claims import Claims, Judgement
from kernelsight.analysis.rules.kernels import partly_won, small_grid_message, unused_sms
from kernelsight.phases import traits
from kernelsight.phases.groups import Group

MIN_CONVERTING = 0.03
"""Of the kernel time. With less, most convolutions are faster in the layout that they have."""

_CONVERSIONS = Estimate(0, 0, 0.3)
_NORMS = Estimate(0.5, 0.75, 1.0)
"""Batch norm is faster in that layout too."""
_NORM_OVER_FLOOR = 2.7
"""It passes over its tensors 1.6 times as often as its floor counts, at about 60% of DRAM's bandwidth."""
_STARVED = "PyTorch's batch norm takes one block for each channel unless its input is channels-last"


def channels_last(evidence: Evidence, claims: Claims) -> Iterator[Advice]:
    if evidence.context.framework == "tensorrt":
        return

    def is_starved(group: Group, number: int) -> Judgement:
        name = group.kernel.name
        return unused_sms(evidence, number) if "native::batch_norm" in name and "channels_last" not in name else None

    conversions = claims.take(lambda group, _: (1.0, "") if traits.converts_layout(group.kernel.name) else None)
    starved, remedy = claims.take(is_starved), _remedy(evidence.context)
    fixes = [faster_groups(evidence, groups_of(conversions), lambda _: _CONVERSIONS)]
    if sum(case.time_ns for case in conversions) >= MIN_CONVERTING * evidence.attributed_ns:
        norms = [number for number, each in enumerate(evidence.groups) if each.label.l2 == "normalization_batchnorm"]
        fixes.append(faster_groups(evidence, norms, lambda number: _norm(evidence, number)))
    if starved:
        text = f"{_STARVED}: make it so."
        advice = partly_won(evidence, starved, "small-grid", small_grid_message(starved), remedy._replace(text=text))
        if not conversions:
            yield advice
        fixes += [advice.fix] if advice.fix else []
    if conversions:
        message = f"Converting tensor layouts around convolutions takes {share_of(evidence, conversions)}."
        message += f" {_STARVED}, and leaves SMs unused." * bool(starved)
        cases = sorted(conversions + starved, key=lambda case: -case.time_ns)
        finding = finding_about(evidence, cases, "layout-conversion", message, remedy)
        # Inductor keeps the tensors between convolutions channels-last.
        yield Advice(finding, Fix.together(fixes), comes_with_compiling=True)


def _norm(evidence: Evidence, number: int) -> Estimate:
    floor = evidence.costs.floor_ns[number] * evidence.usage.launches[number]
    return Estimate.around(_NORM_OVER_FLOOR * floor / max(evidence.usage.time[number], 1)) if floor > 0 else _NORMS


def _remedy(context: Context) -> Remedy:
    if not context.is_torch:
        return Remedy("Keep tensors in NHWC (channels_last) from the input on.", None, "rounding")
    text = "Keep tensors channels-last, and set PYTORCH_MIOPEN_SUGGEST_NHWC=1." if context.is_amd else ""
    return Remedy(text, "model.to(memory_format=torch.channels_last)", "rounding")
