"""Measures `debug` on historical bugs of kernel libraries: `python benchmarks/real_bugs.py FOLDER [--only TEXT]`.

real_bugs.json lists the bugs. Each has a sub-folder that holds:

    before/, after/   the library's package at the fix's parent, and at the fix
    case.py           a case that imports either one
    answer.json       `file` and `lines` of the fault in before/, any `other_lines` by file, and the right `ids`

The answers are model-labelled. A bug is sealed if the SHA-256 of its commit's id is a multiple of 3.
Whatever else the libraries import must be installed, or on PYTHONPATH. Times include imports, so let Python
cache its bytecode. Older versions of FlagGems launch a cached kernel as Triton did before 3.3, and raise on any second
call: their cases must pass that cache by, with `LibEntry.run = lambda self, *a, **k: self.fn.run(*a, **k)`.
"""

import argparse
import json
import os
import shutil
import statistics
import subprocess
import sys
import time
from dataclasses import dataclass
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any


@dataclass(frozen=True)
class Run:
    ok: bool | None
    """None if `debug` gave no verdict."""
    first: dict[str, Any] | None
    said: str
    seconds: float

    @property
    def faulty(self) -> bool:
        return self.ok is False and self.first is not None


@dataclass(frozen=True)
class Score:
    before: Run
    after: Run
    right_cause: bool
    right_line: bool

    @property
    def found(self) -> bool:
        """A complaint that the fixed version gets too is not about this bug."""
        repeated = self.after.faulty and self.before.faulty and _subject(self.after) == _subject(self.before)
        return self.before.faulty and (self.right_line or not repeated)

    @property
    def right(self) -> bool:
        return self.right_cause and self.right_line

    @property
    def outcome(self) -> str:
        if not self.found:
            return "MISSED"
        if self.right:
            return "right"
        return "LINE" if self.right_cause else "CAUSE" if self.right_line else "WRONG"


def _subject(run: Run) -> tuple[str, str]:
    first = run.first or {}
    return first["id"], Path(first["file"] or "").name


def debug(bug: Path, version: str) -> Run:
    paths = [str(bug / version), *filter(None, [os.environ.get("PYTHONPATH")])]
    environment = os.environ | {"PYTHONPATH": os.pathsep.join(paths)}
    with TemporaryDirectory() as folder:
        # Alone in a folder, away from the answer and the other version.
        case = shutil.copy(bug / "case.py", folder)
        command = [sys.executable, "-m", "kernelsight", "debug", case, "--device", "cpu", "--json"]
        started = time.perf_counter()
        process = subprocess.run(command, env=environment, cwd=folder, capture_output=True, text=True, check=False)
        seconds = time.perf_counter() - started
    result = json.loads(process.stdout or "{}")
    if "findings" not in result:
        message = " ".join((process.stderr or process.stdout).split())[-200:]
        return Run(None, None, f"exit {process.returncode}: {message}", seconds)
    if not result["findings"]:
        return Run(result["ok"], None, "nothing" if result["ok"] else "no verdict", seconds)
    first = result["findings"][0]
    said = f"{first['id']} ({first['standing']}) {Path(first['file'] or '').name}:{first['line']}"
    return Run(result["ok"], first, said, seconds)


def measure(bug: Path) -> Score:
    """Only the first finding counts, since that is the one that a user is told to fix."""
    answer = json.loads((bug / "answer.json").read_text())
    lines = {answer["file"]: answer["lines"], **answer.get("other_lines", {})}
    places = {(str(bug / "before" / file), line) for file in lines for line in lines[file]}
    before, after = debug(bug, "before"), debug(bug, "after")
    first = before.first if before.faulty else None
    right_cause = first is not None and first["id"] in answer["ids"]
    right_line = first is not None and (first["file"], first["line"]) in places
    score = Score(before, after, right_cause, right_line)

    fixed = "ALARM" if after.ok is False else "clean" if after.ok else "NONE"
    print(f"{score.outcome:7}{bug.name:20}before {before.seconds:5.1f} s  {before.said}")
    print(f"{fixed:27}after  {after.seconds:5.1f} s  {after.said}", flush=True)
    if after.faulty and after.first:
        # A version may have a second fault. It counts as an alarm all the same, and this is for reading it.
        print(f"{'':27}{' '.join([after.first['message'], *after.first['details'][:1]])}", flush=True)
    return score


def share(flags: list[bool]) -> str:
    return f"{sum(flags)} of {len(flags)} ({sum(flags) / len(flags):.0%})"


def summarise(scores: list[Score]) -> None:
    print(f"\nFound: {share([score.found for score in scores])}")
    print(f"Right cause and line: {share([score.right for score in scores])}")
    print(f"Alarms on fixed versions: {share([score.after.ok is False for score in scores])}")
    print(f"Fixed versions with no verdict: {share([score.after.ok is None for score in scores])}")
    before = statistics.median(score.before.seconds for score in scores)
    after = statistics.median(score.after.seconds for score in scores)
    print(f"Median time, with start-up: {before:.1f} s for a bug, {after:.1f} s for a fixed version")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--only", default="", help="only bugs whose name contains this")
    arguments = parser.parse_args()
    answers = sorted(arguments.folder.resolve().glob("*/answer.json"))
    bugs = [answer.parent for answer in answers if arguments.only in answer.parent.name]
    if not bugs:
        parser.error("no bug matches")
    summarise([measure(bug) for bug in bugs])


if __name__ == "__main__":
    main()
