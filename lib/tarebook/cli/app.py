"""What every command shares."""

import json
from math import isfinite
from typing import Annotated, Any

import typer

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
JsonOption = Annotated[bool, typer.Option("--json", help="Print the result as JSON.")]
OfflineOption = Annotated[bool, typer.Option("--offline", help="Use no network.")]


@app.callback()
def _group() -> None:
    """Keeps commands as subcommands, however many there are."""


def show(result: Any, text: str, *, as_json: bool) -> None:
    """Print a command's result on standard output. Progress belongs on standard error."""
    typer.echo(json.dumps(_plain(result), indent=2, default=str) if as_json else text)


def _plain(value: Any) -> Any:
    """JSON has no NaN, infinity or numpy numbers."""
    if isinstance(value, dict):
        return {str(key): _plain(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [_plain(item) for item in value]
    if hasattr(value, "tolist"):
        return _plain(value.tolist())
    return None if isinstance(value, float) and not isfinite(value) else value
