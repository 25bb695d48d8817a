"""The store of dated opinions. It imports no LLM."""

import hashlib
import json
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from datetime import datetime
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd
from sqlite_utils import Database, Migrations

from tarebook import clock
from tarebook.clock import stamp
from tarebook.errors import DataError
from tarebook.market.market import Finding, Market
from tarebook.workspace.agent_settings import read_cutoff
from tarebook.workspace.folders import Workspace, require_workspace
from tarebook.workspace.spec import Spec
from tarebook.workspace.store import open_store, transaction

# After a series' name, this leaves out the dates that its model may remember.
CLEAN = "/clean"
# A model with no known cutoff may remember any date.
NO_CUTOFF = "9999-12-31"
OLD_AFTER_DAYS = 10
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


@contextmanager
def _open(workspace: Workspace) -> Iterator[Database]:
    with open_store(workspace.home / "scores.sqlite", migrations) as db:
        yield db


def save_opinions(
    workspace: Workspace, series: Iterable[ScoreSeries], rows: Iterable[Mapping[str, Any]]
) -> None:
    """Add opinions, each with every column but `made_at`. A score that is already stored stays."""
    with _open(workspace) as db, transaction(db):
        for one in series:
            values = [one.name, one.role, one.tag, one.model, json.dumps(one.prompts), one.masked]
            db.conn.execute("INSERT OR IGNORE INTO series VALUES (?, ?, ?, ?, ?, ?)", values)
        made_at = stamp(clock.now())
        db.conn.executemany(
            "INSERT OR IGNORE INTO opinions VALUES (:series, :symbol, :day, :status, :score, "
            ":confidence, :action, :reason, :cost_usd, :detail, :made_at)",
            ({**row, "made_at": made_at} for row in rows),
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


def read_scores(
    workspace: Workspace, name: str, columns: str = "*", first: str = "", last: str = "9999"
) -> pd.DataFrame:
    """A series' scores from `first` to `last`, without its abstentions and failures."""
    with _open(workspace) as db:
        # The first condition looks idle, but lets SQLite use the partial index.
        return pd.read_sql(
            f"SELECT {columns} FROM opinions "
            "WHERE series = ? AND status != 'failed' AND status = 'scored' AND day BETWEEN ? AND ?",
            db.conn,
            params=[name, first, last],
        )


def read_opinions(workspace: Workspace, symbol: str, day: str = "") -> list[dict[str, Any]]:
    """Each series' score, or else its latest attempt, on `day` or the symbol's newest date."""
    with _open(workspace) as db:
        newest = "SELECT MAX(day) FROM opinions WHERE symbol = ? AND day <= ?"
        day = db.execute(newest, [symbol, day or "9999"]).fetchone()[0]
        query = (
            "SELECT * FROM opinions WHERE symbol = ? AND day = ? ORDER BY status = 'scored', rowid"
        )
        return list({row["series"]: row for row in db.query(query, [symbol, day])}.values())


def scored_symbols(workspace: Workspace) -> list[str]:
    with _open(workspace) as db:
        return [row[0] for row in db.execute("SELECT DISTINCT symbol FROM opinions ORDER BY 1")]


def read_spend(workspace: Workspace, name: str) -> pd.Series:
    """Dollars by the date that was analysed, failed attempts included."""
    with _open(workspace) as db:
        query = "SELECT day, SUM(cost_usd) FROM opinions WHERE series = ? GROUP BY day"
        return pd.Series(dict(db.execute(query, [name]).fetchall()), dtype=float)


def remembered_through(workspace: Workspace, series: ScoreSeries) -> str:
    """The last date whose outcome the series' model may have been trained on."""
    if not series.model:
        return ""
    return str(read_cutoff(workspace, series.model) or NO_CUTOFF)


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


def _findings(series: ScoreSeries, table: pd.DataFrame, remembered: str) -> Iterator[Finding]:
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
