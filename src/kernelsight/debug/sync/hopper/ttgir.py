"""Reads TTGIR from its printed text.

The interpreter's reader wants each result's type from the live module, which a saved file does not have. This one keeps
types as text, since only a few operations need them.
"""

import re
from collections.abc import Iterator
from dataclasses import dataclass, field
from functools import cached_property
from importlib.util import find_spec
from pathlib import Path

_VALUE = re.compile(r"%[\w.$#-]+")
_DECLARED = re.compile(r"(%[\w.$-]+): ")
_STATEMENT = re.compile(r'(?:(%[^=]+) = )?"?([\w.]+)"?(.*)')
_STRING = re.compile(r'"[^"]*"')
_LOCATION = re.compile(r'(#loc\d*)|"([^"]*)":(\d+):\d+')
_ESCAPE = re.compile(rb"\\(\\|[0-9A-F]{2})")
_NAMED = re.compile(r'loc\("(\w+)"\(')
_ATTRIBUTES = re.compile(r"\{[^{}]*\}")
_SYMBOL = re.compile(r'@("[^"]*"|[^(]+)')

Source = tuple[str, int]


class Unreadable(ValueError):
    """The text is not TTGIR as Triton prints it."""


@dataclass
class Block:
    label: str = ""
    arguments: list[str] = field(default_factory=list)
    operations: list["Operation"] = field(default_factory=list)
    warps: int = 0
    """Of a worker partition."""


@dataclass(eq=False)
class Operation:
    name: str
    text: str
    """All that follows the name, without the location."""
    results: list[str]
    operands: list[str]
    regions: list[list[Block]] = field(default_factory=list)
    sources: list[Source] = field(default_factory=list)
    """The user's lines, from the innermost call outwards."""
    variable: str = ""
    """The Python name that it was assigned to."""

    @cached_property
    def keyword(self) -> str:
        """The first word after the name: a constant, a predicate or an axis."""
        return _ATTRIBUTES.sub("", self.text).split()[0].rstrip(",")

    @cached_property
    def types(self) -> str:
        return _ATTRIBUTES.sub("", self.text).partition(" : ")[2].strip()

    @cached_property
    def result_type(self) -> str:
        return re.split(r"-> | to ", self.types)[-1]

    @cached_property
    def symbol(self) -> str:
        return str(_SYMBOL.findall(self.text)[0])

    def attribute(self, name: str, default: str = "") -> str:
        found = re.search(rf'\b{name}"? = ([\w.-]+)', self.text)
        return found[1] if found else default

    def inner(self) -> Iterator["Operation"]:
        for region in self.regions:
            for block in region:
                for operation in block.operations:
                    yield operation
                    yield from operation.inner()


@dataclass(frozen=True)
class Module:
    kernel: Operation
    functions: dict[str, Operation]
    ctas: int
    warps: int


def parse(text: str, path: str = "") -> Module:
    """An operation with no location of its own is placed on its line of `path`."""
    try:
        module = _Reader(text, path).module()
        functions = {each.symbol: each for each in module.inner() if each.name == "tt.func"}
    except (StopIteration, IndexError, KeyError, RecursionError) as error:
        raise Unreadable("it ends early, or has a line that is no operation") from error
    kernel = next((each for each in functions.values() if each.keyword != "private" and each.regions), None)
    if kernel is None:
        raise Unreadable("it has no public tt.func")
    return Module(kernel, functions, int(module.attribute("num-ctas", "1")), int(module.attribute("num-warps", "4")))


class _Reader:
    def __init__(self, text: str, path: str) -> None:
        lines = [line.strip() for line in text.split("\n")]
        self.aliases = dict(line.partition(" = ")[::2] for line in lines if line.startswith("#loc"))
        self.lines = ((at, line) for at, line in enumerate(lines, 1) if line and not line.startswith(("#", "//", "!")))
        self.path = path
        triton = find_spec("triton")
        self.library = f"{Path(triton.origin).parent}/" if triton and triton.origin else "/site-packages/triton/"

    def module(self) -> Operation:
        return self.operation(*next(self.lines))

    def region(self, arguments: list[str]) -> tuple[list[Block], str]:
        """Its blocks, and the line that closed it."""
        blocks = [Block(arguments=arguments)]
        while True:
            number, line = next(self.lines)
            if line.startswith("}"):
                return blocks, line
            if line.startswith("^"):
                if not blocks[-1].operations:
                    blocks.pop()
                blocks.append(Block(re.split(r"[(:]", line)[0], _DECLARED.findall(line)))
                continue
            operation = self.operation(number, line)
            if re.fullmatch(r"default|partition\d+", operation.name):
                operation.regions[0][0].warps = sum(map(int, re.findall(r"num_warps\((\d+)\)", line)))
                blocks[-1].operations[-1].regions += operation.regions
                blocks[-1].operations[-1].sources = operation.sources
            else:
                blocks[-1].operations.append(operation)

    def operation(self, number: int, line: str) -> Operation:
        assigned, name, text = _STATEMENT.findall(line)[0]
        bare = _STRING.sub("", text)
        arguments, operands = [], _VALUE.findall(bare)
        if name == "tt.func" or name.startswith("partition"):
            arguments, operands = _DECLARED.findall(bare), []
        elif name == "scf.for":
            arguments, operands = [operands[0], *operands[4::2]], operands[1:4] + operands[5::2]
        elif name == "scf.while":
            arguments, operands = operands[::2], operands[1::2]
        operation = Operation(name, text if line.endswith("{") else text.split(" loc(")[0], _names(assigned), operands)
        while line.endswith("{"):
            blocks, line = self.region(arguments)
            operation.regions.append(blocks)
            arguments = []
        location = line[line.rfind(" loc(") + 1 :] if " loc(" in line else ""
        sources = [source for source in self.sources(location) if self.library not in source[0]]
        operation.sources = sources or [(self.path, number)]
        operation.variable = self.variable(location)
        return operation

    def sources(self, location: str) -> Iterator[Source]:
        for alias, file, line in _LOCATION.findall(location):
            yield from self.sources(self.aliases[alias]) if alias else [(_unescaped(file), int(line))]

    def variable(self, location: str) -> str:
        if named := _NAMED.match(location):
            return named[1]
        alias = re.search(r"#loc\d*", location)
        return self.variable(self.aliases[alias[0]]) if alias else ""


def _unescaped(text: str) -> str:
    raw = _ESCAPE.sub(lambda found: found[1] if found[1] == b"\\" else bytes([int(found[1], 16)]), text.encode())
    return raw.decode(errors="replace")


def _names(assigned: str) -> list[str]:
    names = []
    for name, _, count in (group.partition(":") for group in assigned.split(", ") if group):
        names += [f"{name}#{index}" for index in range(int(count))] if count else [name]
    return names
