"""`tarebook report`."""

from pathlib import Path
from typing import Annotated

import typer

from tarebook.cli.app import JsonOption, OfflineOption, app, show


@app.command()
def report(
    week: Annotated[
        str, typer.Option(help="Such as 2021-W23, or a day in it. By default, yesterday's.")
    ] = "",
    book: Annotated[
        list[Path] | None,
        typer.Option(exists=True, dir_okay=False, help="A book kept outside the workspace."),
    ] = None,
    offline: OfflineOption = False,
    as_json: JsonOption = False,
) -> None:
    """Publish the weekly write-up, as HTML and Markdown."""
    from tarebook.report.publish import publish
    from tarebook.report.weekly import choose_week
    from tarebook.workspace.folders import require_workspace

    workspace, books = require_workspace(), [str(path.resolve()) for path in book or ()]
    week = str(choose_week(workspace, week, books))
    typer.echo(f"Writing up {week}...", err=True)
    given = {"week": week, "books": books, "ask_model": True, "offline": offline}
    path, facts, text = publish(workspace, "weekly", given, name=f"weekly-{week}", markdown=True)
    result = facts | {"html": path, "markdown": path.with_suffix(".md")}
    show(result, f"{text}\nReport: {path}", as_json=as_json)
