"""Finds the lines of a wrapper that decided a launch."""

import ast
import linecache
import sys
from collections.abc import Iterator

from kernelsight.debug.accesses.records import Place, Run

_LIBRARIES = ("torch", "triton", "kernelsight", "contextlib", "unittest")


def caller() -> Place:
    """The line of the user's code that is running."""
    frame = sys._getframe()
    while frame.f_back and frame.f_globals.get("__name__", "").partition(".")[0] in _LIBRARIES:
        frame = frame.f_back
    return frame.f_code.co_filename, frame.f_lineno


def grid_line(run: Run, axis: int) -> Place:
    """Where the number of programs along an axis was worked out."""
    for tree, call in _launches(run):
        assert isinstance(call.func, ast.Subscript)
        grid = _followed(tree, call.func.slice)
        if isinstance(grid, ast.Tuple | ast.List) and axis < len(grid.elts):
            grid = _followed(tree, grid.elts[axis])
        return run.called_at[0], grid.lineno
    return run.called_at


def argument_line(run: Run, name: str) -> Place:
    """Where the value of a kernel's argument was worked out."""
    for tree, call in _launches(run):
        given = dict(zip(run.launch.arguments, call.args, strict=False)) | {k.arg or "": k.value for k in call.keywords}
        if name in given:
            return run.called_at[0], _followed(tree, given[name]).lineno
    return run.called_at


def _launches(run: Run) -> Iterator[tuple[ast.AST, ast.Call]]:
    file, line = run.called_at
    try:
        tree = ast.parse("".join(linecache.getlines(file)))
    except SyntaxError:
        return
    for scope in (*tree.body, tree):
        for node in ast.walk(scope):
            is_launch = isinstance(node, ast.Call) and isinstance(node.func, ast.Subscript)
            if is_launch and isinstance(node, ast.Call) and node.lineno <= line <= (node.end_lineno or 0):
                yield scope, node


def _followed(tree: ast.AST, value: ast.expr) -> ast.expr:
    """Looks through names and functions to the expression behind them."""
    if isinstance(value, ast.Lambda):
        return _followed(tree, value.body)
    if not isinstance(value, ast.Name):
        return value
    given: list[ast.expr] = []
    for node in ast.walk(tree):
        if isinstance(node, ast.Assign) and any(getattr(target, "id", None) == value.id for target in node.targets):
            given.append(node.value)
        elif isinstance(node, ast.FunctionDef) and node.name == value.id:
            given += [end.value for end in ast.walk(node) if isinstance(end, ast.Return) and end.value]
    earlier = [one for one in given if one.lineno < value.lineno]
    return _followed(tree, max(earlier, key=lambda one: one.lineno)) if earlier else value
