"""`tarebook init`, `backup`, `restore` and `start-again`."""

from pathlib import Path
from typing import Annotated

import typer

from tarebook.cli.app import JsonOption, app, show
from tarebook.errors import TarebookError
from tarebook.text import counted
from tarebook.workspace.folders import require_workspace

HEADINGS = {
    "updated": "Brought up to date:",
    "edited": "Left alone, as you have edited them. The newer ones are under {starter}:",
    "pinned": "Left alone, as a frozen spec depends on them:",
}
BackupArgument = Annotated[Path, typer.Argument(help="The backup, a zip file.")]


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


@app.command()
def backup(file: BackupArgument, as_json: JsonOption = False) -> None:
    """Copy all private state into one file. It is safe while a cycle runs."""
    from tarebook.workspace.backup import backup as write

    names, kept = write(require_workspace(), file)
    text = f"Wrote {counted(len(names), 'file')} to {file}. research/ is not in it: commit that."
    if kept:
        text += f"\nThe old backup has files that are now gone or replaced. It is kept as {kept}."
    show({"path": file, "files": names, "kept": kept}, text, as_json=as_json)


@app.command()
def restore(
    file: BackupArgument,
    only: Annotated[Path | None, typer.Option(help="Put back this file alone.")] = None,
    as_json: JsonOption = False,
) -> None:
    """Put private state back from a backup. Whatever it replaces is kept."""
    from tarebook.workspace.backup import kept_backups
    from tarebook.workspace.backup import restore as put_back

    restored, kept = put_back(require_workspace(), file, only), kept_backups(file)
    lines = [f"Restored {counted(len(restored), 'file')} from {file}."]
    lines += [f"The {name} that was there is now {old}." for name, old in restored.items() if old]
    lines += [f"The earlier backup {path} has files that this one lacks." for path in kept]
    show({"restored": restored, "kept": kept}, "\n".join(lines), as_json=as_json)


@app.command()
def start_again(
    file: Annotated[Path, typer.Argument(help="A book, journal or log.")],
    as_json: JsonOption = False,
) -> None:
    """Give up a lost book or log on purpose, so that a new one may begin."""
    from tarebook.workspace import modes, store

    workspace = require_workspace()
    is_mode_log = file.resolve() == modes.log_path(workspace).resolve()
    marked = file.resolve() in [path.resolve() for path in store.begun_stores(workspace)]
    if not (is_mode_log or marked or (file.is_file() and file.suffix in (".sqlite", ".db"))):
        raise TarebookError(f"{file} is not a book, journal or log. Nothing was changed.")
    kept = modes.start_again(workspace) if is_mode_log else store.start_again(workspace, file)
    text = f"{file} starts again." + (f" What was there is now {kept}." if kept else "")
    show({"path": file, "kept": kept}, text, as_json=as_json)
