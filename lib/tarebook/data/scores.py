"""The store of analysts' dated opinions, and their scores as a market's fields."""

import hashlib
import json
import sqlite3
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, closing, suppress
from dataclasses import dataclass, field, replace
from datetime import date, datetime
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from pydantic import BaseModel, Field
from sqlite_utils import Database, Migrations

from tarebook import clock
from tarebook.calendar import MAX_DAILY_SPACING
from tarebook.clock import stamp
from tarebook.errors import DataError
from tarebook.market.market import Finding, Market
from tarebook.text import listed
from tarebook.workspace.files import read_toml
from tarebook.workspace.folders import Workspace, here, require_workspace
from tarebook.workspace.spec import Spec
from tarebook.workspace.store import open_store, transaction

FILE = "scores.sqlite"
# After a series' name, this leaves out the dates that its model may remember.
CLEAN = "/clean"
# A model with no known cutoff may remember any date.
NO_CUTOFF = "9999-12-31"
# This series needs no API key, but has a cutoff too: it was trained on headlines published in 2021.
FINANCE_SENTIMENT, FINANCE_SENTIMENT_CUTOFF = "finance_sentiment", "2021-12-31"
OLD_AFTER_DAYS = 10
# In the kind of a finding, this joins a series' name to the user's files that its scores rest on.
FROM_FILES = " from "
migrations = Migrations("score store")


@migrations()
def create_scores(db: Database) -> None:
    db.execute(
        "CREATE TABLE series (name TEXT PRIMARY KEY, role TEXT, tag TEXT, model TEXT, "
        "prompts TEXT, masked INTEGER)"
    )
    db.execute(
        "CREATE TABLE opinions (series TEXT, symbol TEXT, day TEXT, status TEXT, score REAL, "
        "confidence REAL, action TEXT, reason TEXT, cost_usd REAL, detail TEXT, made_at TEXT)"
    )
    # A failure or abstention leaves room for a score. Every failure is kept, as each may be billed.
    db.execute(
        "CREATE UNIQUE INDEX once ON opinions (series, day, symbol, status) "
        "WHERE status != 'failed'"
    )
    for change in ("UPDATE", "DELETE"):
        db.execute(
            f"CREATE TRIGGER no_{change} BEFORE {change} ON opinions "
            "BEGIN SELECT RAISE(ABORT, 'opinions are never changed'); END"
        )


@migrations()
def index_by_day(db: Database) -> None:
    db.execute("CREATE INDEX by_day ON opinions (day, symbol)")


@migrations()
def add_files(db: Database) -> None:
    """Earlier scores named no source. Evidence that the archive lacks came from a user's file."""
    db.execute("ALTER TABLE opinions ADD COLUMN files TEXT NOT NULL DEFAULT ''")
    folder, fetched = Path(db.execute("PRAGMA database_list").fetchone()[2]).parent, set()
    address = f"{(folder / 'evidence.sqlite').absolute().as_uri()}?mode=ro"
    with suppress(sqlite3.Error), closing(sqlite3.connect(address, uri=True)) as archive:
        query = "SELECT iif(subject = '', kind, item) FROM records WHERE kind IN ('news', 'macro')"
        fetched = {text for (text,) in archive.execute(query)}

    def is_own(role: str, text: str) -> bool:
        if role == "sentiment":
            return text not in fetched
        kind = "news" if "market headlines" in text else "macro"
        return kind not in fetched or "as later revised" in text

    db.conn.create_function("is_own", 2, is_own)
    trigger = db.table("opinions").triggers_dict["no_UPDATE"]
    db.execute("DROP TRIGGER no_UPDATE")
    db.execute(
        """UPDATE opinions SET files = 'news_files or macro_files' WHERE (series, day, symbol) IN (
            SELECT reader.name, day, symbol FROM opinions JOIN series AS one ON one.name = series
            JOIN series AS reader USING (tag) WHERE one.role IN ('sentiment', 'macro')
            AND reader.role IN (one.role, 'fusion', 'debate') AND EXISTS (
                SELECT 1 FROM json_each(detail, '$.evidence')
                WHERE is_own(one.role, json_extract(value, '$[1]'))))"""
    )
    db.execute(trigger)


@dataclass(frozen=True)
class ScoreSeries:
    """One source of opinions. With no `model` it is the role's keyless rule."""

    role: str
    tag: str = ""
    model: str = ""
    prompts: Mapping[str, str] = field(default_factory=dict)
    masked: bool = True

    @cached_property
    def name(self) -> str:
        """Changes with the model or any prompt, so a spec that names it pins both."""
        name = f"{self.role}.{self.tag}" if self.tag else self.role
        if not self.model:
            return name
        wording = json.dumps([self.prompts, self.masked], sort_keys=True).encode()
        return f"{name}@{self.model}#{hashlib.sha256(wording).hexdigest()[:8]}"


class _Cutoffs(BaseModel):
    """The one table of research/llm.toml that a backtest needs."""

    cutoffs: dict[str, date] = Field(default_factory=dict)


def training_cutoff(workspace: Workspace, series: ScoreSeries) -> str:
    """The last date whose outcome the series' model may have been trained on; "" if it has none."""
    if not series.model:
        return FINANCE_SENTIMENT_CUTOFF if series.role == FINANCE_SENTIMENT else ""
    path = workspace.research / "llm.toml"
    cutoffs = read_toml(path, _Cutoffs).cutoffs if path.exists() else {}
    return str(cutoffs.get(series.model, NO_CUTOFF))


def _open(workspace: Workspace, *, create: bool = False) -> AbstractContextManager[Database]:
    return open_store(workspace.home / FILE, migrations, workspace=workspace, create=create)


def save_opinions(
    workspace: Workspace, series: Iterable[ScoreSeries], rows: Iterable[Mapping[str, Any]]
) -> None:
    """Add opinions, each with every column but `made_at`. A score that is already stored stays."""
    with _open(workspace, create=True) as db, transaction(db):
        for one in series:
            values = [one.name, one.role, one.tag, one.model, json.dumps(one.prompts), one.masked]
            db.conn.execute("INSERT OR IGNORE INTO series VALUES (?, ?, ?, ?, ?, ?)", values)
        made_at = stamp(clock.now())
        db.conn.executemany(
            "INSERT OR IGNORE INTO opinions VALUES (:series, :symbol, :day, :status, :score, "
            ":confidence, :action, :reason, :cost_usd, :detail, :made_at, :files)",
            ({"files": "", **row, "made_at": made_at} for row in rows),
        )


def stored_series(workspace: Workspace) -> dict[str, ScoreSeries]:
    with _open(workspace) as db:
        return {
            name: ScoreSeries(role, tag, model, json.loads(prompts), bool(masked))
            for name, role, tag, model, prompts, masked in db.execute(
                "SELECT * FROM series ORDER BY rowid"
            )
        }


def find_series(workspace: Workspace, name: str) -> ScoreSeries:
    known = stored_series(workspace)
    if name.removesuffix(CLEAN) not in known:
        raise DataError(
            f"There are no stored scores called {name!r}; `tarebook analyze` makes them. "
            f"Stored so far: {', '.join(sorted(known)) or 'none'}."
        )
    return known[name.removesuffix(CLEAN)]


def read_opinions(
    workspace: Workspace,
    symbols: Sequence[str] | None = None,
    first: str = "",
    last: str = "9999",
    *,
    details: bool = False,
) -> pd.DataFrame:
    """For each day, symbol and series, its score or else its latest try, and the cost of all."""
    # Beside max(), SQLite takes the plain columns from the row that has that maximum.
    query = f"""SELECT day, symbol, series, status, score, confidence, action, reason,
        total(cost_usd) AS cost_usd, {"detail, files," * details}
        max(rowid + (status = 'scored') * 1e15) AS rank FROM opinions
        WHERE day BETWEEN :first AND :last
        AND (:all OR symbol IN (SELECT value FROM json_each(:of)))
        GROUP BY day, symbol, series ORDER BY (SELECT rowid FROM series WHERE name = series)"""
    values = {"first": first, "last": last, "all": symbols is None, "of": json.dumps(symbols)}
    with _open(workspace) as db:
        return pd.read_sql(query, db.conn, params=values).drop(columns="rank")


def series_read(spec: Spec) -> list[str]:
    """The stored series that a spec reads: every parameter called `scores`, and its grid's."""
    named = [sleeve.params.get("scores") for sleeve in spec.sleeve]
    named += [
        value
        for key, values in spec.study.grid.items()
        if key.rpartition(".")[2] == "scores"
        for value in values
    ]
    own = spec.scores or {}
    return list(dict.fromkeys(x for x in named if isinstance(x, str) and x not in own))


def with_scores(
    market: Market,
    names: str | Iterable[str],
    *,
    made_by: datetime | pd.DatetimeIndex | None = None,
    workspace: Workspace | None = None,
) -> Market:
    """The market with stored series as fields, which are NaN on the days that have no score.

    Each call reads the store again, but never replaces a score that the user gave `tb.load`.
    `made_by` leaves out what was stored after that moment, or after each day's own.

        tb.backtest("score_pick", tb.with_scores(market, "fusion"), params={"scores": "fusion"})
    """
    days = market.dates.astype(str)
    for name in [names] if isinstance(names, str) else names:
        # A saved market carries its scores to places that have no such series.
        carried = name in market.scores and made_by is None
        carried = carried and name.removesuffix(CLEAN) not in stored_series(workspace or here())
        if carried or name in market.own_scores:
            continue
        workspace = workspace or require_workspace()
        series = find_series(workspace, name)
        after = training_cutoff(workspace, series) if name.endswith(CLEAN) else ""
        # Naming "failed" changes no row, but lets SQLite use the partial index.
        query = (
            "SELECT symbol, day, score, made_at, files FROM opinions "
            "WHERE series = ? AND status != 'failed' AND status = 'scored' AND day > ?"
        )
        with _open(workspace) as db:
            rows = pd.read_sql(query, db.conn, params=[series.name, after])
        if made_by is not None:
            deadlines = pd.Series(made_by, days).reindex(rows.day).array
            rows = rows[pd.to_datetime(rows.made_at, utc=True) <= deadlines]
        table = rows.pivot(index="day", columns="symbol", values="score")
        table = table.reindex(index=days, columns=list(market.symbols))
        values = {**market.scores, name: np.array(table, float, order="C")}
        # What was found at an earlier reading goes with that reading's scores.
        others = tuple(x for x in market.findings if x.series != name)
        found = *_findings(workspace, series, name, table), *_made_afterwards(name, rows, market)
        market = replace(market, scores=values, findings=others)
        market = market.noting(*(replace(x, series=name) for x in found))
    return market


def _findings(
    workspace: Workspace, series: ScoreSeries, name: str, table: pd.DataFrame
) -> Iterator[Finding]:
    if not table.tail(OLD_AFTER_DAYS).count().any():
        last = table.last_valid_index()
        end = f"end on {last}" if last else "cover none of these symbols and dates"
        message = f"The scores of {name} {end}. Without scores, a rule makes no decision."
        day = np.datetime64(last) + OLD_AFTER_DAYS if last else None
        yield Finding("warning", "old scores", message, date=day)
    if count := table[table.index <= training_cutoff(workspace, series)].count().sum():
        yield Finding("warning", "contaminated", contamination(workspace, series, count))


def _made_afterwards(name: str, rows: pd.DataFrame, market: Market) -> Iterator[Finding]:
    """Whatever a file's dates say, a score made by the day that it trades on knew no later day."""
    trades_on = np.append(market.dates[1:], market.dates[-1] + MAX_DAILY_SPACING)
    deadlines = pd.Series(trades_on.astype(str), market.dates.astype(str))
    rows = rows[(rows.files != "") & rows.symbol.isin(market.symbols)]
    late = rows.files[rows.made_at.str[:10] > deadlines.reindex(rows.day).array]
    if files := listed(sorted({file for text in late.unique() for file in text.splitlines()})):
        message = (
            f"{len(late):,} scores of {name} were made afterwards from your {files}. "
            "tarebook cannot check a file's dates, or whether its figures were later revised."
        )
        yield Finding("warning", name + FROM_FILES + files, message)


def contamination(workspace: Workspace, series: ScoreSeries, count: int) -> str:
    cutoff = training_cutoff(workspace, series)
    why = f"they are dated on or before its training cutoff, {cutoff}"
    fix = f'"{series.name}{CLEAN}" leaves them out'
    if cutoff == NO_CUTOFF:
        why = f"no training cutoff is known for {series.model}"
        fix = "Give it under [cutoffs] in research/llm.toml"
    return f"{count:,} scores of {series.name} are contaminated: {why}. {fix}."
