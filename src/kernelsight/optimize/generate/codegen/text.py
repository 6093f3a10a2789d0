"""Lays out generated Python."""

import json
import math
import re
import textwrap
from collections.abc import Iterable, Mapping, Sequence

WIDTH = 120


def words(code: str) -> set[str]:
    """The variables and functions that `code` mentions."""
    return set(re.findall(r"(?<![\w.])[A-Za-z_]\w*", code))


def indented(lines: Iterable[str]) -> list[str]:
    return [textwrap.indent(line, "    ") for line in lines]


def call(head: str, arguments: Iterable[str], suffix: str = "", depth: int = 2) -> str:
    """`head(arguments)suffix`, broken into lines if it would not fit when indented `depth` times."""
    items = list(arguments)
    room = WIDTH - 4 * depth
    joined = ", ".join(items)
    if len(f"{head}({joined}){suffix}") <= room:
        return f"{head}({joined}){suffix}"
    body = [joined] if len(joined) + 4 <= room else [f"{item}," for item in items]
    return "\n".join([f"{head}(", *indented(body), f"){suffix}"])


def jit_function(name: str, parameters: Iterable[str], body: Iterable[str]) -> str:
    return "\n".join(["@triton.jit", call(f"def {name}", parameters, ":", depth=0), *indented(body)])


def config(constants: Mapping[str, int], warps: int, stages: int, **options: int) -> str:
    more = "".join(f", {name}={value}" for name, value in options.items())
    return f"triton.Config({json.dumps(constants)}, num_warps={warps}, num_stages={stages}{more}),"


def autotune(configs: Iterable[str], key: Sequence[str]) -> str:
    """The decorator."""
    options = ["configs=[", *indented(configs), "],", f"key={json.dumps(key)},"]
    return "\n".join(["@triton.autotune(", *indented(options), ")"])


def number(value: float) -> str:
    return repr(float(value)) if math.isfinite(value) else f'float("{value}")'


def grouped(expression: str) -> str:
    """`expression`, in brackets unless it is one term."""
    return expression if re.fullmatch(r"[\w.]+", expression) else f"({expression})"


def attribute_path(name: str) -> str:
    """`self.layers.0.bias` is not Python."""
    path = "self"
    for part in name.split("."):
        path = f"{path}.{part}" if part.isidentifier() else f'getattr({path}, "{part}")'
    return path


def as_tuple(items: Iterable[object]) -> str:
    texts = [str(item) for item in items]
    return f"({texts[0]},)" if len(texts) == 1 else f"({', '.join(texts)})"
