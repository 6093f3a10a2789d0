"""The report as one HTML file that needs nothing else."""

import hashlib
import io
from collections.abc import Iterable
from itertools import islice
from pathlib import Path

from kernelsight.analysis.kernel.explanation import Explanation, explain
from kernelsight.analysis.kernel.profile import of_capture
from kernelsight.analysis.summary import Summary
from kernelsight.capture.capture import Capture
from kernelsight.capture.privacy import masked, masked_values
from kernelsight.capture.schema import TIMELINE
from kernelsight.core.channels import CHANNELS
from kernelsight.core.errors import InputError
from kernelsight.core.files import check_output, replacing
from kernelsight.core.findings.catalogue import entries
from kernelsight.core.palette import COLOURS
from kernelsight.core.progress import Progress, silent
from kernelsight.report.headline import hardware, headline
from kernelsight.report.html import views
from kernelsight.report.html.code import MAX_KERNELS, CodePositions, code_views
from kernelsight.report.html.lines import finding_lines
from kernelsight.report.html.page import render_page, styles_in
from kernelsight.report.html.tables import finding_rows, table_rows
from kernelsight.report.html.timeline import Timeline
from kernelsight.report.sources import Sources
from kernelsight.report.verdict import NUMERICS, prediction, verdict_text

_SIGNATURE = b'<meta name="generator" content="KernelSight">'
_STYLES = ["style.css", "code.css"]


def check_replaceable(path: Path, *, overwrite: bool, origin: str | None = None) -> None:
    """Raises unless an HTML report can be written here. Only an HTML report of the same origin is replaced unasked.

    Before the input has been read, its origin is not known, and any report passes.
    """
    head = b"" if overwrite else _head(path)
    is_report = _SIGNATURE in head
    if is_report and origin and f'<meta name="origin" content="{origin}">'.encode() not in head:
        raise InputError(f"{path} exists, and is another profile's report. Choose another name, or pass --force.")
    check_output(path, overwrite=overwrite or is_report)


def origin_of(capture: Capture) -> str:
    """A digest of what was measured, which stays the same when a profile is moved or converted."""
    whole = [capture.table(table).to_pydict() for table in ("totals", "metrics", "instructions")]
    digest = hashlib.sha256(repr((capture.manifest.epoch_ns, capture.kernels, capture.names, whole)).encode())
    for index in range(len(capture.manifest.slices)):
        for table in TIMELINE:
            for column in capture.read(table, index, "start", "duration").columns.values():
                digest.update(column.tobytes())
    return digest.hexdigest()[:32]


def write_report(
    capture: Capture,
    summary: Summary,
    path: Path,
    *,
    overwrite: bool,
    origin: str | None = None,
    progress: Progress = silent,
) -> None:
    origin = origin or origin_of(capture)
    check_replaceable(path, overwrite=overwrite, origin=origin)
    with replacing(path, overwrite=overwrite or path.exists()) as out:
        out.write(render_report(capture, summary, progress, origin).encode(errors="replace"))


def render_report(capture: Capture, summary: Summary, progress: Progress = silent, origin: str = "") -> str:
    sources = Sources(capture.name, summary.checksums)
    kernels = list(islice(map(explain, of_capture(capture)), MAX_KERNELS))
    code = CodePositions(kernels)
    data = {
        "kernelTime": summary.attributed_ns,
        "colours": list(COLOURS.items()),
        "gpuNumbers": capture.manifest.gpu_numbers,
        "channels": [[channel.name, channel.title] for channel in CHANNELS],
        "findings": finding_rows(summary, code),
        **table_rows(summary, sources),
        "timeline": Timeline(capture, summary).to_json(progress, code),
        "views": views.data(capture, summary, sources),
        "code": code_views(kernels),
    }
    values = {"summary": summary, "hardware": hardware(summary), "headline": headline(summary), "colours": COLOURS}
    values["finding_lines"] = finding_lines(summary, sources)
    values["verdict"] = summary.verdict and verdict_text(summary.verdict, summary.findings)
    values["predictions"] = [prediction(finding, summary.verdict) for finding in summary.findings]
    values["numerics"] = NUMERICS
    values["meanings"] = {
        entry.id: entry.meaning for command in ("sass", "report") for entry in entries(command).values()
    }
    styles = [*_STYLES, "lanes.css", "workbench.css", *styles_in("views")]
    return render_page(
        "report.html", "main.js", styles, title=summary.manifest.title, origin=origin, data=data, **values
    )


def write_code_report(source: Path, kernels: Iterable[Explanation], path: Path, *, overwrite: bool) -> None:
    """`source` is the file or folder that the kernels are from."""
    code = masked_values(code_views(kernels))
    with source.open("rb") if source.is_file() else io.BytesIO(repr(code).encode()) as file:
        digest = hashlib.file_digest(file, "sha256")
    origin = digest.hexdigest()[:32]
    check_replaceable(path, overwrite=overwrite, origin=origin)
    with replacing(path, overwrite=overwrite or path.exists()) as out:
        page = render_page("code.html", "code_main.js", _STYLES, title=masked(source.name), origin=origin, data=code)
        out.write(page.encode(errors="replace"))


def _head(path: Path) -> bytes:
    try:
        if not path.is_file():
            return b""
        with path.open("rb") as file:
            return file.read(512)
    except OSError:
        return b""
