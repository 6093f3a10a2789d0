"""Follows a launch's grid or argument back to the line of the wrapper that computed it."""

import ast
from pathlib import Path

from kernelsight.debug.experiments.trial import Launched, Site


def _parsed(site: Site) -> list[ast.AST]:
    try:
        return list(ast.walk(ast.parse(Path(site.file or "").read_bytes())))
    except (OSError, SyntaxError, ValueError):
        return []


def _launch_call(nodes: list[ast.AST], line: int) -> ast.Call | None:
    calls = (node for node in nodes if isinstance(node, ast.Call) and isinstance(node.func, ast.Subscript))
    return next((call for call in calls if call.lineno <= line <= (call.end_lineno or 0)), None)


def _defined(nodes: list[ast.AST], value: ast.expr, axis: int | None = None) -> int:
    """The line of the expression that a name, or one axis of a grid, stands for."""
    if isinstance(value, ast.Lambda):
        return _defined(nodes, value.body, axis)
    if isinstance(value, ast.Tuple) and axis is not None and axis < len(value.elts):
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


def grid_origin(launch: Launched, axis: int) -> Site:
    nodes = _parsed(launch.site)
    call = _launch_call(nodes, launch.site.line or 0)
    if call is None or not isinstance(call.func, ast.Subscript):
        return launch.site
    return Site(launch.site.file, _defined(nodes, call.func.slice, axis))


def argument_origin(launch: Launched, name: str, *, follow: bool = True) -> Site:
    nodes = _parsed(launch.site)
    if (call := _launch_call(nodes, launch.site.line or 0)) is None:
        return launch.site
    given = dict(zip(launch.parameters, call.args, strict=False))
    given |= {keyword.arg: keyword.value for keyword in call.keywords if keyword.arg}
    if name not in given:
        return launch.site
    return Site(launch.site.file, _defined(nodes, given[name]) if follow else given[name].lineno)
