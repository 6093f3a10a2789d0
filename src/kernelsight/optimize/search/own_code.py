"""A candidate that is the problem's own code is right, even where the problem is too large to run on a CPU."""

import ast
from pathlib import Path

from kernelsight.core.findings import Finding
from kernelsight.core.findings.catalogue import remedy_for
from kernelsight.optimize.trials.state import Measurement
from kernelsight.problem.files import read_source

BY_TEXT = "Its values, which a CPU could not check in full. It is correct because it is the problem's own code."


def measured_by_text(baseline: Path, candidate: Path, dtype: str | None) -> Measurement | None:
    """None unless the two differ only in the file's docstring, in comments, and in the name of the model's class."""
    if _code(candidate).replace("'ModelNew'", "'Model'") != _code(baseline):
        return None
    remark = Finding("no-kernel", "It launches no kernel of its own.", remedy_for("bench", "no-kernel"))
    return Measurement(device="cpu", dtype=dtype, correct=True, findings=(remark,), not_checked=(BY_TEXT,))


def _code(path: Path) -> str:
    tree = ast.parse(read_source(path))
    return "\n".join(map(ast.dump, tree.body[ast.get_docstring(tree) is not None :]))
