"""`tarebook data`: pulls, snapshots, checks and measured costs."""

from dataclasses import asdict
from pathlib import Path
from typing import Annotated

import typer

from tarebook.cli.app import DataOption, JsonOption, OfflineOption, app, show
from tarebook.errors import TarebookError
from tarebook.workspace.folders import here

data = typer.Typer(help="Fetch, check and measure data.", no_args_is_help=True)
app.add_typer(data, name="data")

Symbols = Annotated[
    list[str] | None, typer.Argument(help="By default, all that the workspace's specs name.")
]
SpecsOption = Annotated[list[str] | None, typer.Option("--spec", help="Take this spec's symbols.")]
ColumnsOption = Annotated[
    list[str] | None, typer.Option("--column", help="What a heading means: Schlusskurs=close.")
]
_HEADINGS = {
    "fault": "Faults, which stop a run that includes their symbol",
    "corrected": "Corrected",
    "note": "Notes",
    "warning": "Warnings, which stop nothing",
}


@data.command()
def pull(
    symbols: Symbols = None,
    specs: SpecsOption = None,
    afresh: Annotated[bool, typer.Option("--afresh", help="Ignore stored history.")] = False,
    offline: OfflineOption = False,
    as_json: JsonOption = False,
) -> None:
    """Fetch Yahoo's history into a snapshot, and list revisions."""
    from tarebook.data.yahoo import client as yahoo
    from tarebook.data.yahoo import pulls
    from tarebook.workspace.events import how_to_delist

    wanted, required, nav_tickers = _wanted(symbols, specs)
    only = () if offline else None
    pulled = pulls.pull(here(), wanted, nav_tickers, only=only, afresh=afresh)
    absent = [symbol for symbol in wanted if symbol not in pulled.last_day]
    failures = dict.fromkeys(absent, "nothing is stored") if offline else pulled.failures
    gone = [ticker for ticker, why in failures.items() if why in yahoo.GONE]
    stored = [ticker for ticker in gone if ticker in pulled.last_day]
    # A universe's names and NAV tickers outlive their listings.
    unknown = [ticker for ticker in gone if pulled.snapshot and ticker not in (*stored, *required)]
    revised = pulled.revisions
    lines = ["No snapshot was made."]
    if pulled.snapshot:
        summary = f"{len(pulled.last_day):,} symbols through {max(pulled.last_day.values())}"
        lines = [f"Snapshot {pulled.snapshot}: {summary}.", *(revised or ["Nothing was revised."])]
    if unknown:
        lines.append(f"Left out, as Yahoo does not have them: {', '.join(unknown)}.")
    result = {"snapshot": pulled.snapshot, "last_day": pulled.last_day, "revisions": revised}
    show(result | {"failures": failures}, "\n".join(lines), as_json=as_json)
    if reasons := {ticker: why for ticker, why in failures.items() if ticker not in unknown}:
        advice = "Any stored history was kept. Check the symbols, or pull again later."
        lines = ["Some symbols were not fetched.", *pulls.describe_failures(reasons), advice]
        raise TarebookError("\n".join([*lines, *map(how_to_delist, stored)]))


@data.command("snapshots")
def list_snapshots(as_json: JsonOption = False) -> None:
    """List the snapshots, newest first, and what keeps each."""
    import pandas as pd

    from tarebook.data.yahoo.snapshots import Snapshots

    rows = Snapshots(here()).listing(_named_by_specs())
    empty = "There are no snapshots. Run `tarebook data pull`."
    show(rows, pd.DataFrame(rows).to_string(index=False) if rows else empty, as_json=as_json)


@data.command()
def prune(
    names: Annotated[
        list[str] | None, typer.Argument(help="These too, though runs used them.")
    ] = None,
    keep: Annotated[int, typer.Option(min=0, help="Also spare this many of the newest.")] = 0,
    as_json: JsonOption = False,
) -> None:
    """Delete the snapshots that nothing has used."""
    from tarebook.data.yahoo.snapshots import Snapshots

    snapshots = Snapshots(here())
    pruned, kept = snapshots.prune(_named_by_specs(), keep, names or ()), snapshots.names()
    text = f"Snapshots deleted: {len(pruned):,}. Kept: {len(kept):,}."
    show({"pruned": pruned, "kept": kept}, text, as_json=as_json)


def _named_by_specs() -> dict[str, str]:
    from tarebook.workspace.spec import read_spec

    return {read_spec(path).spec.data: f"research/specs/{path.name}" for path in here().spec_paths}


@data.command()
def check(
    path: Annotated[str, typer.Argument(help='A file or folder, a snapshot, "sample" or "yahoo".')],
    symbols: Annotated[list[str] | None, typer.Option("--symbol", help="Only this one.")] = None,
    universe: Annotated[str | None, typer.Option(help="Only this universe's names.")] = None,
    calendar: Annotated[str, typer.Option(help='An exchange\'s code, or "data".')] = "XNYS",
    prices: Annotated[
        str | None,
        typer.Option(help="as_traded, split_adjusted, total_return, returns or percent_returns."),
    ] = None,
    columns: ColumnsOption = None,
    every_one: Annotated[bool, typer.Option("--all", help="List every finding.")] = False,
    offline: OfflineOption = False,
    as_json: JsonOption = False,
) -> None:
    """Report what is wrong with a data set. Exits 1 if a fault would stop a run."""
    from tarebook.data.load import load
    from tarebook.market.market import grouped

    if wrong := [pair for pair in columns or () if "=" not in pair]:
        raise TarebookError(f"Write --column {wrong[0]} as HEADING=FIELD, as in Schlusskurs=close.")
    market = load(
        path,
        symbols=symbols,
        universe=universe,
        calendar=calendar,
        prices=prices,
        columns=dict(pair.rsplit("=", 1) for pair in columns or ()),
        offline=offline,
    )
    lines, counts = [f"{market!r}."], {}
    for severity, heading in _HEADINGS.items():
        found = [finding for finding in market.findings if finding.severity == severity]
        counts[severity] = len(found)
        each = every_one or severity == "fault"
        messages = [x.message for x in found] if each else grouped(found, "--all lists them")
        lines += ["", f"{heading}:", *(f"- {message}" for message in messages)] if found else []
    sound = not counts["fault"]
    lines += [
        "",
        f"{market.source} {'can be traded' if sound else 'cannot be traded as it is'}. Faults: "
        + "{fault:,}; corrected: {corrected:,}; warnings: {warning:,}.".format(**counts),
    ]
    result = {"data": repr(market), "snapshot": market.snapshot, "sound": sound, "counts": counts}
    findings = [asdict(finding) for finding in market.findings]
    show(result | {"findings": findings}, "\n".join(lines), as_json=as_json)
    raise typer.Exit(0 if sound else 1)


@data.command()
def spreads(
    symbols: Symbols = None,
    specs: SpecsOption = None,
    quotes: Annotated[Path | None, typer.Option(help="A file of bids and asks.")] = None,
    venue: Annotated[str | None, typer.Option(help="The quote file's venue to use.")] = None,
    prices: DataOption = None,
    calendar: Annotated[str, typer.Option(help="The exchange whose hours count.")] = "XNYS",
    name: Annotated[str, typer.Option(help="Write research/costs/NAME.csv.")] = "measured",
    replace: Annotated[bool, typer.Option("--replace", help="Overwrite that table.")] = False,
    offline: OfflineOption = False,
    as_json: JsonOption = False,
) -> None:
    """Measure half-spreads, and write a cost table.

    They come from --quotes, else from the bars of --data, else from Alpaca, else from Yahoo's bars.
    """
    from tarebook.book.costs import SLIPPAGE_BPS
    from tarebook.calendar import get_calendar
    from tarebook.data.costs import alpaca, cost_tables
    from tarebook.data.costs import spreads as measure
    from tarebook.data.load import load

    path = cost_tables.cost_path(name)
    if path.exists() and not replace:
        raise TarebookError(f"{path} exists, and specs may use it. Pass --replace or a new --name.")
    wanted = _wanted(symbols, specs)[0] if symbols or specs or not (quotes or prices) else []
    ignored: dict[str, int] = {}
    if quotes:
        exchange = get_calendar(calendar)
        rows = measure.read_quotes(quotes, exchange, venue)
        wanted = wanted or list(rows["symbol"].unique())
        table, ignored = measure.from_quotes(rows[rows["symbol"].isin(wanted)], exchange)
    elif not (prices or offline) and alpaca.keys():
        table, ignored = measure.from_quotes(measure.sample_alpaca(wanted), get_calendar())
    else:
        market = load(prices or "yahoo", symbols=wanted or None, calendar=calendar, offline=offline)
        table, wanted = measure.from_bars(market), list(market.symbols)
    notes = []
    if counts := ", ".join(f"{count:,} {reason}" for reason, count in ignored.items()):
        notes.append(f"Ignored quotes: {counts}.")
    if lacking := [symbol for symbol in wanted if symbol not in table.index]:
        notes.append(f"Not measured, for want of usable data: {', '.join(lacking)}.")
    if table.empty:
        raise TarebookError("\n".join(["No spread could be measured.", *notes]))
    notes.append(f"cost_bps is the half-spread plus {SLIPPAGE_BPS:g} bps of assumed slippage.")
    if (table["method"] == "estimated").any():
        notes.append(
            "Daily bars cannot resolve a half-spread under some 20 bps, so these estimates "
            "overstate the cost of liquid names. Quotes measure it."
        )
    cost_tables.write_costs(table, path)
    result = {"path": path, "costs": table.to_dict("index"), "ignored": ignored, "lacking": lacking}
    saved = f'Wrote {path}. In a spec: cost_bps = "{name}".'
    show(result, "\n".join([table.round(2).to_string(), "", *notes, saved]), as_json=as_json)


def _wanted(symbols: list[str] | None, specs: list[str] | None) -> tuple[list, list, dict]:
    """The symbols to fetch, those of them that were named one by one, and the funds' NAV tickers.

    With no symbol or spec given, they are those of every spec that uses Yahoo.
    """
    from tarebook.data.specs import load_plan, needs
    from tarebook.workspace.folders import require_workspace

    plans = [load_plan(name) for name in specs or ()]
    if not (symbols or specs):
        every = map(load_plan, require_workspace().spec_paths)
        plans = [plan for plan in every if plan.file.spec.data == "yahoo"]
    required = [symbol.upper() for symbol in symbols or ()]
    wanted = list(required)
    nav_tickers: dict[str, str] = {}
    for plan in plans:
        named, tickers = needs(plan)
        wanted += named
        required += set(named).difference(plan.universe.get("symbols", ()))
        nav_tickers |= tickers
    if not wanted:
        raise TarebookError("No spec names symbols from Yahoo. Name some after the command.")
    return list(dict.fromkeys(wanted)), required, nav_tickers
