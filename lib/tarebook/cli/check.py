"""`tarebook data check`."""

from dataclasses import asdict
from typing import Annotated

import typer

from tarebook.cli.app import JsonOption, OfflineOption, show
from tarebook.cli.data import data


@data.command()
def check(
    path: Annotated[str, typer.Argument(help='A file or folder, a snapshot, "sample" or "yahoo".')],
    symbols: Annotated[list[str] | None, typer.Option("--symbol", help="Only this one.")] = None,
    universe: Annotated[str | None, typer.Option(help="Only this universe's names.")] = None,
    calendar: Annotated[str, typer.Option(help='An exchange\'s code, or "data".')] = "XNYS",
    prices: Annotated[
        str | None, typer.Option(help="as_traded, split_adjusted or total_return.")
    ] = None,
    offline: OfflineOption = False,
    as_json: JsonOption = False,
) -> None:
    """Report what is wrong with a data set. Exits 1 if a fault would stop a run."""
    from tarebook.data.checks import audit
    from tarebook.data.load import load

    market = load(
        path, symbols=symbols, universe=universe, calendar=calendar, prices=prices, offline=offline
    )
    counts = audit.counts(market)
    result = {
        "data": repr(market),
        "snapshot": market.snapshot,
        "sound": not counts["fault"],
        "counts": counts,
        "findings": [asdict(finding) for finding in market.findings],
    }
    show(result, audit.text(market), as_json=as_json)
    raise typer.Exit(1 if counts["fault"] else 0)
