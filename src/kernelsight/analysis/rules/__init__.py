"""The rules that turn evidence into findings. Each is a function of one shape."""

from collections.abc import Callable, Iterable
from dataclasses import replace

from kernelsight.analysis.evidence import Evidence
from kernelsight.analysis.replay.fix import Fix
from kernelsight.analysis.rules import (
    attention,
    blocking,
    chains,
    communication,
    copies,
    decoding,
    idle,
    kernels,
    launching,
    layout,
    matmuls,
    memory,
    optimizer,
    within_kernels,
)
from kernelsight.analysis.rules.advice import Advice
from kernelsight.analysis.rules.amd import for_amd
from kernelsight.analysis.rules.claims import Claims

Rule = Callable[[Evidence, Claims], Iterable[Advice]]

# Where two rules fit one kernel, the earlier takes its time.
RULES: tuple[Rule, ...] = (
    idle.idle_gaps,
    blocking.blocking_calls,
    launching.launch_bound,
    launching.graph_breaks,
    idle.start_up,
    communication.communication,
    blocking.exposed_copies,
    layout.channels_last,
    attention.unfused_attention,
    attention.slow_attention,
    matmuls.misaligned_matmul,
    matmuls.no_tensor_cores,
    matmuls.slow_matmul,
    kernels.small_grid,
    kernels.last_wave,
    within_kernels.inside_kernels,
    optimizer.unfused_optimizer,
    copies.repeated_casts,
    chains.fusable_runs,
    copies.repeated_copies,
    kernels.excess_traffic,
    matmuls.full_precision,
    decoding.no_cache,
    memory.memory,
)

_BACKEND_TRIES = ("unfused-attention", "misaligned-matmul", "layout-conversion")


def advise(evidence: Evidence) -> list[Advice]:
    """All that the rules see, however small."""
    claims = Claims(evidence)
    found = [advice for rule in RULES for advice in rule(evidence, claims)]
    included = [each.fix for each in found if each.comes_with_compiling and each.fix]
    for at, each in enumerate(found):
        if each.compiles_model and each.fix:
            found[at] = replace(each, fix=Fix.together([each.fix, *included]))
    if evidence.context.is_amd:
        return list(map(for_amd, found))
    return list(map(_naming_backend, found)) if evidence.context.compiles and not evidence.context.server else found


def _naming_backend(advice: Advice) -> Advice:
    """To those who compile already, it is a change of one word."""
    if advice.finding.id not in _BACKEND_TRIES:
        return advice
    remedy = f'{advice.finding.remedy} torch.compile tries this by itself with backend="kernelsight".'
    return replace(advice, finding=replace(advice.finding, remedy=remedy))
