"""Puts into words what an edit that mends a trial says about its fault."""

from kernelsight.debug.experiments.trial import Fix
from kernelsight.debug.result import Diagnosis, finding
from kernelsight.debug.source_lines import type_origin

BY_EDIT = {
    "padding": "wrong-padding",
    "stale": "stale-value",
    "offset": "offset-left-out",
    "nan": "makes-nan",
    "argument": "wrong-index",
}
BY_EDIT |= dict.fromkeys(("operand", "transpose", "index"), "wrong-index")
OPENINGS = {
    "wrong-formula": "This line differs from the reference.",
    "wrong-padding": "This load's padding reaches the result.",
    "offset-left-out": "This address lacks an offset.",
    "makes-nan": "This line makes a NaN where the reference is finite.",
    "stale-value": "This line builds on what the previous tile left.",
}
_PRECISION = {
    "tf32": ("tf32", "This dot multiplies fp32 values in TF32, which keeps 10 of their 23 bits."),
    "accumulator": ("narrow-accumulator", "This sum is kept in a type narrower than fp32."),
    "cast": ("early-cast", "This line rounds to a narrow type too early."),
    "reload": ("early-cast", "This line goes on with a value that was rounded to a narrow type when it was stored."),
    "conversion": ("early-cast", "This line turns integers into floats that cannot hold all their digits."),
    "overflow": ("overflow", "This line overflows."),
    "cancellation": ("cancellation", "This difference loses most of its digits."),
}


def by_fix(fix: Fix, kind: str) -> Diagnosis:
    opening = OPENINGS.get(kind, "This line takes the wrong elements.")
    return finding(kind, opening + effect_of(fix), fix.site, confirmed=fix.whole, evidence=fix.evidence)


def by_precision(fix: Fix) -> Diagnosis:
    id, message = _PRECISION[fix.kind]
    site = type_origin(fix.site) if fix.kind == "conversion" else fix.site
    if site != fix.site:
        message = f"This type makes line {fix.site.line} turn integers into floats that cannot hold all their digits."
    lines = fix.evidence.get("lines", [])
    change = f"lines {', '.join(map(str, lines))} in fp32" if lines[1:] else fix.change
    return finding(id, f"{message} With {change}, it is right.", site, evidence=fix.evidence)


def sentence(message: str) -> str:
    message = f"the {message}" if message.startswith("output") else message
    return f"{message[:1].upper()}{message[1:]}."


def effect_of(fix: Fix | None) -> str:
    if fix is None or fix.kind == "guess":
        return ""
    if fix.kind == "not-finite":
        return " The first NaN or infinity is made here."
    if fix.evidence.get("by_chance"):
        return f" With {fix.change}, it passes on some inputs and not on others."
    return f" With {fix.change}, {'it passes' if fix.whole else 'much of the error goes'}."
