"""What a problem costs, what can fuse, and whether it is worth optimising. None of it needs a GPU."""

from kernelsight.optimize.analyze.analysis import Analysis, analyze
from kernelsight.optimize.analyze.ceilings import chip_named

__all__ = ["Analysis", "analyze", "chip_named"]
