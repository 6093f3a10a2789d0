"""`kernelsight doctor`."""

from dataclasses import asdict

import typer
from rich.console import Group
from rich.table import Column, Table

from kernelsight.cli.console import Json, print_json, results
from kernelsight.core.errors import MachineError
from kernelsight.report.text import plain

_STYLES = {"ok": "green", "limited": "yellow", "missing": "red"}


def doctor(as_json: Json = False) -> None:
    """Check what recording needs, and give the fix for each lack. Exits 3 if this machine cannot record."""
    from kernelsight.record.doctor import examine

    checks = list(examine())
    can_record = all(check.status != "missing" for check in checks)
    if as_json:
        print_json({"can_record": can_record, "checks": [asdict(check) for check in checks]})
    else:
        table = Table.grid(Column(no_wrap=True), Column(no_wrap=True), Column(overflow="fold"), padding=(0, 2))
        for check in checks:
            lines = [plain(check.found), *([plain(check.remedy, "green")] if check.remedy else [])]
            table.add_row(plain(check.status, _STYLES[check.status]), plain(check.name, "bold"), Group(*lines))
        results().print(table)
    raise typer.Exit(0 if can_record else MachineError.exit_code)
