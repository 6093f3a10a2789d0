"""Says whether a candidate is right, and how much faster than its baseline. docs/bench.md has the rules.

This process only directs, and loads no torch. The `Referee` holds the baseline and its answers in one worker, the
`Contender` holds the candidate in another, and tensors pass between them in files.
"""

from kernelsight.optimize.judge.judging import judge
from kernelsight.optimize.judge.verdict import Settings, Timing, Verdict

__all__ = ["Settings", "Timing", "Verdict", "judge"]
