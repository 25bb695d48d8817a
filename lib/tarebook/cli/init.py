"""`tarebook init`."""

from pathlib import Path
from typing import Annotated

import typer

from tarebook.cli.app import JsonOption, app, show
from tarebook.errors import TarebookError
from tarebook.workspace.folders import require_workspace

HEADINGS = {
    "updated": "Brought up to date:",
    "edited": "Left alone, as you have edited them. The newer ones are under {starter}:",
    "pinned": "Left alone, as a frozen spec depends on them:",
}


@app.command()
def init(
    folder: Annotated[Path | None, typer.Argument(help="Where to make it.")] = None,
    update: Annotated[
        bool, typer.Option("--update", help="Refresh the starter files that you have not edited.")
    ] = False,
    as_json: JsonOption = False,
) -> None:
    """Make a workspace, with the example specs and the notebooks, or update one."""
    from tarebook.workspace.starter import STARTER, init_workspace, update_workspace

    if update:
        workspace = require_workspace(folder)
        if folder and not folder.resolve().is_relative_to(workspace.root):
            raise TarebookError(f"{folder} is not a workspace. Leave out --update to make one.")
        files = update_workspace(workspace)._asdict()
        parts = [
            [HEADINGS[x].format(starter=STARTER), *names] for x, names in files.items() if names
        ]
        text = "\n".join("\n  ".join(part) for part in parts) or "Everything is up to date."
    elif folder:
        workspace, files = init_workspace(folder), {}
        text = f"{folder} is a workspace. Change to it, and try `tarebook backtest momentum`."
    else:
        raise TarebookError("Name the folder, as in `tarebook init DIR`, or add --update.")
    show({"workspace": workspace.root, **files}, text, as_json=as_json)
