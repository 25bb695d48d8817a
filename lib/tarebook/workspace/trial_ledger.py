"""The trial ledger: every variant tried, every opening of a holdout and every study."""

import json
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from sqlite_utils import Database, Migrations

from tarebook.workspace.store import open_store, transaction

migrations = Migrations("trial ledger")
BLOCK_TRIALS = 500
# In this order, symbols are compared once a ground and not once a trial.
_BY_GROUND = "grounds CROSS JOIN trials ON ground = grounds.key"
_NOW = "DEFAULT (strftime('%Y-%m-%dT%H:%M:%SZ'))"
# As in loading, brk.b is BRK-B.
_SPELLED = "upper(replace(value, '.', '-'))"
_SHARES_A_SYMBOL = f"""EXISTS (SELECT 1 FROM json_each(symbols)
    WHERE {_SPELLED} IN (SELECT {_SPELLED} FROM json_each(:symbols))) AND simulated = :simulated"""


@migrations()
def m001_tables(db: Database) -> None:
    # Arrays are little-endian, and come last so that a listing never reads them.
    for table in (
        """grounds (key TEXT PRIMARY KEY, fingerprint TEXT, source TEXT, simulated INTEGER,
            symbols TEXT, first_day TEXT, last_day TEXT, days BLOB, benchmark BLOB)""",
        f"""trials (id INTEGER PRIMARY KEY, key TEXT UNIQUE, ground TEXT REFERENCES grounds,
            recorded_at TEXT {_NOW}, rule TEXT, code TEXT, params TEXT, settings TEXT,
            opened INTEGER, measures TEXT, checksum TEXT, returns BLOB)""",
        "unfinished (sweep TEXT, variant TEXT, trial TEXT, PRIMARY KEY (sweep, variant))",
        f"openings (at TEXT {_NOW}, rule TEXT, symbols TEXT, simulated INTEGER, last_day TEXT)",
        f"studies (id INTEGER PRIMARY KEY, at TEXT {_NOW}, spec TEXT, promise TEXT, pins TEXT, "
        "result TEXT)",
    ):
        db.execute(f"CREATE TABLE {table}")
    db.execute("CREATE INDEX trials_by_ground ON trials (ground, opened)")


@migrations()
def m002_series(db: Database) -> None:
    db.execute(
        f"CREATE TABLE series (name TEXT, symbols TEXT, simulated INTEGER, first_day TEXT, "
        f"last_day TEXT, recorded_at TEXT {_NOW}, PRIMARY KEY (name, symbols))"
    )


class Ground(NamedTuple):
    """What trials that share data, dates and a benchmark have in common."""

    key: str
    fingerprint: str
    source: str
    simulated: bool
    symbols: Sequence[str]
    days: np.ndarray
    benchmark: np.ndarray


class Trial(NamedTuple):
    """`checksum` is that of the daily `returns`. `opened` is whether it opened a holdout."""

    key: str
    rule: str
    code: str
    params: str
    settings: str
    opened: bool
    measures: Mapping[str, float]
    checksum: str
    returns: np.ndarray


class Activity(NamedTuple):
    """`total` is the trials by the last day. A study is (day, spec, JSON or None if unfinished)."""

    new: int
    total: int
    studies: list[tuple]
    openings: list[tuple]


@dataclass(frozen=True)
class Ledger:
    path: Path

    def record(self, ground: Ground, trials: Mapping[str, Trial], sweep: str | None = None) -> None:
        """Add those not yet there. A `sweep` can find them again, by label, until it finishes."""
        span = (json.dumps(list(ground.symbols)), str(ground.days[0]), str(ground.days[-1]))
        arrays = (ground.days.astype("<i8").tobytes(), _bytes(ground.benchmark))
        rows = (
            (ground.key, *x[:6], json.dumps(x.measures), x.checksum, _bytes(x.returns))
            for x in trials.values()
        )
        with self._writing() as db:
            db.execute(
                "INSERT OR IGNORE INTO grounds VALUES (?,?,?,?,?,?,?,?,?)",
                (*ground[:4], *span, *arrays),
            )
            db.conn.executemany(
                f"INSERT OR IGNORE INTO trials (ground, {', '.join(Trial._fields)}) "
                "VALUES (?,?,?,?,?,?,?,?,?,?)",
                rows,
            )
            if sweep:
                done = ((sweep, label, trial.key) for label, trial in trials.items())
                db.conn.executemany("INSERT OR REPLACE INTO unfinished VALUES (?,?,?)", done)

    def unfinished(self, sweep: str) -> dict[str, tuple[np.ndarray, dict[str, float]]]:
        """The returns and measures of each variant that an interrupted sweep ran, by label."""
        sql = "SELECT variant, returns, measures FROM unfinished JOIN trials ON key = trial"
        rows = self._rows(f"{sql} WHERE sweep = ?", [sweep])
        return {label: (np.frombuffer(x, "<f8"), json.loads(more)) for label, x, more in rows}

    def finish(self, sweep: str) -> None:
        with self._writing() as db:
            db.execute("DELETE FROM unfinished WHERE sweep = ?", [sweep])

    def active_returns(self, ground: Ground, own: set[str]) -> Iterator[np.ndarray]:
        """Each overlapping trial's lead over its own benchmark on `ground`'s days, else zero.

        They come in blocks of columns. Those on `ground` with a checksum in `own` are left out.
        """
        span = {"first": str(ground.days[0]), "last": str(ground.days[-1])}
        found = self._rows(
            f"SELECT id, ground, checksum FROM {_BY_GROUND} WHERE {_SHARES_A_SYMBOL} "
            "AND first_day <= :last AND last_day >= :first ORDER BY id",
            _about(ground.symbols, ground.simulated) | span,
        )
        ids = [
            number for number, key, checksum in found if key != ground.key or checksum not in own
        ]
        for at in range(0, len(ids), BLOCK_TRIALS):
            block, current = ids[at : at + BLOCK_TRIALS], None
            active = np.zeros((len(block), len(ground.days)))
            rows = self._rows(
                "SELECT days, benchmark, returns FROM trials JOIN grounds ON ground = grounds.key "
                "WHERE id IN (SELECT value FROM json_each(?)) ORDER BY id",
                [json.dumps(block)],
            )
            for lead, (days, benchmark, returns) in zip(active, rows, strict=True):
                if days != current:
                    current, theirs = days, np.frombuffer(days, "<i8").astype(ground.days.dtype)
                    _, here, there = np.intersect1d(ground.days, theirs, return_indices=True)
                lead[here] = (np.frombuffer(returns, "<f8") - np.frombuffer(benchmark, "<f8"))[
                    there
                ]
            yield active.T

    def record_series(
        self, name: str, symbols: Iterable[str], simulated: bool, first: str, last: str
    ) -> None:
        """Note that a prompt and model were tried, or widen the dates on which they were."""
        with self._writing() as db:
            db.execute(
                "INSERT INTO series (name, symbols, simulated, first_day, last_day) "
                "VALUES (:name, :symbols, :simulated, :first, :last) ON CONFLICT DO UPDATE "
                "SET first_day = min(first_day, :first), last_day = max(last_day, :last)",
                _about(symbols, simulated) | {"name": name, "first": first, "last": last},
            )

    def untested_series(self, ground: Ground | None = None) -> list[dict[str, str]]:
        """The prompts and models that no backtest stands for: all, or those on `ground`."""
        near, where = "TRUE", {}
        if ground is not None:
            near = f"{_SHARES_A_SYMBOL} AND first_day <= :last AND last_day >= :first"
            where = _about(ground.symbols, ground.simulated)
            where |= {"first": str(ground.days[0]), "last": str(ground.days[-1])}
        # The opening quote and the prompts' hash, which ends a name, make the match exact.
        tested = f"SELECT 1 FROM {_BY_GROUND} WHERE {near} AND instr(params, '\"' || series.name)"
        rows = self._rows(
            "SELECT name, min(recorded_at), min(first_day), max(last_day) FROM series "
            f"WHERE {near} AND NOT EXISTS ({tested}) GROUP BY name ORDER BY min(rowid)",
            where,
        )
        names = ("series", "recorded_at", "first_day", "last_day")
        return [dict(zip(names, row, strict=True)) for row in rows]

    def listing(self) -> list[dict[str, Any]]:
        """Every trial, oldest first, without its returns."""
        names = "id, recorded_at, rule, code, params, settings, first_day, last_day, source, "
        names += "fingerprint, symbols, opened, measures"
        sql = f"SELECT {names} FROM trials JOIN grounds ON ground = grounds.key ORDER BY id"
        trials = [dict(zip(names.split(", "), row, strict=True)) for row in self._rows(sql)]
        for trial in trials:
            trial |= {key: json.loads(trial[key]) for key in ("params", "settings", "symbols")}
            trial |= {"opened": bool(trial["opened"]), **json.loads(trial.pop("measures"))}
        return trials

    def record_opening(self, rule: str, symbols: Iterable[str], simulated: bool, day: str) -> None:
        """Note a look at held-out days, up to `day`."""
        with self._writing() as db:
            db.execute(
                "INSERT INTO openings (rule, symbols, simulated, last_day) "
                "VALUES (:rule, :symbols, :simulated, :day)",
                _about(symbols, simulated) | {"rule": rule, "day": day},
            )

    def looks(self, symbols: Iterable[str], simulated: bool, day: str) -> tuple[list[str], int]:
        """When days from `day` on were opened, and how many trials saw them without opening."""
        where, near = _about(symbols, simulated) | {"day": day}, _SHARES_A_SYMBOL
        near += " AND last_day >= :day"
        times = self._rows(f"SELECT at FROM openings WHERE {near} ORDER BY rowid", where)
        trials = f"FROM {_BY_GROUND}"
        (seen,) = next(
            self._rows(f"SELECT count(*) {trials} WHERE {near} AND NOT opened", where), [0]
        )
        return [at for (at,) in times], seen

    def register(self, spec: str, promise: Mapping[str, Any], pins: str) -> tuple[int, list[dict]]:
        """Note a study before it runs. Gives its number, and the spec's earlier promises."""
        with self._writing() as db:
            earlier = db.execute("SELECT DISTINCT promise FROM studies WHERE spec = ?", [spec])
            promises = [json.loads(text) for (text,) in earlier]
            sql = "INSERT INTO studies (spec, promise, pins) VALUES (?,?,?)"
            return db.execute(sql, [spec, json.dumps(promise), pins]).lastrowid or 0, promises

    def conclude(self, study: int, result: Mapping[str, Any]) -> None:
        with self._writing() as db:
            db.execute("UPDATE studies SET result = ? WHERE id = ?", [json.dumps(result), study])

    def latest_study(self, pins: str) -> dict[str, Any] | None:
        """The newest finished study of exactly this spec, code, universe and costs."""
        sql = "SELECT result FROM studies WHERE pins = ? AND result IS NOT NULL ORDER BY id DESC"
        return next((json.loads(result) for (result,) in self._rows(sql, [pins])), None)

    def activity(self, first: str, last: str) -> Activity:
        """What was entered on the days from `first` to `last`."""
        span, during = [first, last], "WHERE date(at) BETWEEN ? AND ? ORDER BY rowid"
        counts = "SELECT total(recorded_at >= ?), count(*) FROM trials WHERE date(recorded_at) <= ?"
        ((new, total),) = self._rows(counts, span)
        studies = self._rows(f"SELECT date(at), spec, result FROM studies {during}", span)
        openings = self._rows(f"SELECT date(at), rule FROM openings {during}", span)
        return Activity(int(new), total, list(studies), list(openings))

    @contextmanager
    def _writing(self) -> Iterator[Database]:
        with open_store(self.path, migrations) as db, transaction(db):
            yield db

    def _rows(self, sql: str, values: Any = ()) -> Iterator[tuple]:
        if self.path.exists():
            with open_store(self.path, migrations) as db:
                yield from db.conn.execute(sql, values)


def _about(symbols: Iterable[str], simulated: bool) -> dict[str, Any]:
    return {"symbols": json.dumps(list(symbols)), "simulated": simulated}


def _bytes(values: np.ndarray) -> bytes:
    return values.astype("<f8", copy=False).tobytes()
