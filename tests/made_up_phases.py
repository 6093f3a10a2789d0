"""Captures whose samples have the MADE-UP levels that `tiny_model` knows."""

from kernelsight.core.channels import CHANNEL_NAMES
from kernelsight.core.taxonomy import L1
from made_up import GEMM, US, Script
from made_up_corpus import LEVELS
from made_up_regions import mark

MEGA = [("reduction", 200), ("matmul", 500), ("elementwise", 300)]


def sampled(script, kernel, parts, **options):
    """One launch, with a sample every 10 us. `parts` are pairs of a phase and its microseconds."""
    script.launch(kernel, sum(us for _, us in parts), **options)
    at = script.rows["launches"][-1]["start"] / US
    for phase, us in parts:
        for start in range(0, us, 10):
            script.sample(at + start, 10, **dict(zip(CHANNEL_NAMES, LEVELS[L1.index(phase)], strict=True)))
        at += us


def mystery(marks=MEGA, repeats=1, **options):
    """A named kernel that looks like pooling, a nameless softmax, a megakernel, and a kernel that is never sampled."""
    script = Script(**options)
    for _ in range(repeats):
        sampled(script, GEMM, [("pooling", 300)])
        sampled(script, "k1", [("softmax", 100)])
        sampled(script, "mega", MEGA)
        at = 0
        for phase, us in marks:
            mark(script, f"phase:{phase}", at, at + us)
            at += us
        script.launch("k2", 600)
    return script
