"""Follows a launch's grid or argument back to the line of the wrapper that computed it."""

import ast
from collections.abc import Iterable
from pathlib import Path


def _parsed(file: str) -> list[ast.AST]:
    try:
        return list(ast.walk(ast.parse(Path(file).read_bytes())))
    except (OSError, SyntaxError, ValueError):
        return []


def _launch_call(nodes: list[ast.AST], line: int) -> ast.Call | None:
    calls = (node for node in nodes if isinstance(node, ast.Call) and isinstance(node.func, ast.Subscript))
    return next((call for call in calls if call.lineno <= line <= (call.end_lineno or 0)), None)


def _defined(nodes: list[ast.AST], value: ast.expr, axis: int | None = None) -> int:
    """The line of the expression that a name, or one axis of a grid, stands for."""
    if isinstance(value, ast.Lambda):
        return _defined(nodes, value.body, axis)
    if isinstance(value, ast.Tuple | ast.List) and axis is not None and axis < len(value.elts):
        return _defined(nodes, value.elts[axis])
    if not isinstance(value, ast.Name):
        return value.lineno
    earlier: list[tuple[int, ast.expr]] = []
    for node in nodes:
        if isinstance(node, ast.Assign) and node.lineno < value.lineno:
            if any(isinstance(n, ast.Name) and n.id == value.id for t in node.targets for n in ast.walk(t)):
                earlier.append((node.lineno, node.value))
        elif isinstance(node, ast.FunctionDef) and node.name == value.id and node.lineno < value.lineno:
            last = node.body[-1]
            if isinstance(last, ast.Return) and last.value:
                earlier.append((node.lineno, last.value))
    return _defined(nodes, max(earlier, key=lambda pair: pair[0])[1], axis) if earlier else value.lineno


def grid_line(file: str, line: int, axis: int) -> int:
    """Where the number of programs along an axis was worked out, for the launch on this line."""
    nodes = _parsed(file)
    call = _launch_call(nodes, line)
    return _defined(nodes, call.func.slice, axis) if call and isinstance(call.func, ast.Subscript) else line


def argument_line(file: str, line: int, parameters: Iterable[str], name: str, *, follow: bool = True) -> int:
    """Where the argument's value was worked out, or without `follow`, where it is passed."""
    nodes = _parsed(file)
    if (call := _launch_call(nodes, line)) is None:
        return line
    given = dict(zip(parameters, call.args, strict=False))
    given |= {keyword.arg: keyword.value for keyword in call.keywords if keyword.arg}
    if name in given:
        return _defined(nodes, given[name]) if follow else given[name].lineno
    # It comes from a heuristic or an autotune configuration.
    kernel = ast.unparse(call.func).partition("[")[0]
    decorators = (one for n in nodes if isinstance(n, ast.FunctionDef) and n.name == kernel for one in n.decorator_list)
    keys = (key for one in decorators for node in ast.walk(one) if isinstance(node, ast.Dict) for key in node.keys)
    return min((key.lineno for key in keys if isinstance(key, ast.Constant) and key.value == name), default=line)
