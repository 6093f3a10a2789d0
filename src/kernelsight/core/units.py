"""Quantities as people write and read them."""

import re

from kernelsight.core.errors import InputError

NS_PER_UNIT = {"ns": 1, "us": 10**3, "ms": 10**6, "s": 10**9, "m": 60 * 10**9, "min": 60 * 10**9, "h": 3600 * 10**9}


def parse_duration(text: str) -> int:
    """Nanoseconds in `2us`, `1.5s` or `10m`. A bare number is seconds."""
    match = re.fullmatch(r"\s*(\d{1,9}(?:\.\d*)?|\.\d+)\s*([a-z]*)\s*", text.replace("\N{MICRO SIGN}", "u"))
    if not match or (match[2] or "s") not in NS_PER_UNIT:
        raise InputError(f"{text!r} is not a duration. Write it as 5us, 200ms, 1.5s, 10m or 1h.")
    return round(float(match[1]) * NS_PER_UNIT[match[2] or "s"])


def duration(ns: float) -> str:
    """Three significant digits: `35.7 ms`."""
    for unit in ("s", "ms", "us"):
        value = ns / NS_PER_UNIT[unit]
        if abs(value) >= 0.9995:
            return f"{_three_digits(value)} {unit}"
    return f"{ns:.0f} ns"


def size(count: float) -> str:
    for unit, scale in (("GB", 1e9), ("MB", 1e6), ("kB", 1e3)):
        if count / scale >= 0.9995:
            return f"{_three_digits(count / scale)} {unit}"
    return f"{count:.0f} B"


def percent(part: float, whole: float) -> str:
    share = 100 * part / whole if whole else 0
    return f"{share:.0f}%" if abs(share) >= 9.95 else f"{share:.1f}%"


def counted(count: int, noun: str) -> str:
    """`1 launch`, `1,200 launches`."""
    if count == 1:
        return f"1 {noun}"
    plural = noun[:-1] + "ies" if noun.endswith("py") else noun + ("es" if noun.endswith(("ch", "ss")) else "s")
    return f"{count:,} {plural}"


def _three_digits(value: float) -> str:
    return f"{value:,.{2 if abs(value) < 9.995 else 1 if abs(value) < 99.95 else 0}f}"
