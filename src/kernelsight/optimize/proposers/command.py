"""A program as proposer: the request is JSON on its standard input, and it prints a file."""

import os
import shlex
import shutil
import signal
import subprocess
import tempfile
import time
from contextlib import suppress

import msgspec

from kernelsight.core.errors import InputError, MachineError
from kernelsight.core.units import size
from kernelsight.optimize.proposers.interface import LARGEST_REPLY, Proposal, Request, proposal_in


class Command:
    def __init__(self, line: str, limit_s: float) -> None:
        """`line` is split into words as a shell would, but nothing in it is expanded."""
        try:
            self._words = shlex.split(line)
        except ValueError as error:
            raise InputError(f"--proposer cannot be split into words: {error}.") from None
        if not self._words or not shutil.which(self._words[0]):
            raise InputError(f"--proposer must start with a program, and {''.join(self._words[:1])!r} is none.")
        self._limit_s = limit_s

    def __call__(self, request: Request) -> Proposal | None:
        with tempfile.TemporaryFile() as question, tempfile.TemporaryFile() as answer:
            question.write(msgspec.json.encode(request))
            question.seek(0)
            try:
                process = subprocess.Popen(self._words, stdin=question, stdout=answer, start_new_session=True)
            except OSError as error:
                raise InputError(f"The proposer {self._words[0]} does not run: {error.strerror}.") from None
            try:
                self._wait(process, answer.fileno())
            finally:
                with suppress(ProcessLookupError, PermissionError):
                    os.killpg(process.pid, signal.SIGKILL)
                process.wait()
            answer.seek(0)
            return proposal_in(answer.read(LARGEST_REPLY).decode("utf-8-sig", errors="replace"))

    def _wait(self, process: subprocess.Popen[bytes], answer: int) -> None:
        deadline = time.monotonic() + self._limit_s
        while True:
            with suppress(subprocess.TimeoutExpired):
                process.wait(0.05)
            if os.fstat(answer).st_size > LARGEST_REPLY:
                raise MachineError(f"The proposer printed more than {size(LARGEST_REPLY)}.")
            if process.returncode:
                raise MachineError(f"The proposer ended with exit code {process.returncode}.")
            if process.returncode == 0:
                return
            if time.monotonic() > deadline:
                raise MachineError(f"The proposer gave no answer in {self._limit_s:g} s. Raise --proposer-timeout.")
