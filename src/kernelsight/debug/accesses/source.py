"""Finds the line of the wrapper that is running."""

import sys

from kernelsight.debug.accesses.records import Place

_LIBRARIES = ("torch", "triton", "kernelsight", "contextlib", "unittest")


def caller() -> Place:
    frame = sys._getframe()
    while frame.f_back and frame.f_globals.get("__name__", "").partition(".")[0] in _LIBRARIES:
        frame = frame.f_back
    return frame.f_code.co_filename, frame.f_lineno
