"""`tarebook notebook` and `report`."""

import ast
from pathlib import Path
from typing import Annotated, Any

import typer

from tarebook.cli.app import JsonOption, OfflineOption, app, show
from tarebook.errors import TarebookError


@app.command()
def notebook(
    name: Annotated[str, typer.Argument(help="A notebook's path, or its name in notebooks/.")],
    parameter: Annotated[
        list[str] | None, typer.Option("--parameter", "-p", help="NAME=VALUE; may be repeated.")
    ] = None,
    report: Annotated[str | None, typer.Option(help="The report's name, if not its own.")] = None,
    in_place: Annotated[
        bool, typer.Option("--in-place", help="Save fresh outputs in the notebook instead.")
    ] = False,
    as_json: JsonOption = False,
) -> None:
    """Run a notebook and publish it in reports/."""
    from tarebook.report import runner
    from tarebook.report.publish import publish
    from tarebook.workspace.folders import require_workspace

    workspace = require_workspace()
    parameters = dict(map(_setting, parameter or ()))
    if in_place and parameters:
        raise TarebookError("--in-place runs a notebook on its defaults. Leave out -p.")
    path = runner.find_notebook(workspace, name)
    if in_place and not (path.is_relative_to(workspace.root / "notebooks") or Path(name).is_file()):
        raise TarebookError(f"Run `tarebook init --update` to get today's {path.name} first.")
    typer.echo(f"Running {path.name}", err=True)
    if in_place:
        runner.refresh(path)
    else:
        path = publish(workspace, path, parameters, name=report).path
    show({"path": path}, f"Wrote {path}", as_json=as_json)


def _setting(assignment: str) -> tuple[str, Any]:
    """A value is a Python literal if it can be read as one, and otherwise text."""
    name, equals, text = assignment.partition("=")
    if not equals:
        raise TarebookError(f"Write the parameter {assignment} as NAME=VALUE.")
    try:
        return name, ast.literal_eval(text)
    except (ValueError, SyntaxError):
        return name, text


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
    week = choose_week(workspace, week, books).name
    typer.echo(f"Writing up {week}...", err=True)
    given = {"week": week, "books": books, "ask_model": True, "offline": offline}
    path, facts, text = publish(workspace, "weekly", given, name=f"weekly-{week}", markdown=True)
    result = facts | {"html": path, "markdown": path.with_suffix(".md")}
    show(result, f"{text}\nReport: {path}", as_json=as_json)
