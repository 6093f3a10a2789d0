"""Labels a kernel by its name alone."""

from functools import lru_cache

from kernelsight.core.taxonomy import UNLABELLED, Label
from kernelsight.phases.inductor import label_inductor
from kernelsight.phases.matching import Rule
from kernelsight.phases.rules.functors import FUNCTOR_TABLES, LAUNCHERS
from kernelsight.phases.rules.kernels import KERNELS
from kernelsight.phases.symbols import parse

# Past the real kernel and the wrappers around it come tile shapes, copy atoms and epilogues, which mislead.
_LEADING_ARGUMENTS = 6


@lru_cache(maxsize=65536)
def label_name(kernel: str) -> Label:
    """The label that a demangled, mangled or plain kernel name supports, else `UNLABELLED`."""
    if fused := label_inductor(kernel):
        return fused
    rule = matching_rule(kernel)
    return Label.of(rule.label, "name") if rule else UNLABELLED


def matching_rule(kernel: str) -> Rule | None:
    """The rule that decides this name. Template arguments count only for kernels known to be generic."""
    symbol = parse(kernel)
    if symbol is None:
        return KERNELS.match([kernel.partition("(")[0]])
    if table := FUNCTOR_TABLES.get(symbol.function):
        return table.match([symbol.function, *symbol.argument_names()])
    if symbol.function in LAUNCHERS:
        for argument in symbol.argument_names()[:_LEADING_ARGUMENTS]:
            if rule := KERNELS.match([*symbol.path, argument]):
                return rule
    return KERNELS.match(symbol.path)
