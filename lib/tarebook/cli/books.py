"""`tarebook status` and `tarebook replay`."""

import sys
from dataclasses import asdict
from pathlib import Path
from typing import Annotated

import typer

from tarebook.cli.app import JsonOption, app, show
from tarebook.cli.shadow import BookOption
from tarebook.errors import TarebookError
from tarebook.workspace.folders import find_workspace, require_workspace

_NO_BOOK: dict = {"days": 0, "nav": None, "expected_nav": None, "criteria": []}


@app.command()
def status(book: BookOption = None, as_json: JsonOption = False) -> None:
    """Show the mode, and each book against its expected NAV and its exit criteria."""
    from tarebook.shadow.display import as_text
    from tarebook.shadow.status import read_status
    from tarebook.workspace.modes import Mode, current_mode

    workspace = find_workspace()
    mode = current_mode(workspace) if workspace else Mode()
    books, errors = [], []
    for path in _books(book):
        try:
            books.append(read_status(path))
        except TarebookError as error:
            errors.append(str(error))
    each = [entry.as_dict() for entry in books]
    result = {"mode": mode.mode, "override": mode.override, **(each or [_NO_BOOK])[0]}
    empty = ["There is no book yet. `tarebook shadow` starts one."] * (not books and not errors)
    text = "\n\n".join(["\n".join(mode.lines), *map(as_text, books), *empty])
    show(result | {"books": each, "errors": errors}, text, as_json=as_json)
    if errors:
        raise TarebookError("\n".join(errors))


@app.command()
def replay(
    date: Annotated[str | None, typer.Argument(help="By default, every day.")] = None,
    book: BookOption = None,
    decide: Annotated[
        bool, typer.Option("--decide", help="Also recompute the targets from the kept data.")
    ] = False,
    as_json: JsonOption = False,
) -> None:
    """Rebuild recorded days. Exits 0 if they match, 1 if they differ, 2 if none is recorded."""
    from tarebook.shadow import replay as replays

    try:
        found = {path: replays.replay(path, date, date, decide) for path in _books(book)}
    except (TarebookError, OSError) as error:
        # Exit 1 is kept for a book that differs.
        print(f"Error: {error}", file=sys.stderr)
        raise typer.Exit(replays.NOTHING_RECORDED) from None
    total, lines = replays.Replay(), []
    for path, each in found.items():
        total.days += each.days
        total.differences += each.differences
        total.notes += each.notes
        if each.days or each.differences:
            verdict = "DIFFERS" if each.differences else "matches"
            lines.append(f"{path} {verdict}. Days replayed: {each.days:,}.")
            lines += [f"  {line}" for line in each.differences + each.notes]
    text = "\n".join(lines) or f"No run is recorded{f' for {date}' if date else ''}."
    books = {str(path): each.exit_code for path, each in found.items()}
    show({**asdict(total), "exit_code": total.exit_code, "books": books}, text, as_json=as_json)
    raise typer.Exit(total.exit_code)


def _books(book: Path | None) -> list[Path]:
    from tarebook.shadow.store import list_books

    return [book] if book else list_books(require_workspace())
