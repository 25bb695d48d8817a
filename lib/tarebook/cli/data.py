"""`tarebook data`: pulls, snapshots and measured costs."""

import typer

from tarebook.cli.app import app

data = typer.Typer(help="Fetch, check and measure data.", no_args_is_help=True)
app.add_typer(data, name="data")
