"""Reads as much of PTX as it takes to find waits and loops: statements, scoped labels and source lines."""

import re
from dataclasses import dataclass, field

_COMMENT = re.compile(r'"(?:\\.|[^"\\\n])*"|(//[^\n]*|/\*.*?\*/)', re.DOTALL)
_FUNCTION = re.compile(r"^[ \t]*(?:\.\w+\s+)?\.(?:entry|func)\b[^;{]*\{", re.MULTILINE)
_INLINE = re.compile(r"// begin inline asm.*?// end inline asm", re.DOTALL)
_STATEMENT = re.compile(
    r"\s*(?P<whole>(?P<brace>[{}])|\.loc\s+(?P<file>\d+)\s+(?P<line>\d+)[^\n]*|(?P<label>[\w$%]+)\s*:(?!:)"
    r"|(?:@(?P<guard>!?[\w$%]+)\s+)?(?P<op>[\w.:]*)(?P<operands>[^;]*);)"
)
_NAME = re.compile(r"(?<![\w.])[%$A-Za-z_][\w$]*")
_WRITES_NOTHING = ("bra", "brx", "bar", "barrier", "nanosleep", "call")


@dataclass(frozen=True, slots=True)
class Statement:
    start: int
    end: int
    """In the module's text."""
    scope: tuple[int, ...]
    label: str
    guard: str
    op: str
    operands: str
    file: str | None
    line: int | None
    inline: bool
    """It comes from inline assembly, whether the user's or the compiler's."""

    @property
    def family(self) -> str:
        return self.op.partition(".")[0]

    @property
    def writes(self) -> list[str]:
        if not self.family or self.family in _WRITES_NOTHING or self.operands.startswith("["):
            return []
        return _NAME.findall(self.operands.partition("}" if self.operands.startswith("{") else ",")[0])

    @property
    def reads(self) -> list[str]:
        return _NAME.findall(self.guard) + _NAME.findall(self.operands)[len(self.writes) :]


@dataclass
class Function:
    body: int
    """Where its text starts, after the brace."""
    statements: list[Statement] = field(default_factory=list)
    labels: dict[tuple[tuple[int, ...], str], int] = field(default_factory=dict)

    def targets(self, branch: Statement) -> list[int]:
        """The statements that it may jump to."""
        found = self._label(branch.operands.rpartition(",")[2].strip(), branch.scope)
        if branch.family == "bra":
            return [found]
        return [self._label(name, branch.scope) for name in _NAME.findall(self.statements[found + 1].operands)]

    def _label(self, name: str, scope: tuple[int, ...]) -> int:
        for depth in range(len(scope), 0, -1):
            if (scope[:depth], name) in self.labels:
                return self.labels[scope[:depth], name]
        raise ValueError(f"there is no label {name}")


def functions(ptx: str, library: str) -> list[Function]:
    """Code from a file under `library` takes the last line before it that is the user's. Raises ValueError."""
    files = dict(re.findall(r'^\s*\.file\s+(\d+)\s+"([^"]*)"', ptx, re.MULTILINE))
    text = _COMMENT.sub(lambda match: " " * len(match[1]) if match[1] else match[0], ptx)
    inline = bytearray(len(ptx))
    for stretch in _INLINE.finditer(ptx):
        inline[stretch.start() : stretch.end()] = b"\1" * len(stretch[0])
    found = []
    for header in _FUNCTION.finditer(text):
        function, at, scopes = Function(header.end()), header.end(), [header.end()]
        file: str | None = None
        line: int | None = None
        while scopes:
            if not (match := _STATEMENT.match(text, at)):
                raise ValueError("a function has no end")
            start, at = match.span("whole")
            if match["brace"] == "{":
                scopes.append(at)
            elif match["brace"]:
                scopes.pop()
            elif match["line"]:
                # Inside inline assembly, newer LLVMs count its own lines on from the statement's.
                is_users = not files.get(match["file"], library).startswith(library)
                if int(match["line"]) and is_users and not inline[start]:
                    file, line = files[match["file"]], int(match["line"])
            else:
                if match["label"]:
                    function.labels[tuple(scopes), match["label"]] = len(function.statements)
                label, guard, op, operands = (part or "" for part in match.group("label", "guard", "op", "operands"))
                function.statements.append(
                    Statement(
                        start, at, tuple(scopes), label, guard, op, operands.strip(), file, line, bool(inline[start])
                    )
                )
        found.append(function)
    if not found:
        raise ValueError("it has no function")
    return found
