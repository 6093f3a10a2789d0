"""What differs between releases of Triton, and which of them have been tested."""

from typing import Any

TESTED = ("3.6", "3.7", "3.8", "3.9")
REMEDY = f"Run `pip install 'triton=={TESTED[-1]}.*'`."


def is_tested() -> bool:
    import triton

    return ".".join(triton.__version__.split(".")[:2]) in TESTED


def definition(kernel: Any) -> tuple[str, int]:
    """The file and line of a jitted function's `def`, which is below its decorators."""
    above = next((count for count, line in enumerate(kernel.raw_src) if line.lstrip().startswith("def ")), 0)
    return kernel.fn.__code__.co_filename, kernel.starting_line_number + above
