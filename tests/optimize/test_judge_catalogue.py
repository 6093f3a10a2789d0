"""The ids in the code of bench, validate, vtune and the search are those of the catalogue."""

import ast
import re
from pathlib import Path

import pytest

from kernelsight import optimize
from kernelsight.core.findings.catalogue import entries

MODES = "reduce-overhead max-autotune max-autotune-no-cudagraphs"


def hyphenated_strings(package):
    files = Path(optimize.__file__).with_name(package).glob("*.py")
    values = (getattr(node, "value", None) for file in files for node in ast.walk(ast.parse(file.read_text())))
    return {value for value in values if isinstance(value, str) and re.fullmatch(r"[a-z]+(-[a-z0-9]+)+", value)}


@pytest.mark.parametrize(
    ("command", "package", "one_word_ids", "not_ids"),
    [
        (
            "bench",
            "judge",
            "raised crashed exited timeout audited",
            f"too-slow cannot-run cannot-launch out-of-time utf-8 {MODES}",
        ),
        ("validate", "validate", "", ""),
        ("vtune", "vtune", "", "computing-task gpu-offload utf-8"),
        ("optimize", "search", "duplicate", "step-back no-kernel never-launched"),
    ],
)
def test_the_code_and_the_catalogue_agree(command, package, one_word_ids, not_ids):
    in_code = hyphenated_strings(package) - set(not_ids.split())
    assert in_code | set(one_word_ids.split()) == entries(command).keys()


@pytest.mark.parametrize(("command", "kinds"), [("bench", {"error", "remark"}), ("validate", {"error", "warning"})])
def test_every_finding_has_a_severity(command, kinds):
    assert {entry.kind for entry in entries(command).values()} == kinds
