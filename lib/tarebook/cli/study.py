"""`tarebook study`."""

from pathlib import Path
from typing import Annotated

import typer

from tarebook.cli.app import DataOption, JsonOption, OfflineOption, SpecArgument, app, show


@app.command()
def study(
    spec: SpecArgument,
    data: DataOption = None,
    factors: Annotated[
        list[Path] | None, typer.Option(help="A file of Fama-French returns; may be repeated.")
    ] = None,
    cash_rate: Annotated[Path | None, typer.Option(help="A file of rates for cash.")] = None,
    open_holdout: Annotated[
        bool, typer.Option("--open-holdout", help="Also run the held-out days. Goes on record.")
    ] = False,
    workers: Annotated[int | None, typer.Option(min=1, help="Processes on this machine.")] = None,
    scheduler: Annotated[str | None, typer.Option(help="A dask scheduler's address.")] = None,
    note: Annotated[str, typer.Option(help="A line on where the data came from.")] = "",
    offline: OfflineOption = False,
    as_json: JsonOption = False,
) -> None:
    """Study a spec out of sample, and publish the report."""
    from tarebook.report.publish import publish
    from tarebook.workspace.folders import require_workspace

    given = {
        "spec": spec,
        "data": data,
        "factors": [str(path) for path in factors or ()],
        "cash_rate": cash_rate and str(cash_rate),
        "open_holdout": open_holdout,
        "note": note,
        "workers": scheduler or workers,
        "offline": offline,
    }
    # The study runs in its notebook, where relative paths must mean what they do here.
    report, facts, text = publish(
        require_workspace(),
        "study",
        {name: value for name, value in given.items() if value},
        name=f"study-{Path(spec).name.removesuffix('.toml')}",
        folder=Path.cwd(),
    )
    show(facts | {"report": report}, f"{text}\n\nReport: {report}", as_json=as_json)
