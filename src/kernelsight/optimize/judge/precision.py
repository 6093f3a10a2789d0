"""Reads a launched Triton kernel for changes of precision."""

import ast
import inspect
import re
import textwrap
from collections.abc import Iterator, Mapping
from typing import Any

_NARROW = re.compile(r"b?float16|float8\w+")
_UNKNOWN = object()


def changes(function: Any, arguments: Mapping[str, Any], bits: int) -> Iterator[tuple[str, int]]:
    """`bits` is the width of the baseline's type. Helpers that the kernel calls are read too."""
    seen, waiting = [function], [function]
    while waiting:
        current = waiting.pop()
        try:
            lines, start = inspect.getsourcelines(current)
            nodes = list(ast.walk(ast.parse(textwrap.dedent("".join(lines)))))
        except (OSError, SyntaxError):
            continue
        scope = {**current.__globals__, **arguments}
        casts = [node for node in nodes if isinstance(node, ast.Attribute) and _NARROW.fullmatch(node.attr)]
        for cast in casts:
            if (8 if cast.attr.startswith("float8") else 16) < bits:
                yield f"{function.__name__} uses {cast.attr}", start + cast.lineno - 1
        types = {str(getattr(getattr(value, "base", value), "dtype", "")) for value in arguments.values()}
        in_fp32 = bits >= 32 and not casts and not any(_NARROW.search(name) for name in types)
        for call in (node for node in nodes if isinstance(node, ast.Call)):
            name = ast.unparse(call.func)
            if name.rpartition(".")[2] == "dot" and in_fp32 and (mode := _dot_mode(call, scope)):
                yield f"{function.__name__} multiplies in {mode}", start + call.lineno - 1
            helper = getattr(scope.get(name), "fn", None)
            if inspect.isfunction(helper) and helper not in seen:
                seen.append(helper)
                waiting.append(helper)


def _dot_mode(call: ast.Call, scope: Mapping[str, Any]) -> str | None:
    options = {keyword.arg: _value(keyword.value, scope) for keyword in call.keywords}
    if len(call.args) > 3:
        options["input_precision"] = _value(call.args[3], scope)
    if (mode := options.get("input_precision")) is None:
        return "tf32" if options.get("allow_tf32") in (None, True) else None
    return mode.lower() if isinstance(mode, str) and mode.lower() != "ieee" else None


def _value(node: ast.expr, scope: Mapping[str, Any]) -> Any:
    value = node.value if isinstance(node, ast.Constant) else scope.get(ast.unparse(node), _UNKNOWN)
    return getattr(value, "value", value)
