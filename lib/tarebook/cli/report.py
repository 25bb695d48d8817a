"""`tarebook report`."""

from datetime import timedelta
from pathlib import Path
from typing import Annotated, Any

import typer

from tarebook.cli.app import JsonOption, OfflineOption, app, show
from tarebook.errors import TarebookError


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
    from tarebook.llm.usage import dollars, spending
    from tarebook.report.publish import publish
    from tarebook.report.weekly import gather
    from tarebook.workspace.folders import require_workspace

    workspace, books = require_workspace(), [str(path.resolve()) for path in book or ()]
    weekly = gather(workspace, week, books)
    typer.echo(f"Writing up {weekly.week}...", err=True)
    commentary = _commentary(weekly.facts, offline)
    try:
        month, usage, _ = spending(workspace, weekly.week.monday, weekly.week.monday + timedelta(6))
        cost = dollars(sum(row["cost_usd"] for row in usage))
        spent = {"usage": usage, "lines": [f"Spent in this week: {cost}.", *str(month).split("\n")]}
    except TarebookError as error:
        spent = {"usage": [], "lines": [f"The spend cannot be read. {error}"]}
    handed = {"week": str(weekly.week), "books": books, "spend": spent, "commentary": commentary}
    path = publish(workspace, "weekly", handed, name=f"weekly-{weekly.week}", markdown=True).path
    result = {
        **handed,
        "answer": weekly.answer,
        "html": path,
        "markdown": path.with_suffix(".md"),
        "books": [_plain(one) for one in weekly.books],
        "unreadable": weekly.faults,
    }
    lines = [weekly.answer, *weekly.faults, f"Report: {path}"]
    if commentary["why"]:
        lines.insert(-1, f"No commentary: {commentary['why']}")
    show(result, "\n".join(lines), as_json=as_json)


def _commentary(facts: str, offline: bool) -> dict[str, str]:
    from tarebook.llm import commentary

    try:
        reply = commentary(facts, offline=offline)
    except TarebookError as error:
        return {"text": "", "model": "", "why": str(error)}
    return {"text": reply.text, "model": reply.link, "why": ""}


def _plain(book: Any) -> dict[str, Any]:
    returns = book.returns if book.has_closes else [None] * 3
    return {
        "name": book.status.name,
        "kind": book.status.kind,
        **dict(zip(("return", "expected_return", "equal_weight_return"), returns, strict=True)),
        "sleeves": book.sleeves,
        "trades": len(book.fills),
        "cost": book.fills.cost.sum(),
        "replay": {"days": book.replay.days, "differences": book.replay.differences},
        "incidents": book.incidents,
        "criteria": [criterion._asdict() for criterion in book.status.criteria],
    }
