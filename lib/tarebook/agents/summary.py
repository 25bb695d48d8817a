"""An analysis in words and plain data, for the command and the dossier."""

from collections.abc import Iterator, Mapping
from dataclasses import asdict
from textwrap import shorten
from typing import Any

import pandas as pd
from tabulate import tabulate

from tarebook.agents.analysis import Analysis
from tarebook.agents.opinions import Opinion
from tarebook.agents.tally import Tally
from tarebook.calendar import as_day
from tarebook.data.scores import (
    NO_CUTOFF,
    ScoreSeries,
    read_opinions,
    remembered_through,
    stored_series,
)
from tarebook.errors import TarebookError
from tarebook.text import counted
from tarebook.workspace.folders import Workspace

# With more symbols than this, only the counts are printed.
MAX_SYMBOLS_SHOWN = 10


def views_table(opinions: Mapping[str, Opinion]) -> pd.DataFrame:
    rows = {
        name: (
            one.action or one.status,
            "" if one.score is None else f"{one.score:+.2f}",
            "" if one.confidence is None else f"{one.confidence:.2f}",
            shorten(one.reason, 100) or f"evidence: {len(one.evidence)}",
        )
        for name, one in opinions.items()
    }
    columns = ["view", "score", "confidence", "basis"]
    return pd.DataFrame.from_dict(rows, "index", columns=columns).rename_axis("series")


def wrappable(name: str) -> str:
    """A series' name with room to break, so that it cannot push a table's figures off the page."""
    return name.replace("@", " @").replace("#", " #")


def evidence_lines(opinions: Mapping[str, Opinion]) -> list[str]:
    items = dict.fromkeys(item for one in opinions.values() for item in one.evidence)
    return [f"{item.id} ({item.public}) {item.text}" for item in items]


def claim_lines(opinion: Opinion) -> list[str]:
    return [
        f"{node}: {claim['text']} [{', '.join(claim['evidence'])}]"
        for node, said in opinion.said.items()
        for claim in said.get("claims", ())
    ]


def dossier(
    workspace: Workspace, symbol: str, on: str
) -> tuple[str, dict[str, Opinion], list[str]]:
    """A symbol's newest date by `on`, its stored opinions, and warnings about them."""
    rows = read_opinions(workspace, symbol, on and str(as_day(on)))
    if not rows:
        raise TarebookError(f"Nothing is stored on {symbol}. Run `tarebook analyze {symbol}`.")
    day, found = rows[0]["day"], {row["series"]: Opinion.from_row(row) for row in rows}
    series = [one for name, one in stored_series(workspace).items() if name in found]
    opinions = {one.name: found[one.name] for one in series if one.role != "probe"}
    answered = [one for one in series if found[one.name].status == "scored"]
    return day, opinions, list(_contamination(workspace, answered, [day]))


def as_data(analysis: Analysis) -> dict[str, Any]:
    return {
        "data": repr(analysis.market),
        "first": analysis.days[0],
        "last": analysis.days[-1],
        "days": len(analysis.days),
        "series": {name: vars(tally) for name, tally in analysis.tallies.items()},
        "latest": {
            symbol: {
                name: asdict(one) | {"evidence": [item._asdict() for item in one.evidence]}
                for name, one in opinions.items()
            }
            for symbol, opinions in analysis.latest.items()
        },
    }


def notes(analysis: Analysis) -> Iterator[str]:
    for series in analysis.series:
        yield from _series_notes(series, analysis.tallies[series.name])
    answered = [one for one in analysis.series if analysis.tallies[one.name].answers]
    yield from _contamination(analysis.workspace, answered, list(map(str, analysis.days)))
    if unlisted := [name for name in analysis.market.symbols if name not in analysis.latest]:
        yield f"Not listed on these dates, so not analysed: {', '.join(unlisted)}."


def _contamination(
    workspace: Workspace, every: list[ScoreSeries], days: list[str]
) -> Iterator[str]:
    for series in {one.model: one for one in every if one.model}.values():
        remembered = remembered_through(workspace, series)
        if count := sum(day <= remembered for day in days):
            known = remembered != NO_CUTOFF
            why = f"is {remembered}" if known else "is not under [cutoffs] in research/llm.toml"
            yield (
                f"Contaminated on {count:,} of {counted(len(days), 'date')}: the training cutoff "
                f'of {series.model} {why}. Those scores cannot earn "beats".'
            )


def _series_notes(series: ScoreSeries, tally: Tally) -> Iterator[str]:
    if series.role == "probe" and (total := tally.answers.total()):
        named = tally.answers["named"]
        yield f"{series.model} named the company in {named} of {total} masked cases."
    elif series.model and tally.near_constant:
        yield f"{series.name} is {tally.near_constant}."
    for reason, count in tally.failures.most_common(1):
        yield (
            f"{series.name} failed on {tally.failures.total():,} of its cases, which a rerun tries "
            f"again. The commonest cause ({count:,}): {shorten(reason, 200)}"
        )
    if tally.outdated:
        yield (
            f"{tally.outdated:,} stored scores of {series.name} were kept, though the evidence now "
            "gives others. --tag NAME starts a new series."
        )


def as_text(analysis: Analysis, remarks: list[str]) -> str:
    days, lines = analysis.days, [repr(analysis.market)]
    if len(days) == 1 and len(analysis.latest) <= MAX_SYMBOLS_SHOWN:
        for symbol, opinions in analysis.latest.items():
            lines += ["", f"{symbol} at the close of {days[0]}", *_aligned(views_table(opinions))]
            lines += ["", *(f"  {line}" for line in evidence_lines(opinions))]
            lines += [f"  {line}" for one in opinions.values() for line in claim_lines(one)]
    else:
        counts = {
            name: {action: tally.answers[action] for action in ("buy", "hold", "sell")}
            | {"abstained": tally.abstained, "failed": tally.failures.total()}
            for name, tally in analysis.tallies.items()
            if not name.startswith("probe")
        }
        size = f"{counted(len(analysis.latest), 'symbol')}, {counted(len(days), 'date')}"
        heading = f"{size}, {days[0]} to {days[-1]}"
        lines += ["", heading, *_aligned(pd.DataFrame(counts).T.rename_axis("series"))]
    lines += ["", *(f"- {remark}" for remark in remarks)]
    # A headline or reply must not be able to drive the terminal.
    return "\n".join("".join(filter(str.isprintable, line)) for line in lines).rstrip()


def _aligned(table: pd.DataFrame) -> list[str]:
    text = tabulate(table, "keys", "plain", disable_numparse=True)
    return [f"  {line}" for line in text.splitlines()]
