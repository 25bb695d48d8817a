"""What every command shares."""

import json
from pathlib import Path
from typing import Annotated, Any

import typer

from tarebook.text import jsonable

app = typer.Typer(
    help="Weigh a trading strategy against the same names in equal weight.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
)

SpecArgument = Annotated[str, typer.Argument(help="A spec's path, or its name in research/specs.")]
DataOption = Annotated[
    str | None, typer.Option("--data", help='A price file or folder, "sample" or "yahoo".')
]
BookOption = Annotated[Path | None, typer.Option(help="A book's file, or its name: trend-paper.")]
JsonOption = Annotated[bool, typer.Option("--json", help="Print the result as JSON.")]
OfflineOption = Annotated[bool, typer.Option("--offline", help="Use no network.")]


def _show_version(wanted: bool) -> None:
    if wanted:
        from tarebook.workspace.code.version import described

        typer.echo(described())
        raise typer.Exit


@app.callback()
def _options(
    version: Annotated[
        bool, typer.Option("--version", callback=_show_version, help="Print the version.")
    ] = False,
) -> None:
    """The options that come before a command."""


def show(result: Any, text: str, *, as_json: bool) -> None:
    """Print a command's result on standard output. Progress belongs on standard error."""
    typer.echo(json.dumps(jsonable(result), indent=2) if as_json else text)
