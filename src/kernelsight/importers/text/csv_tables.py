"""Finds a profiler's tables among log lines and program output, and keeps count of the rows that are not whole."""

import re
from collections.abc import Iterator
from pathlib import Path

from kernelsight.core import units
from kernelsight.core.errors import InputError
from kernelsight.core.progress import Progress, silent
from kernelsight.importers.text.csv_header import NAME_COLUMNS, Header, Kind, header_in
from kernelsight.importers.text.csv_lines import Lines, PastLimit, split

MAX_OTHER_LINES = 1_000_000
MAX_OTHER_BYTES = 256 << 20
MAX_NAME_LENGTH = 1 << 20

_PROCESSING = re.compile(r'"?(?:Processing \[(.{1,4096}?)\] with \[|Running \[[^\]]{1,4096}?\.py ([^\]]{1,4096})\])')
_SECTION = re.compile(r'[",;\t]*==([\d=]{1,9}== (?:[\w ]{1,40} result|API calls|Dependency Analysis))[: ]')
"""With which nvprof announces a process's table."""
_LOG = re.compile(
    r'"?(?:==\w+==|={8} |# |```|(?:SKIPPED|NOTICE|WARNING|ERROR|PROCESSED)\b|(?:Generating|Exporting|Using) )'
)
_NCU_ROW = re.compile(r'"\d+","\d+","[^"]*","[^"]*","')
_ROW_START = re.compile(r'"?\d+"?[,;\t|]"?\d+"?[,;\t|]')


class Sheet:
    """A text file, read once from top to bottom."""

    def __init__(self, path: Path, progress: Progress = silent) -> None:
        self.path = path
        self._lines = Lines(path, progress)
        self._ahead = iter(self._lines)
        self._next: Table | None = None
        self._run: str | None = None
        self._other_lines = self._other_bytes = self._last_other = 0
        self._damaged = self._first_damaged = self._last_damaged = 0
        self._open_ending = self._exhausted = False

    def tables(self) -> Iterator["Table"]:
        """What the caller leaves unread of one table is passed over on the way to the next."""
        in_table = False
        while self._next or not self._exhausted:
            if table := self._next:
                self._next, in_table = None, True
                yield table
                continue
            for line, text in self.lines():
                if not in_table and _NCU_ROW.match(text):
                    self.leave_out(line, text)
                elif not (in_table and text.strip()):
                    self.pass_over(line, text)

    def lines(self, ending_in_numbers: bool = False) -> Iterator[tuple[int, str]]:
        """Up to the next header, or the line with which `nsys stats` or nvprof announces another report.

        Where the table's rows end in numbers, such a line is not searched for a header, which takes long.
        """
        for number, text in self._ahead:
            is_row = text[:1].isdigit() or (ending_in_numbers and text[-2:-1].isdigit())
            if not is_row or '"ID"' in text:
                if header := header_in(text):
                    self._next = Table(self, header, number, self._run)
                    self._open_ending = number == self._lines.unended
                    return
                if announced := _PROCESSING.match(text) or _SECTION.match(text):
                    self._run = announced[1] or announced[2]
                    self.pass_over(number, text)
                    return
                if _LOG.match(text):
                    self.pass_over(number, text)
                    continue
            if number == self._lines.unended:
                self._open_ending = not text.rstrip(",;\t ").endswith('"') or text.count('"') % 2 == 1
            yield number, text
        self._exhausted = True

    def pass_over(self, line: int, text: str) -> None:
        if line != self._last_other + 1:
            self._other_lines = self._other_bytes = 0
        self._last_other = line
        self._other_lines += 1
        self._other_bytes += len(text)
        if self._other_lines > MAX_OTHER_LINES or self._other_bytes > MAX_OTHER_BYTES:
            raise PastLimit(
                f"{self.path} has a stretch of text outside its tables that is longer than the limit of "
                f"{MAX_OTHER_LINES:,} lines or {MAX_OTHER_BYTES >> 20} MiB. Export the CSV to a file of its own."
            )

    def leave_out(self, line: int, text: str) -> None:
        self._damaged += 1
        self._first_damaged, self._last_damaged = self._first_damaged or line, line
        self.pass_over(line, text)

    def losses(self) -> list[str]:
        """What is known to be missing, once the tables have been read."""
        found = []
        last_is_cut = self._last_damaged == self._lines.unended
        if others := self._damaged - last_is_cut:
            found.append(
                f"Line {self._first_damaged} is not a whole row: its cells match no header. "
                f"The totals lack {units.counted(others, 'such line')}."
            )
        if last_is_cut:
            found.append(f"The file is cut off in line {self._last_damaged}. The totals are of the rows above it.")
        elif self._lines.source.cut_off:
            found.append("The gzip file is cut off. The totals are of the rows that it still holds.")
        return found

    def doubt(self) -> str | None:
        if self._open_ending and self._last_damaged != self._lines.unended:
            return f"No line break ends line {self._lines.unended}, so the file may be cut off."
        return None


class Table:
    def __init__(self, sheet: Sheet, header: Header, line: int, run: str | None) -> None:
        self.sheet, self.header, self.line = sheet, header, line
        self.run = run
        """The file that `nsys stats` said it made this from, or nvprof's section, as in `123== API calls`."""
        self._width = self._least = len(header.titles)
        if header.kind is Kind.NCU_DETAILS:
            needed = (*NAME_COLUMNS, "id", "metric name", "metric unit", "metric value", "average", "invocations")
            self._least = 1 + max(header.columns.get(title, 0) for title in needed)

    def rows(self, advice: bool = False) -> Iterator[tuple[int, list[str]]]:
        """With `advice`, also the first line of each of the details page's rules."""
        for line, text in self.sheet.lines():
            if cells := self.row(line, text, advice):
                yield line, cells

    def row(self, line: int, text: str, advice: bool = False) -> list[str] | None:
        """One cell for each column, if the line is a whole row."""
        cells, whole = split(text, self.header.delimiter)
        filled = len(cells) - cells.count("")
        if self._is_rule(cells) and "\0" not in text:
            return (cells + [""] * self._width)[: self._width] if advice else None
        if whole and filled > 1 and len(cells) >= self._least and not any(cells[self._width :]):
            return (cells + [""] * (self._width - len(cells)))[: self._width]
        if filled and self._resembles_row(text, filled):
            self.sheet.leave_out(line, text)
        else:
            self.sheet.pass_over(line, text)
        return None

    def error(self, line: int, problem: str) -> InputError:
        return InputError(f"{self.sheet.path}, line {line}: {problem}")

    def name(self, line: int, text: str) -> str:
        if not text:
            raise self.error(line, "the kernel has no name, so the row is damaged.")
        if len(text) > MAX_NAME_LENGTH:
            raise self.error(line, f"the kernel's name is longer than the limit of {MAX_NAME_LENGTH:,} characters.")
        return text

    def _is_rule(self, cells: list[str]) -> bool:
        """Advice, whose free text may hold quotes and line breaks."""
        columns = self.header.columns
        if self.header.kind is not Kind.NCU_DETAILS or len(cells) <= columns.get("rule name", len(cells)):
            return False
        metric = columns["metric name"]
        return bool(cells[columns["rule name"]]) and metric < len(cells) and not cells[metric]

    def _resembles_row(self, text: str, filled: int) -> bool:
        if self.header.kind.tool in ("nsys", "rocprof") or "\0" in text:
            return True
        if self.header.kind.tool == "nvprof":
            return bool(re.match(r'"?(?:\d+[.,]\d|GPU act)', text))
        if self.header.kind is Kind.NCU_TRANSPOSED:
            return filled > 1 and "__" in text.partition(self.header.delimiter)[0]
        # Nsight Compute shares its output with the program, which may print anything.
        return filled > 8 or bool(_ROW_START.match(text))
