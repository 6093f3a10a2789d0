"""Reads Triton's first intermediate form, TTIR, from its printed text."""

import re
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from functools import cache

_VALUE = re.compile(r"%[\w.$#-]+")
_DECLARED = re.compile(r"(%[\w.$-]+): (.+?)(?: \{[^}]*\})? loc\(")
_STATEMENT = re.compile(r'(?:(%[^=]+) = )?"?([\w.]+)"?(.*)')
_STRING = re.compile(r'"[^"]*"')
_LOCATION = re.compile(r'(#loc\d*)|"([^"]*)":(\d+):\d+')


@dataclass(frozen=True)
class Type:
    shape: tuple[int, ...]
    element: str
    """Such as `f32`, `i1` or `!tt.ptr<bf16>`."""

    @property
    def pointee(self) -> str:
        return self.element.removeprefix("!tt.ptr<").removesuffix(">")


@dataclass
class Block:
    label: str = ""
    arguments: list[str] = field(default_factory=list)
    operations: list["Operation"] = field(default_factory=list)


@dataclass
class Operation:
    name: str
    text: str
    """All that follows the name."""
    results: list[str]
    operands: list[str]
    operand_types: list[Type]
    regions: list[list[Block]] = field(default_factory=list)
    result_types: list[Type] = field(default_factory=list)
    file: str = ""
    line: int = 0

    @property
    def type(self) -> Type:
        return self.result_types[0]

    @property
    def keyword(self) -> str:
        """The first word after the name: a predicate, an axis or a kind of atomic."""
        return self.text.split()[0].rstrip(",")

    def attribute(self, name: str, default: str = "") -> str:
        found = re.search(rf'\b{name} = "?([\w.-]+)', self.text)
        return found[1] if found else default

    def inner(self) -> Iterator["Operation"]:
        for region in self.regions:
            for block in region:
                for operation in block.operations:
                    yield operation
                    yield from operation.inner()


@cache
def parse_type(text: str) -> Type:
    found = re.fullmatch(r"tensor<((?:\d+x)+)(.+)>", text)
    return Type(tuple(map(int, found[1].split("x")[:-1])), found[2]) if found else Type((), text)


def unquote(text: str) -> str:
    """The first string in `text`."""
    quoted = _STRING.findall(text)[0][1:-1].encode()
    raw = re.sub(rb"\\(\\|[0-9A-F]{2})", lambda m: m[1] if m[1] == b"\\" else bytes([int(m[1], 16)]), quoted)
    return raw.decode(errors="replace")


def parse(text: str, result_types: Iterable[list[str]], libraries: tuple[str, ...]) -> dict[str, Operation]:
    """The functions by name, the kernel first.

    The text leaves many types implicit, so `result_types` gives those of each operation that has results, in
    post-order. A line in a file under one of `libraries` is put down to its caller.
    """
    reader = _Reader(text, iter(result_types), libraries)
    functions = sorted(reader.module(), key=lambda function: function.keyword != "public")
    return {symbol(function): function for function in functions}


def symbol(operation: Operation) -> str:
    return str(re.findall(r'@("[^"]*"|[^(]+)', operation.text)[0])


class _Reader:
    def __init__(self, text: str, result_types: Iterator[list[str]], libraries: tuple[str, ...]) -> None:
        lines = [line.strip() for line in text.split("\n")]
        self.aliases = dict(line.split(" = ", 1) for line in lines if line.startswith("#loc"))
        self.lines = iter(line for line in lines if line and not line.startswith("#"))
        self.result_types = result_types
        self.libraries = libraries
        self.types: dict[str, Type] = {}

    def module(self) -> list[Operation]:
        next(self.lines)
        return self.region([])[0][0].operations

    def region(self, arguments: list[str]) -> tuple[list[Block], str]:
        """Its blocks, and the line that closed it."""
        blocks = [Block(arguments=arguments)]
        while not (line := next(self.lines)).startswith("}"):
            if line.startswith("^"):
                if not blocks[-1].operations:
                    blocks.pop()
                blocks.append(Block(re.split(r"[(:]", line)[0], self.declare(line)))
            else:
                blocks[-1].operations.append(self.operation(line))
        return blocks, line

    def declare(self, line: str) -> list[str]:
        declared = {name: parse_type(text) for name, text in _DECLARED.findall(line)}
        self.types.update(declared)
        return list(declared)

    def operation(self, line: str) -> Operation:
        assigned, name, text = _STATEMENT.findall(line)[0]
        values = _VALUE.findall(_STRING.sub("", text))
        arguments, operands = [], values
        if name == "tt.func":
            arguments, operands = self.declare(text), []
        elif name == "scf.for":
            arguments, operands = [values[0], *values[4::2]], values[1:4] + values[5::2]
            self.types.update(zip(arguments, [self.types[v] for v in (operands[0], *operands[3:])], strict=True))
        elif name == "scf.while":
            arguments, operands = values[::2], values[1::2]
            self.types.update(zip(arguments, [self.types[v] for v in operands], strict=True))
        operation = Operation(name, text, _result_names(assigned), operands, [self.types[v] for v in operands])
        while line.endswith("{"):
            blocks, line = self.region(arguments)
            operation.regions.append(blocks)
            arguments = []
        if operation.results:
            operation.result_types = [parse_type(text) for text in next(self.result_types)]
            self.types.update(zip(operation.results, operation.result_types, strict=True))
        places = list(self.places(line.rpartition(" loc(")[2]))
        own = (place for place in places if not place[0].startswith(self.libraries))
        operation.file, operation.line = next(own, places[0] if places else ("", 0))
        return operation

    def places(self, location: str) -> Iterator[tuple[str, int]]:
        """From the innermost call outwards."""
        for alias, file, line in _LOCATION.findall(location):
            if alias:
                yield from self.places(self.aliases[alias])
            else:
                yield unquote(f'"{file}"'), int(line)


def _result_names(assigned: str) -> list[str]:
    names = []
    for group in filter(None, assigned.split(", ")):
        name, _, count = group.partition(":")
        names += [f"{name}#{index}" for index in range(int(count))] if count else [name]
    return names
