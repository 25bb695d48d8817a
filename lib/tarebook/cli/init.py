"""`tarebook init`."""

from pathlib import Path
from typing import Annotated

import typer

from tarebook.cli.app import JsonOption, app, show


@app.command()
def init(
    folder: Annotated[Path, typer.Argument(help="Where to make it.")], as_json: JsonOption = False
) -> None:
    """Make a workspace, with the example specs and the notebooks."""
    from tarebook.workspace.starter import init_workspace

    workspace = init_workspace(folder)
    text = f"{folder} is a workspace. Change to it, and try `tarebook backtest momentum`."
    show({"workspace": workspace.root}, text, as_json=as_json)
