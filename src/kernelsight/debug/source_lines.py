"""Finds lines of the user's code: the one that is running, and the one that computed a launch's grid or argument."""

import ast
import sys
import sysconfig
import traceback
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from functools import lru_cache
from pathlib import Path
from types import CodeType
from typing import Any, NamedTuple

from kernelsight.toolchain.triton.release import library_folders

_STDLIB = sysconfig.get_path("stdlib")
_LIBRARIES = (*library_folders(), str(Path(__file__).parents[1]) + "/")


class SourceLine(NamedTuple):
    file: str | None = None
    line: int | None = None

    @classmethod
    def of(cls, located: Any) -> "SourceLine":
        """That of an operation, an access, an error or a finding."""
        return cls(located.file, located.line)


def is_users(file: str) -> bool:
    standard = file.startswith(_STDLIB) and "-packages" not in file
    return not (standard or file.startswith((*_LIBRARIES, "<")))


def caller() -> SourceLine:
    """The innermost line of the user's code that is running, in a file or typed at a prompt."""
    frame: Any = sys._getframe(1)
    while frame:
        file = frame.f_code.co_filename
        if is_users(file) or (file.startswith("<") and frame.f_globals.get("__name__") == "__main__"):
            return SourceLine(file, frame.f_lineno)
        frame = frame.f_back
    return SourceLine()


def launcher() -> SourceLine:
    """The line of the `kernel[grid](...)` that is running. A library's decorators only pass its arguments on."""
    return launcher_later()()


def launcher_later() -> Callable[[], SourceLine]:
    """Puts off parsing the callers' files, for an answer that may never be asked for."""
    frames = traceback.walk_stack(sys._getframe())
    users, innermost = [(one.f_code, line) for one, line in frames if is_users(one.f_code.co_filename)], caller()
    return lambda: next((SourceLine(code.co_filename, at) for code, at in users if _launches(code, at)), innermost)


@lru_cache(maxsize=1024)
def _launches(code: CodeType, line: int) -> bool:
    call = _launch_call(_parsed(code.co_filename), line)
    return call is not None and not _only_starred(call)


def _only_starred(call: ast.Call) -> bool:
    return all(isinstance(one, ast.Starred) for one in call.args) and not any(one.arg for one in call.keywords)


_lines_run: ContextVar[set[SourceLine] | None] = ContextVar("lines_run", default=None)


@contextmanager
def noting_lines(lines: set[SourceLine]) -> Iterator[None]:
    """Adds to `lines` those of the user's code that run in the block."""

    def note(frame: Any, event: str, _: Any) -> Any:
        if event == "call" and not is_users(frame.f_code.co_filename):
            return None
        lines.add(SourceLine(frame.f_code.co_filename, frame.f_lineno))
        return note

    with not_noting_lines():
        sys.settrace(note)
        yield


@contextmanager
def not_noting_lines() -> Iterator[None]:
    """A trace function slows every call, and an interpreted launch makes millions."""
    earlier = sys.gettrace()
    sys.settrace(None)
    try:
        yield
    finally:
        sys.settrace(earlier)


@contextmanager
def having_run(lines: set[SourceLine]) -> Iterator[None]:
    """Tells `grid_origin` and `argument_origin` which branches were taken. Otherwise they stop at a branch."""
    token = _lines_run.set(lines)
    try:
        yield
    finally:
        _lines_run.reset(token)


@lru_cache(maxsize=16)
def _nodes(source: bytes) -> list[ast.AST]:
    return list(ast.walk(ast.parse(source)))


def _parsed(file: str | None) -> list[ast.AST]:
    try:
        return _nodes(Path(file or "").read_bytes())
    except (OSError, SyntaxError, ValueError):
        return []


def _launch_call(nodes: list[ast.AST], line: int | None) -> ast.Call | None:
    calls = (node for node in nodes if isinstance(node, ast.Call) and isinstance(node.func, ast.Subscript))
    return next((call for call in calls if call.lineno <= (line or 0) <= (call.end_lineno or 0)), None)


def _holds(node: Any, line: int) -> bool:
    return bool(node.lineno <= line <= node.end_lineno)


def _assigned(file: str | None, nodes: list[ast.AST], name: ast.Name) -> ast.expr | None:
    """What the name was last given: in its function, an enclosing one or the module, and on a line that ran."""
    functions = [node for node in nodes if isinstance(node, ast.FunctionDef)]
    elsewhere = [one for one in functions if not _holds(one, name.lineno)]
    earlier: list[tuple[int, ast.expr]] = []
    for node in nodes:
        if isinstance(node, ast.Assign) and node.lineno < name.lineno:
            if any(isinstance(n, ast.Name) and n.id == name.id for t in node.targets for n in ast.walk(t)):
                earlier.append((node.lineno, node.value))
        elif isinstance(node, ast.FunctionDef) and node.name == name.id and node.lineno < name.lineno:
            last = node.body[-1]
            if isinstance(last, ast.Return) and last.value:
                earlier.append((node.lineno, last.value))
    ran = _lines_run.get()
    for line, value in sorted(earlier, key=lambda pair: -pair[0]):
        if any(_holds(one, line) and one.lineno != line for one in elsewhere):
            continue
        branches = (part for node in nodes if isinstance(node, ast.If) for part in (node.body, node.orelse) if part)
        spans = (range(part[0].lineno, (part[-1].end_lineno or 0) + 1) for part in branches)
        if not any(line in span and name.lineno not in span for span in spans):
            return value
        if not ran or not any(_holds(one, line) for one in functions):
            return None
        if SourceLine(file, line) in ran:
            return value
    return None


def _defined(file: str | None, nodes: list[ast.AST], value: ast.expr, axis: int | None = None) -> int:
    """The line of the expression that a name, or one axis of a grid, stands for."""
    if isinstance(value, ast.Lambda):
        return _defined(file, nodes, value.body, axis)
    if isinstance(value, ast.Tuple | ast.List) and axis is not None and axis < len(value.elts):
        return _defined(file, nodes, value.elts[axis])
    given = _assigned(file, nodes, value) if isinstance(value, ast.Name) else None
    return _defined(file, nodes, given, axis) if given else value.lineno


def block_pointer_origin(access: SourceLine, kind: str | None = None) -> SourceLine:
    """Where the block pointer of this line's `load` or `store` was made. The compiler moves its arithmetic here."""
    nodes = _parsed(access.file)
    kinds = (kind,) if kind else ("load", "store")
    for call in (node for node in nodes if isinstance(node, ast.Call) and _holds(node, access.line or 0)):
        if getattr(call.func, "attr", "") in kinds and call.args and isinstance(call.args[0], ast.Name):
            with having_run(set()):
                made = _assigned(access.file, nodes, call.args[0])
            if isinstance(made, ast.Call) and getattr(made.func, "attr", "") == "make_block_ptr":
                return access._replace(line=made.lineno)
    return access


def type_origin(use: SourceLine) -> SourceLine:
    """For a line that converts with no cast: the `tl.full` or `tl.zeros` that gave a variable on it its type."""
    nodes = _parsed(use.file)
    on_line = [node for node in nodes if getattr(node, "lineno", None) == use.line]
    if any(isinstance(node, ast.Attribute) and node.attr in ("to", "cast") for node in on_line):
        return use
    for name in (node for node in on_line if isinstance(node, ast.Name)):
        with having_run(set()):
            made = _assigned(use.file, nodes, name)
        is_filled = isinstance(made, ast.Call) and getattr(made.func, "attr", "") in ("full", "zeros")
        if made and is_filled and "tl.int" not in ast.unparse(made):
            return use._replace(line=made.lineno)
    return use


def grid_origin(launch: SourceLine, axis: int) -> SourceLine:
    """Where the number of programs along an axis was worked out, for the launch on this line."""
    nodes = _parsed(launch.file)
    call = _launch_call(nodes, launch.line)
    if call is None or not isinstance(call.func, ast.Subscript):
        return launch
    return launch._replace(line=_defined(launch.file, nodes, call.func.slice, axis))


def argument_origin(launch: SourceLine, parameters: Iterable[str], name: str, *, follow: bool = True) -> SourceLine:
    """Where the argument's value was worked out, or without `follow`, where it is passed."""
    nodes = _parsed(launch.file)
    call = _launch_call(nodes, launch.line)
    if call is None:
        return launch
    given = dict(zip(parameters, call.args, strict=False))
    given |= {keyword.arg: keyword.value for keyword in call.keywords if keyword.arg}
    if name in given:
        return launch._replace(line=_defined(launch.file, nodes, given[name]) if follow else given[name].lineno)
    # It comes from a heuristic or an autotune configuration.
    kernel = ast.unparse(call.func).partition("[")[0]
    decorators = (one for n in nodes if isinstance(n, ast.FunctionDef) and n.name == kernel for one in n.decorator_list)
    keys = (key for one in decorators for node in ast.walk(one) if isinstance(node, ast.Dict) for key in node.keys)
    lines = (key.lineno for key in keys if isinstance(key, ast.Constant) and key.value == name)
    return launch._replace(line=min(lines, default=launch.line))
