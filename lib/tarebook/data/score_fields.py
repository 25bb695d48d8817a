"""Stored scores as fields of a market, with what a reader must know of them."""

from collections.abc import Iterable, Iterator
from dataclasses import replace
from datetime import datetime

import numpy as np
import pandas as pd

from tarebook.clock import stamp
from tarebook.data.scores import (
    CLEAN,
    NO_CUTOFF,
    Series,
    find_series,
    read_scores,
    remembered_through,
)
from tarebook.market.market import Finding, Market
from tarebook.workspace.folders import require_workspace
from tarebook.workspace.spec import Spec

OLD_AFTER_DAYS = 10


def series_read(spec: Spec) -> list[str]:
    """The stored series that a spec reads: every parameter called `scores`, and its grid's."""
    named = [sleeve.params.get("scores") for sleeve in spec.sleeve]
    named += [
        value
        for key, values in spec.study.grid.items()
        if key.rpartition(".")[2] == "scores"
        for value in values
    ]
    return list(dict.fromkeys(name for name in named if isinstance(name, str)))


def with_scores(
    market: Market, names: str | Iterable[str], *, made_by: datetime | None = None
) -> Market:
    """The market with stored series as fields, which are NaN on the days that have no score.

    `made_by` leaves out what was stored after that moment, whatever date it is about.
    """
    for name in [names] if isinstance(names, str) else names:
        if name in market.scores:
            continue
        workspace = require_workspace()
        series = find_series(workspace, name)
        remembered = remembered_through(workspace, series)
        rows = read_scores(workspace, series.name, "symbol, day, score, made_at")
        if name.endswith(CLEAN):
            rows = rows[rows.day > remembered]
        if made_by is not None:
            rows = rows[rows.made_at <= stamp(made_by)]
        table = rows.pivot(index="day", columns="symbol", values="score")
        table = table.reindex(index=market.dates.astype(str), columns=list(market.symbols))
        market = replace(
            market,
            scores={**market.scores, name: np.ascontiguousarray(table.to_numpy(float))},
            findings=(*market.findings, *_findings(series, table, remembered)),
        )
    return market


def _findings(series: Series, table: pd.DataFrame, remembered: str) -> Iterator[Finding]:
    if not table.tail(OLD_AFTER_DAYS).count().any():
        last = table.last_valid_index()
        end = f"end on {last}" if last else "cover none of these symbols and dates"
        message = f"The scores of {series.name} {end}. Without scores, a rule makes no decision."
        day = np.datetime64(last) + OLD_AFTER_DAYS if last else None
        yield Finding("warning", "old scores", message, date=day)
    count = table[table.index <= remembered].count().sum()
    if not count:
        return
    why = f"they are dated on or before the training cutoff of {series.model}, {remembered}"
    fix = f'"{series.name}{CLEAN}" leaves them out'
    if remembered == NO_CUTOFF:
        why = f"no training cutoff is known for {series.model}"
        fix = "Give it under [cutoffs] in research/llm.toml"
    message = f"{count:,} scores of {series.name} are contaminated: {why}. {fix}."
    yield Finding("warning", "contaminated", message)
