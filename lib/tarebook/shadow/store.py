"""A book's file: its tables, the rows that a run writes, and the hash chain over them."""

import hashlib
import json
import os
import zlib
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping
from functools import cached_property
from itertools import islice
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from sqlite_utils import Database, Migrations

from tarebook.errors import TarebookError
from tarebook.shadow import formats
from tarebook.shadow.day import Adjustment, BookState, Inputs, Result
from tarebook.workspace.folders import Workspace, find_workspace
from tarebook.workspace.store import StoreError, StoreLost, begun_stores, is_begun, open_store

KINDS = FORWARD, PAPER, REHEARSAL = "forward", "paper", "rehearsal"
KIND_ENDINGS = tuple(f"-{kind}" for kind in KINDS)
OK, MISSED, FAILED, CRASHED = "ok", "missed", "failed", "crashed"
# The frozen backtest and equal weight are recorded in tables with these prefixes.
EXPECTED, EQUAL = "expected_", "equal_"
RUNS = "cycle_inputs"
SQLITE_HEADER = b"SQLite format 3"

Row = dict[str, Any]
Rows = dict[str, list[Row]]
migrations = Migrations("book")


class BookError(TarebookError):
    """A book whose rows were changed after they were written."""


def _columns(text: str, real: str = "") -> dict[str, type]:
    return dict.fromkeys(text.split(), str) | dict.fromkeys(real.split(), float)


# A format lists, in order, the columns that a run's hash covers. Never edit one, or stored runs
# would fail their hashes. To store more, add a migration and a new format.
_FILLS = _columns("date symbol", "quantity price cost")
_LEDGER = {
    "actions": _columns("date symbol reason", "ratio per_share shares cash"),
    "closes": _columns("date traded_on", "nav cost timing corrected"),
}
_BACKTEST = {"fills": _FILLS, **_LEDGER, "states": _columns("date targets state")}
_FORMAT_1 = {
    RUNS: {"id": int, "fills": int}
    | _columns(
        "date at outcome message rebalance due targets before inputs "
        "spec code data source history_sha256 history_first history_last",
        "seed expected_nav",
    ),
    "fills": _FILLS,
    "seed": _columns("date code criteria calendar every sleeves", "seed"),
    "snapshots": _columns(
        "date positions unfilled cuts state", "cash nav traded_value quoted_value slippage"
    ),
    **_LEDGER,
    **{prefix + name: _BACKTEST[name] for prefix in (EXPECTED, EQUAL) for name in _BACKTEST},
}
_ADDED_IN_2 = {
    RUNS: {"format": int} | _columns("version context memory"),
    "seed": _columns("terms"),
    "expected_closes": _columns("", "interest"),
    "costs": _columns("date symbol basis", "value paid"),
    "forward_returns": _columns("date", "strategy benchmark cash"),
}
_FORMAT_2 = {x: _FORMAT_1.get(x, {}) | _ADDED_IN_2.get(x, {}) for x in _FORMAT_1 | _ADDED_IN_2}
# A run of format 1 has no number.
_SEALED = {None: _FORMAT_1, 2: _FORMAT_2}
_TABLES = list(_SEALED[formats.FORMAT])


@migrations()
def create_tables(db: Database) -> None:
    db.create_table("book", _columns("name kind head"))
    db.create_table(RUNS, _FORMAT_1[RUNS] | {"hash": str}, pk="id").create_index(["date"])
    db.create_table("fills", _FILLS).create_index(["date"])
    for name in list(_FORMAT_1)[2:]:
        db.create_table(name, {"cycle": int} | _FORMAT_1[name]).create_index(["cycle"])


@migrations()
def add_format_2(db: Database) -> None:
    for name, columns in _ADDED_IN_2.items():
        if name not in _FORMAT_1:
            db.create_table(name, {"cycle": int})
        for column, kind in columns.items():
            db.table(name).add_column(column, kind)


class BookFile:
    """A book's rows as they were read, by table. With no `db` it is a book not yet begun."""

    def __init__(self, db: Database | None = None, after: Mapping[str, int] = {}) -> None:
        self.tables: Rows = {name: [] for name in ["book", *_TABLES]}
        for name in self.tables.keys() & (db.table_names() if db else ()):
            query = f"SELECT * FROM {name} WHERE rowid > ? ORDER BY rowid"
            rows = db.execute(query, [after.get(name, -np.inf)])  # type: ignore[union-attr]
            columns = [column[0] for column in rows.description]
            self.tables[name] = [dict(zip(columns, row, strict=True)) for row in rows]
        about = self.tables["book"][0] if len(self.tables["book"]) == 1 else {}
        self.name, self.kind, self.head = (about.get(key) for key in ("name", "kind", "head"))
        self.runs, self.seed = self.tables[RUNS], next(iter(self.tables["seed"]), {})
        self.good_runs = [run for run in self.runs if run.get("outcome") == OK]

    @cached_property
    def state(self) -> BookState | None:
        """The book after its last good run."""
        if not self.good_runs:
            return None
        state = formats.load_state(self.tables["snapshots"][-1]["state"])
        state.memory = next((x["memory"] for x in self.good_runs[::-1] if x.get("memory")), "")
        return state

    @cached_property
    def inputs(self) -> list[Inputs]:
        """What each good run was served."""
        return [formats.load_inputs(run["inputs"]) for run in self.good_runs]

    @property
    def prices(self) -> pd.DataFrame:
        """Each symbol's official closes, as the book was first told them."""
        return pd.DataFrame.from_dict(self._closes[0], "index", float).sort_index()

    def trusted_closes(self, symbol: str) -> Iterator[tuple[str, float]]:
        """Newest first, without those that were carried because the vendor's was in doubt."""
        closes, doubted = self._closes
        for date in reversed(closes):
            if symbol in closes[date] and symbol not in doubted[date]:
                yield date, closes[date][symbol]

    @cached_property
    def _closes(self) -> tuple[dict[str, dict[str, float]], dict[str, set[str]]]:
        return formats.load_closes(run["inputs"] for run in self.good_runs)

    def frame(self, table: str) -> pd.DataFrame:
        return pd.DataFrame(self.tables[table], columns=list(_SEALED[formats.FORMAT][table]))

    def written(self) -> Iterator[tuple[Row, Rows]]:
        """Each run, and the rows that it wrote. A fill belongs to a run by its date."""
        by_run: dict[Any, Rows] = defaultdict(lambda: defaultdict(list))
        for table in _TABLES[2:]:
            for row in self.tables[table]:
                by_run[row.get("cycle")][table].append(row)
        by_date = defaultdict(list)
        for fill in self.tables["fills"]:
            by_date[fill.get("date")].append(fill)
        unclaimed = {date: iter(fills) for date, fills in by_date.items()}
        for run in self.runs:
            rows, count = by_run[run.get("id")], run.get("fills")
            if isinstance(count, int) and count > 0:
                rows["fills"] = list(islice(unclaimed.get(run.get("date"), ()), count))
            yield run, rows

    def seal(self, run: Row, rows: Rows, previous: str | None) -> str:
        """The hash of the one before, and of the values that were stored for this run."""
        sealed = sealed_columns(run)
        own = {column: run.get(column) for column in sealed[RUNS]}
        values: dict[str, Any] = dict.fromkeys(list(sealed)[1:], ())
        for table in values.keys() & rows.keys():
            values[table] = [{x: row.get(x) for x in sealed[table]} for row in rows[table]]
        text = json.dumps([[self.name, self.kind, previous], own, values], default=repr)
        return hashlib.sha256(text.encode()).hexdigest()

    def broken_links(self) -> Iterator[str]:
        """Each sign that a row was edited, added or deleted."""
        previous, unclaimed = None, {table: len(self.tables[table]) for table in _TABLES[1:]}
        for run, rows in self.written():
            if self.seal(run, rows, previous) != run.get("hash"):
                date, number = run.get("date"), run.get("id")
                yield f"{date}: run {number} was edited, or rows in or before it deleted."
            previous = run.get("hash")
            for table in rows:
                unclaimed[table] -= len(rows[table])
        if previous != self.head:
            yield "The last run is not the one that the book ends with: rows were deleted or added."
        for table, count in unclaimed.items():
            if count:
                yield f"{table} has {count:,} rows that belong to no recorded run."


def sealed_columns(run: Row) -> dict[str, dict[str, type]]:
    """By table, the columns that a run's hash covers. An unknown format has none."""
    return _SEALED.get(run.get("format"), {RUNS: {}})


def book_path(workspace: Workspace, name: str, kind: str = FORWARD) -> Path:
    folder = workspace.home / "books"
    return (folder if kind == FORWARD else folder / kind) / f"{name}.sqlite"


def outside_mark(workspace: Workspace, book: Path) -> Path | None:
    """Where it is noted that a book was begun. One in the private folder is marked as a store."""
    if book.resolve().is_relative_to(workspace.home.resolve()):
        return None
    place = zlib.crc32(os.fsencode(os.path.relpath(book.resolve(), workspace.root)))
    return workspace.record / "outside" / f"{book.name}-{place:08x}.txt"


def list_books(workspace: Workspace, kinds: Iterable[str] = KINDS) -> list[Path]:
    """Forward books come first. A book that was begun is listed even if its file is gone."""
    begun, paths = begun_stores(workspace), []
    for kind in kinds:
        folder = book_path(workspace, "any", kind).parent
        lost = (path for path in begun if (path.parent, path.suffix) == (folder, ".sqlite"))
        paths += sorted({*folder.glob("*.sqlite"), *lost})
    return paths


def find_book(book: Path | str, workspace: Workspace | None) -> Path:
    """A book by its path, by its spec's name, or by that name and its kind, as in trend-paper."""
    if Path(book).is_file() or workspace is None or Path(book).name != str(book):
        return Path(book)
    named: dict[str, Path] = {}
    for kind in KINDS:
        for path in list_books(workspace, [kind]):
            named.setdefault(path.stem, path)
            named[f"{path.stem}-{kind}"] = path
    if str(book) not in named and (str(book).endswith(KIND_ENDINGS) or not Path(book).suffix):
        known = ", ".join(named) or "none yet, and `tarebook shadow` starts one"
        raise TarebookError(f"There is no book {book}. The workspace has: {known}.")
    return named.get(str(book), Path(book))


def read_book(path: Path | str, workspace: Workspace | None = None, check: bool = True) -> BookFile:
    """All of a book. Unless told not to `check`, one whose rows were edited is an error."""
    path = Path(path)
    if not (path.exists() or (workspace and is_begun(workspace, path))):
        raise TarebookError(f"There is no book at {path}. `tarebook shadow` starts one.")
    try:
        with open_store(path, migrations, read_only=True) as db:
            db.execute("BEGIN")
            book = BookFile(db)
    except StoreLost:
        if _was_a_book(path):
            raise
        raise StoreError(f"{path} is not a tarebook book. It was left untouched.") from None
    if check and (fault := next(book.broken_links(), None)):
        raise BookError(
            f"The book {path} does not add up. {fault} `tarebook replay` lists what differs. "
            "Restore the file from a backup, or start a new book with --restart."
        )
    return book


def _was_a_book(path: Path) -> bool:
    """Whether a file that cannot be read lies where a book was begun, or starts as one does."""
    if workspace := find_workspace(path.parent):
        mark = outside_mark(workspace, path)
        if (mark and mark.exists()) or path.resolve() in map(Path.resolve, list_books(workspace)):
            return True
    with path.open("rb") as file:
        return SQLITE_HEADER.startswith(file.read(len(SQLITE_HEADER)))


def rows_of(result: Result) -> Rows:
    """The rows that follow from a run's inputs. Replay makes them again, and compares."""
    state, day = result.state, result.state.day
    snapshot = {
        "date": day,
        "cash": state.cash,
        "nav": state.nav,
        "positions": formats.as_json(state.positions),
        "unfilled": ", ".join(result.unfilled),
        "cuts": formats.as_json([(*cut[:2], formats.code_of(cut[2])) for cut in result.cuts]),
        "state": formats.dump_state(state),
    }
    return {
        "fills": [{"date": day, **fill._asdict()} for fill in result.fills],
        "snapshots": [snapshot],
        "actions": [action_row(entry, day) for entry in result.entries],
        "closes": [close._asdict() for close in result.closes],
        "costs": [cost._asdict() for cost in result.costs],
    }


def action_row(entry: Adjustment, day: str) -> Row:
    symbol, shares, cash, code, date, ratio, per_share = entry
    action = {"date": date or day, "symbol": symbol, "ratio": ratio, "per_share": per_share}
    return action | {"reason": code, "shares": shares, "cash": cash}


def last_row(db: Database, table: str) -> Row:
    """Empty if the table is."""
    return next(db.query(f"SELECT * FROM {table} ORDER BY rowid DESC LIMIT 1"), {})


def append(db: Database, name: str, kind: str, runs: list[tuple[Row, Rows]]) -> None:
    """Add runs with their rows, and seal onto the chain the values that SQLite then gives back."""
    if not last_row(db, "book"):
        db.execute("INSERT INTO book (name, kind) VALUES (?, ?)", [name, kind])
    ends = {
        x: db.execute(f"SELECT coalesce(max(rowid), 0) FROM {x}").fetchone()[0] for x in _TABLES
    }
    # Rows with the same columns go in by one statement, which is several times faster.
    tables: Rows = defaultdict(list)
    for cycle, (run, rows) in enumerate(runs, ends[RUNS] + 1):
        numbers = {"id": cycle, "format": formats.FORMAT, "fills": len(rows.get("fills", ()))}
        tables[RUNS].append(run | numbers)
        for table, written in rows.items():
            tables[table] += (
                written if table == "fills" else (x | {"cycle": cycle} for x in written)
            )
    for table, rows_to_add in tables.items():
        if columns := sorted(set().union(*rows_to_add)):
            query = (
                f"INSERT INTO {table} ({', '.join(columns)}) VALUES (?{', ?' * len(columns[1:])})"
            )
            db.conn.executemany(query, ([*map(row.get, columns)] for row in rows_to_add))
    new, seals = BookFile(db, ends), []
    for run, rows in new.written():
        new.head = new.seal(run, rows, new.head)
        seals.append((new.head, run["id"]))
    db.conn.executemany(f"UPDATE {RUNS} SET hash = ? WHERE id = ?", seals)
    db.execute("UPDATE book SET head = ?", [new.head])
