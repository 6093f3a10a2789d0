"""`kernelsight report`."""

from pathlib import Path
from typing import Annotated, Any

import typer

from kernelsight.cli.console import Force, Json, Top, print_json, progress_line, results, say


def report(
    file: Annotated[Path, typer.Argument(help="A capture, or the spool of a recording that was cut short.")],
    as_json: Json = False,
    html: Annotated[Path | None, typer.Option(metavar="OUT", help="Also write the report as one offline page.")] = None,
    top: Top = None,
    force: Force = False,
) -> None:
    """Sum up a profile, and say what to fix first. Needs no GPU."""
    result = show(file, as_json=as_json, html=html, top=top, force=force)
    if as_json:
        print_json(result)


def show(file: Path, *, as_json: bool, html: Path | None, top: int | None, force: bool) -> dict[str, Any]:
    """Writes the page. Then returns the report for JSON, or prints it."""
    from kernelsight.analysis.summary import summarize
    from kernelsight.importers.detect import load
    from kernelsight.report.html import check_page, write_page
    from kernelsight.report.terminal import print_summary

    if html:
        check_page(html, overwrite=force)
    with progress_line() as progress, load(file, progress) as capture:
        summary = summarize(capture, progress)
        if html:
            write_page(capture, summary, html, overwrite=force, progress=progress)
    if as_json:
        return summary.to_json()
    print_summary(results(), summary, top=top, reserve=3)
    if html:
        say(f"The page is in {html}")
    return {}
