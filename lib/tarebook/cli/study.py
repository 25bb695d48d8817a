"""`tarebook study`."""

from pathlib import Path
from typing import Annotated

import typer

from tarebook.cli.app import DataOption, JsonOption, OfflineOption, SpecArgument, app, show


@app.command()
def study(
    spec: SpecArgument,
    data: DataOption = None,
    factors: Annotated[Path | None, typer.Option(help="A file of Fama-French returns.")] = None,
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
    from tempfile import TemporaryDirectory

    from tarebook.data import studies
    from tarebook.report.publish import publish
    from tarebook.workspace.folders import require_workspace

    workspace, pool = require_workspace(), scheduler or workers
    done = studies.study(
        spec,
        data,
        factors=factors,
        cash_rate=cash_rate,
        open_holdout=open_holdout,
        workers=pool,
        offline=offline,
    )
    typer.echo("Writing the report.", err=True)
    # Computed here, where progress and errors reach the terminal; the notebook only shows it.
    with TemporaryDirectory() as folder:
        saved = Path(folder) / "study.pickle"
        done.save(saved)
        given = {"spec": done.name, "data": data, "note": note, "computed": str(saved)}
        report = publish(workspace, "study", given, name=f"study-{done.name}")
    show(done.to_dict() | {"report": report}, f"{done!r}\n\nReport: {report}", as_json=as_json)
