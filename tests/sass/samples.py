"""The files that fixtures/make.sh makes from fixtures/kernels.cu, and what is true of them."""

from pathlib import Path

import pytest

from kernelsight.core.errors import MachineError
from kernelsight.sass.listing import parse_listing
from kernelsight.toolchain.tools import copies

FIXTURES = Path(__file__).with_name("fixtures")
SOURCE = "/home/alice/project/kernels.cu"
INDEXED, REVERSE, PRODUCTS = NAMES = ["indexed(float*, int)", "void reverse<64>(float4*)", "products"]


def needs(tool):
    try:
        found = copies(tool)
    except MachineError:
        found = []
    return pytest.mark.skipif(not found, reason=f"needs {tool}")


def text_of(name):
    return (FIXTURES / name).read_text()


def by_name(functions):
    return {function.name: function for function in functions}


def listed(name):
    return by_name(parse_listing(text_of(name)))


def texts(function):
    return [instruction.text for instruction in function.instructions]


def figures(function):
    return function.registers, function.stack_bytes, function.shared_bytes


def numbered(*lines):
    """A listing with offsets and nothing else."""
    return "".join(f"/*{16 * number:04x}*/ {line} ;\n" for number, line in enumerate(lines))


def instruction(line):
    return parse_listing(numbered(line, "EXIT"))[0].instructions[0]
