"""`kernelsight corpus`."""

import typer

app = typer.Typer(no_args_is_help=True, rich_markup_mode=None, help="Collect, check and export labelled traces.")
