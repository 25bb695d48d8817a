"""`tarebook demo`."""

from contextlib import chdir
from functools import partial
from pathlib import Path
from typing import Annotated

import typer

from tarebook.cli.app import JsonOption, app, show
from tarebook.errors import TarebookError

# The study goes last: it has the most backtests, and by then the driver may be compiled.
NOTEBOOKS = ("backtest", "costs", "tour", "study")
# A year before the README's own rehearsal, so that its week opens with the user's book alone.
REHEARSED_SPEC, REHEARSED_DAYS = "sample_trend", ("2021-09-01", "2021-12-28")


@app.command()
def demo(
    folder: Annotated[
        Path | None, typer.Argument(help="A workspace to make or use; by default, this one.")
    ] = None,
    as_json: JsonOption = False,
) -> None:
    """Run the whole loop on the sample, offline: backtest, study, rehearse, replay, publish."""
    from tarebook.data.specs import load_plan
    from tarebook.report.daily import page_name
    from tarebook.report.publish import INDEX, publish
    from tarebook.report.runner import shared_kernel
    from tarebook.shadow.rehearsal import rehearse
    from tarebook.shadow.replay import replay
    from tarebook.shadow.store import REHEARSAL, book_path, read_book
    from tarebook.workspace.folders import find_workspace
    from tarebook.workspace.starter import STARTER, init_workspace
    from tarebook.workspace.trials import private_ledger

    here = None if folder else find_workspace()
    workspace = here or init_workspace(folder or Path("tarebook-demo"))
    with chdir(workspace.root), private_ledger(), shared_kernel(workspace.root) as kernel:
        typer.echo("Rehearsing the daily cycle, and replaying it.", err=True)
        book = book_path(workspace, "demo", REHEARSAL)
        book.unlink(missing_ok=True)
        plan = load_plan(STARTER / "research" / "specs" / f"{REHEARSED_SPEC}.toml")
        days = rehearse(plan, "sample", book, *REHEARSED_DAYS, offline=True)
        if (replayed := replay(book)).exit_code:
            differences = "\n".join(replayed.differences)
            raise TarebookError(f"The rehearsal does not replay.\n{differences}")
        # The shipped copies, as the workspace's own may have been changed to need a network.
        shipped, run = STARTER / "notebooks", partial(publish, workspace, kernel=kernel)
        given, page = {"book": str(book.resolve())}, page_name(read_book(book))
        reports = [run(shipped / "daily.ipynb", given, name=page).path]
        for name in NOTEBOOKS:
            typer.echo(f"Running the {name} notebook.", err=True)
            reports.append(run(shipped / f"{name}.ipynb").path)
    index = workspace.reports / INDEX
    show(
        {"index": index, "reports": reports, "book": book, "days_replayed": len(days)},
        f"Published {len(reports)} reports, and replayed {len(days)} rehearsed days exactly.\n"
        f"Open {index}",
        as_json=as_json,
    )
