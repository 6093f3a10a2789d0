"""What the jobs share: their settings, and running a program so that its failure costs only its own figures."""

import json
import os
import signal
import subprocess
import sys
import tempfile
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor, as_completed
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

BENCHMARKS = Path(__file__).parents[1]
GRACE_S = 10
SHOWN_LINES = 8
"""Of each end of a failed program's errors."""


class Failure(Exception):
    """A program gave no figures."""


@dataclass
class Settings:
    folder: Path
    programs: list[str]
    rounds: int
    side_by_side: int
    timeout: float
    reuse: bool
    command_line: bool
    shortfalls: list[str] = field(default_factory=list)
    """The programs that failed and the targets that were missed."""
    tried: set[Path] = field(default_factory=set)
    running: set[subprocess.Popen] = field(default_factory=set)

    def __post_init__(self) -> None:
        # As for Ctrl-C: otherwise its programs would run on, and disturb whatever is timed next.
        signal.signal(signal.SIGTERM, signal.default_int_handler)

    def run(self, command: list, shown: bool = False) -> str:
        """Returns the standard output, unless it is shown as it comes."""
        # Files, because a pipe would be held open by whatever the program leaves running.
        with tempfile.TemporaryFile("w+") as output, tempfile.TemporaryFile("w+", errors="replace") as errors:
            process = subprocess.Popen(command, stdout=None if shown else output, stderr=errors, start_new_session=True)
            self.running.add(process)
            try:
                failure = process.wait(self.timeout) and f"exit code {process.returncode}"
            except subprocess.TimeoutExpired:
                failure = f"still running after {self.timeout:g} s"
            finally:
                _stop(process)
                self.running.remove(process)
            output.seek(0)
            errors.seek(0)
            if failure:
                raise Failure("\n    ".join([failure, *_excerpt(errors.read().splitlines())]))
            return output.read()

    def result_of(self, script: str, *arguments: str, under: Iterable = (), shown: bool = False) -> tuple[dict, str]:
        """Runs a script that writes JSON to the file that it is given. Returns that, and the standard output."""
        with tempfile.NamedTemporaryFile(suffix=".json") as result:
            output = self.run([*under, sys.executable, BENCHMARKS / script, result.name, *arguments], shown)
            return json.loads(Path(result.name).read_text()), output

    def once(self, file: str, make: Callable[[Path], None]) -> Path:
        """Makes a file in the folder, unless an earlier job tried, or it is to be reused from an earlier run."""
        path = self.folder / file
        if path not in self.tried and not (self.reuse and path.exists()):
            self.tried.add(path)
            path.unlink(missing_ok=True)
            make(path)
        if not path.exists():
            raise Failure("as in the earlier job")
        return path

    def each(self, names: Iterable[str], measure: Callable[[str], Any], at_once: int = 1) -> Iterator[tuple[str, Any]]:
        """The result for each name as it comes. A failure is printed in its place."""
        with ThreadPoolExecutor(at_once) as pool:
            futures = {pool.submit(measure, name): name for name in names}
            try:
                for future in as_completed(futures):
                    if error := future.exception():
                        self.fail(futures[future], error)
                    else:
                        yield futures[future], future.result()
            finally:
                # Ctrl-C does not reach them, in sessions of their own.
                pool.shutdown(wait=False, cancel_futures=True)
                for process in list(self.running):
                    process.terminate()

    def fail(self, name: str, error: BaseException) -> None:
        print(f"{name} FAILED: {error if isinstance(error, Failure | SystemExit) else repr(error)}")
        self.shortfalls.append(f"{name} failed")

    def expect(self, name: str, recorded: dict[str, object]) -> None:
        """Whatever a recording lacks would have cost something, so its figures stand for less than they claim."""
        if missing := [part for part, found in recorded.items() if not found]:
            self.fail(name, Failure(f"the recording lacks {' and '.join(missing)}"))

    def judge(self, target: str, met: bool) -> None:
        print(f"{'Met' if met else 'MISSED'}: {target}")
        if not met:
            self.shortfalls.append(f"missed: {target}")

    def judge_each(self, target: str, short: list[str]) -> None:
        self.judge(f"{target}, but not in {', '.join(short)}" if short else target, not short)


def _excerpt(lines: list[str]) -> list[str]:
    return lines if len(lines) <= 2 * SHOWN_LINES else [*lines[:SHOWN_LINES], "...", *lines[-SHOWN_LINES:]]


def _stop(process: subprocess.Popen) -> None:
    """With all that it started. A recorder is given the time to pass the signal on."""
    with suppress(ProcessLookupError):
        with suppress(subprocess.TimeoutExpired):
            process.terminate()
            process.wait(GRACE_S)
        os.killpg(process.pid, signal.SIGKILL)
    process.wait()


def percent(share: float | None) -> str:
    return "-" if share is None else f"{share:.1%}"
