"""Names such as `sm_90a`."""

import ctypes
import re

from kernelsight.core.errors import InputError

DEFAULT = "sm_90"

_NAME = re.compile(r"(?:sm_?|compute_)?(\d{1,2})\.?(\d)([af]?)")
_CAPABILITY_ATTRIBUTES = (75, 76)


def normalised(text: str) -> str:
    """`sm_90` for any of `sm_90`, `SM90`, `90` and `9.0`."""
    if not (match := _NAME.fullmatch(text.strip().lower())):
        raise InputError(f"{text!r} is not an architecture. Write it as sm_80, sm_90a or sm_120.")
    return "sm_" + "".join(match.groups())


def number(arch: str | None) -> int:
    """90 for `sm_90a`, and 0 where it is not known."""
    match = _NAME.fullmatch(arch or "")
    return int(match[1] + match[2]) if match else 0


def local() -> str | None:
    """That of the first visible GPU. Asking makes no context."""
    try:
        cuda, major, minor = ctypes.CDLL("libcuda.so.1"), ctypes.c_int(), ctypes.c_int()
        failed = cuda.cuInit(0) or any(
            cuda.cuDeviceGetAttribute(ctypes.byref(value), attribute, 0)
            for value, attribute in zip((major, minor), _CAPABILITY_ATTRIBUTES, strict=True)
        )
    except (OSError, AttributeError):
        return None
    return None if failed else f"sm_{major.value}{minor.value}"
