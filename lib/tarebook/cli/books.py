"""`tarebook status` and `tarebook replay`."""

import sys
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import asdict
from pathlib import Path
from typing import Annotated

import typer

from tarebook.cli.app import BookOption, JsonOption, app, show
from tarebook.errors import TarebookError
from tarebook.workspace.folders import find_workspace, require_workspace

_NO_BOOK: dict = {
    "days": 0,
    "nav": None,
    "expected_nav": None,
    "criteria": [],
    "criteria_met": False,
    "attention": [],
}


@app.command()
def status(
    book: BookOption = None,
    check: Annotated[
        bool,
        typer.Option("--check", help="Exit 1 if a cycle is overdue or anything needs attention."),
    ] = False,
    as_json: JsonOption = False,
) -> None:
    """Show the mode, and each book against its expected NAV and its exit criteria."""
    from tarebook.shadow import alerts, store
    from tarebook.shadow.status import read_status
    from tarebook.workspace.modes import HALTED, Mode, current_mode
    from tarebook.workspace.spec import read_spec
    from tarebook.workspace.store import begun_stores, is_begun

    workspace, mode, paths = find_workspace(), Mode(), _books(book)
    books, errors = [], list[str]()
    with _noting(errors):
        mode = current_mode(workspace) if workspace else mode
    for path in paths:
        with _noting(errors):
            books.append(read_status(path))
    waiting, retired = list[str](), set[Path]()
    if workspace and book is None:
        awaited = alerts.books_awaited(workspace)
        for spec in workspace.spec_paths:
            # A spec that cannot be read is reported by the cycle that tries it.
            with suppress(TarebookError):
                file, path = read_spec(spec), store.book_path(workspace, spec.stem)
                if "shadow" in file.spec.model_fields_set and not file.spec.shadow:
                    retired.add(path)
                elif file.spec.shadow and path not in {*paths, *awaited}:
                    waiting += map(str, alerts.never_tried(file))
        for path in (path for path in awaited if path not in retired):
            waiting += map(str, alerts.never_begun(path))
        for path in begun_stores(workspace):
            with _noting(errors):
                is_begun(workspace, path)
    each, errors = [entry.as_dict() for entry in books], list(dict.fromkeys(errors))
    # Another book's figures must not stand in for those of a first one that is damaged.
    first = each[0] if books and books[0].path == paths[0] else _NO_BOOK
    # Nobody is waiting on a rehearsal or a retired spec, unless they ask about its book.
    watched = [x for x in books if book or (x.kind != store.REHEARSAL and x.path not in retired)]
    needs = bool(errors or waiting or mode.mode == HALTED or any(x.attention for x in watched))
    result = {"mode": mode.mode, "override": mode.override, **first, "needs_attention": needs}
    parts = map(repr, books) if paths else ["There is no book yet. `tarebook shadow` starts one."]
    text = "\n\n".join(["\n".join([*mode.lines, *(f"! {line}" for line in waiting)]), *parts])
    show(result | {"books": each, "not_begun": waiting, "errors": errors}, text, as_json=as_json)
    if errors:
        raise TarebookError("\n".join(errors))
    if check and needs:
        raise typer.Exit(1)


@app.command()
def replay(
    date: Annotated[str | None, typer.Argument(help="YYYY-MM-DD. By default, every day.")] = None,
    book: BookOption = None,
    decide: Annotated[
        bool, typer.Option("--decide", help="Also recompute the targets from the kept data.")
    ] = False,
    as_json: JsonOption = False,
) -> None:
    """Rebuild recorded days. Exits 0 if they match, 1 if they differ, 2 if none is recorded."""
    from tarebook.shadow import replay as replays

    found = {}
    errors: list[str] = []
    with _noting(errors):
        for path in _books(book):
            with _noting(errors):
                found[path] = replays.replay(path, date, date, decide)
    total, lines = replays.Replay(), []
    for path, each in found.items():
        total.days += each.days
        total.differences += each.differences
        total.notes += each.notes
        if each.days or each.differences:
            verdict = "DIFFERS" if each.differences else "matches"
            lines.append(f"{path} {verdict}. Days replayed: {each.days:,}.")
            lines += [f"  {line}" for line in each.differences + each.notes]
    if not lines:
        lines = [f"No run was replayed for {date}." if date else "No run was replayed."]
    # Exit 1 is kept for a book that differs, and 0 is not given while one went unread.
    code = replays.NOTHING_RECORDED if errors and not total.differences else total.exit_code
    books = {str(path): each.exit_code for path, each in found.items()}
    result = {**asdict(total), "exit_code": code, "books": books, "errors": errors}
    show(result, "\n".join(lines), as_json=as_json)
    for error in dict.fromkeys(errors):
        print(f"Error: {error}", file=sys.stderr)
    raise typer.Exit(code)


@contextmanager
def _noting(errors: list[str]) -> Iterator[None]:
    """One book's trouble must not hide the others."""
    try:
        yield
    except (TarebookError, OSError) as error:
        errors.append(str(error))


def _books(book: Path | None) -> list[Path]:
    from tarebook.shadow.store import find_book, list_books

    return [find_book(book, find_workspace())] if book else list_books(require_workspace())
