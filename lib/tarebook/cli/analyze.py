"""`tarebook analyze`."""

from collections.abc import Iterator
from typing import Annotated, Any

import typer

from tarebook.cli.app import DataOption, JsonOption, OfflineOption, app, show
from tarebook.text import counted

# With more symbols than this, only the counts are printed.
MAX_SYMBOLS_SHOWN = 10


@app.command()
def analyze(
    context: typer.Context,
    symbols: Annotated[list[str] | None, typer.Argument(help="By default, all in --data.")] = None,
    universe: Annotated[str | None, typer.Option(help="A name in research/universes.")] = None,
    spec: Annotated[str | None, typer.Option(help="Collect what this spec reads.")] = None,
    data: DataOption = None,
    on: Annotated[str | None, typer.Option(help="A close to analyse; by default the last.")] = None,
    through: Annotated[str | None, typer.Option(help="The last date of a range.")] = None,
    every: Annotated[str, typer.Option(help="Over a range: day, week or month.")] = "day",
    model: Annotated[
        str | None, typer.Option(help='Also ask PROVIDER:MODEL, or "default" from llm.toml.')
    ] = None,
    role: Annotated[
        list[str] | None,
        typer.Option(help="What the model does: an analyst, fusion (the default), debate, probe."),
    ] = None,
    mask: Annotated[bool, typer.Option(help="Hide names and dates from the model.")] = True,
    tag: Annotated[str, typer.Option(help="Start new series, named ROLE.TAG.")] = "",
    max_cost: Annotated[
        float, typer.Option(min=0, help="The most that this run may spend, in dollars.")
    ] = 1.0,
    estimate: Annotated[
        bool, typer.Option("--estimate", help="Only tell the cost and the days it takes.")
    ] = False,
    offline: OfflineOption = False,
    as_json: JsonOption = False,
) -> None:
    """Ask the analysts about symbols, and store their dated scores."""
    from tarebook.agents.jobs import analyze
    from tarebook.agents.opinions import FAILED, SCORED, WAITING, opinions

    options = {name: value for name, value in context.params.items() if name != "as_json"}
    table = analyze(**options, quiet=True)
    if estimate:
        return show(table._asdict(), str(table), as_json=as_json)
    about, table.attrs = table.attrs, {}
    views = table.action.where(table.status == SCORED, table.status)
    counts = views.groupby(table.series, sort=False).value_counts()
    latest = opinions(list(table.symbol.unique()), about["last"])
    latest = latest[latest.series.isin(table.series)].set_index("series")
    result = about | {
        "series": {name: counts[name].to_dict() for name in table.series.unique()},
        "latest": {symbol: rows.to_dict("index") for symbol, rows in latest.groupby("symbol")},
    }
    few = about["days"] == 1 and len(result["latest"]) <= MAX_SYMBOLS_SHOWN
    lines = [about["data"], *(_in_full(latest) if few else _counted(result)), ""]
    lines += [f"- {note}" for note in about["notes"]]
    # A headline or reply must not be able to drive the terminal.
    text = "\n".join("".join(filter(str.isprintable, line)) for line in lines)
    show(result, text.rstrip(), as_json=as_json)
    answered = table.series[table.status == SCORED]
    unanswered = table.status.isin([FAILED, WAITING]) & ~table.series.isin(answered)
    raise typer.Exit(int(unanswered.any() and not about["resume_at"]))


def _in_full(latest: Any) -> Iterator[str]:
    for symbol, rows in latest.groupby("symbol"):
        yield from ["", f"{symbol} at the close of {rows.date.iloc[0]:%Y-%m-%d}"]
        shown = rows[["score", "confidence"]].copy()
        shown.insert(0, "view", rows.action.where(rows.action != "", rows.status))
        counts = "evidence: " + rows.evidence.map(len).astype(str)
        shown["basis"] = rows.reason.str[:100].where(rows.reason != "", counts)
        yield from [*_aligned(shown, {"score": "{:+.2f}"}), ""]
        items = dict.fromkeys(item for evidence in rows.evidence for item in evidence)
        yield from (f"  {item.id} ({item.public}) {item.text}" for item in items)
        for name, reply in (pair for said in rows.said for pair in said.items()):
            for claim in reply.get("claims", ()):
                yield f"  {name}: {claim['text']} [{', '.join(claim['evidence'])}]"


def _counted(result: dict[str, Any]) -> list[str]:
    import pandas as pd

    kinds = ["buy", "hold", "sell", "abstained", "failed", "waiting"]
    counts = pd.DataFrame(result["series"], kinds).T.fillna(0).astype(int).rename_axis("series")
    size = f"{counted(len(result['latest']), 'symbol')}, {counted(result['days'], 'date')}"
    return ["", f"{size}, {result['first']} to {result['last']}", *_aligned(counts, {})]


def _aligned(table: Any, formats: dict[str, str]) -> list[str]:
    from tarebook.display import as_cells

    cells = as_cells(table.reset_index(), formats)
    rows = [cells.columns, *cells.to_numpy()]
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    return ["  " + "  ".join(map(str.ljust, row, widths)).rstrip() for row in rows]
