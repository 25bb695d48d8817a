"""A book's file: its tables, the hash chain over them, and what one run writes."""

import hashlib
import json
from collections.abc import Iterable, Iterator, Sequence
from contextlib import AbstractContextManager, suppress
from itertools import count
from math import inf
from pathlib import Path
from typing import Any

from sqlite_utils import Database, Migrations

from tarebook.errors import TarebookError
from tarebook.shadow.cycle import Result
from tarebook.shadow.records import Inputs, State
from tarebook.workspace.folders import Workspace
from tarebook.workspace.store import StoreError, open_store

KINDS = FORWARD, PAPER, REHEARSAL = "forward", "paper", "rehearsal"
OK, MISSED, FAILED, CRASHED = "ok", "missed", "failed", "crashed"
# The frozen backtest and equal weight keep ledgers of their own, in tables with these prefixes.
EXPECTED, EQUAL = "expected_", "equal_"

migrations = Migrations("book")


def _columns(text: str, real: str = "") -> dict[str, type]:
    return dict.fromkeys(text.split(), str) | dict.fromkeys(real.split(), float)


_FILLS = _columns("date symbol", "quantity price cost")
_LEDGER = {
    "actions": _columns("date symbol reason", "ratio per_share shares cash"),
    "closes": _columns("date traded_on", "nav cost timing corrected"),
}
_BACKTEST = {"fills": _FILLS, **_LEDGER, "states": _columns("date targets state")}
# Each row of these names the run that wrote it. A row of `fills` belongs to a run by its date.
_OF_A_RUN = {
    "seed": _columns("date code criteria calendar every sleeves", "seed"),
    "snapshots": _columns(
        "date positions unfilled cuts state", "cash nav traded_value quoted_value slippage"
    ),
    **_LEDGER,
    **{prefix + name: _BACKTEST[name] for prefix in (EXPECTED, EQUAL) for name in _BACKTEST},
}
_RUN = {"id": int, "fills": int} | _columns(
    "date at outcome message rebalance due targets before inputs "
    "spec code data source history_sha256 history_first history_last",
    "seed expected_nav",
)


@migrations()
def create_tables(db: Database) -> None:
    db.create_table("book", _columns("name kind head"))
    db.create_table("cycle_inputs", _RUN | {"hash": str}, pk="id").create_index(["date"])
    db.create_table("fills", _FILLS).create_index(["date"])
    for name, columns in _OF_A_RUN.items():
        db.create_table(name, {"cycle": int} | columns).create_index(["cycle"])


def book_path(workspace: Workspace, name: str, kind: str = FORWARD) -> Path:
    folder = workspace.home / "books"
    return (folder if kind == FORWARD else folder / kind) / f"{name}.sqlite"


def list_books(workspace: Workspace, kinds: Iterable[str] = KINDS) -> list[Path]:
    """Leaves out a file whose first run was killed before it wrote anything."""
    folders = (book_path(workspace, "any", kind).parent for kind in kinds)
    paths = [path for folder in folders for path in sorted(folder.glob("*.sqlite"))]
    return [path for path in paths if not is_blank(path)]


def retire(book: Path, kind: str) -> Path:
    """Move a book, whole, into earlier/ beside it. The next run seeds a new one."""
    if not book.is_file() or is_blank(book):
        raise TarebookError(f"There is no book at {book} to restart.")
    with read_book(book) as db:
        if name_and_kind(db)[1] != kind:
            raise TarebookError(f"{book} is not a {kind} book. It was left untouched.")
    folder = book.parent / "earlier"
    folder.mkdir(exist_ok=True)
    names = (folder / f"{book.stem}-{number}{book.suffix}" for number in count(1))
    return book.rename(next(path for path in names if not path.exists()))


def is_blank(path: Path) -> bool:
    with suppress(StoreError), read_book(path) as db:
        tables = {"book", "cycle_inputs", "snapshots"} & set(db.table_names())
        return not any(db.execute(f"SELECT 1 FROM {table}").fetchone() for table in tables)
    return False


def read_book(path: Path) -> AbstractContextManager[Database]:
    if not path.is_file():
        raise TarebookError(f"There is no book at {path}. `tarebook shadow` starts one.")
    return open_store(path, migrations, read_only=True)


def read_inputs(path: Path, first: str | None = None, last: str | None = None) -> Iterator[Inputs]:
    """What each good run from `first` to `last` was served."""
    with read_book(path) as db:
        query = "SELECT inputs FROM cycle_inputs WHERE outcome = ? AND date BETWEEN ? AND ?"
        texts = db.execute(query, [OK, str(first or "0"), str(last or "9")]).fetchall()
    return (Inputs.model_validate_json(text) for (text,) in texts)


def name_and_kind(db: Database) -> tuple[str, str]:
    """Both are empty until the book's first run."""
    return db.execute("SELECT name, kind FROM book").fetchone() or ("", "")


def first_day(db: Database) -> str:
    return db.execute("SELECT date FROM seed").fetchone()[0]


def last_state(db: Database, table: str = "snapshots") -> State | None:
    row = db.execute(f"SELECT state FROM {table} ORDER BY rowid DESC LIMIT 1").fetchone()
    return row and State.model_validate_json(row[0])


def next_id(db: Database) -> int:
    return db.execute("SELECT coalesce(max(id), 0) + 1 FROM cycle_inputs").fetchone()[0]


def insert(db: Database, table: str, rows: Sequence[dict[str, Any]]) -> None:
    """Plain SQL: `insert_all` reads the schema on every call, which would triple a day's cost."""
    if rows:
        query = f"INSERT INTO {table} ({', '.join(rows[0])}) VALUES (:{', :'.join(rows[0])})"
        db.conn.executemany(query, rows)


def write_ledger(db: Database, cycle: int, result: Result, prefix: str = "") -> None:
    """A run's fills, actions and closes, in the book's tables or those of its expected NAV."""
    own, day = {"cycle": cycle}, result.state.day
    fills = [{"date": day, **fill._asdict(), **(own if prefix else {})} for fill in result.fills]
    entries = []
    for symbol, shares, cash, reason, action in result.entries:
        date, _, ratio, per_share = action or (day, symbol, None, None)
        said = {"date": date, "symbol": symbol, "ratio": ratio, "per_share": per_share}
        entries.append(own | said | {"shares": shares, "cash": cash, "reason": reason})
    insert(db, f"{prefix}fills", fills)
    insert(db, f"{prefix}actions", entries)
    insert(db, f"{prefix}closes", [own | close._asdict() for close in result.closes])


def write_result(db: Database, cycle: int, inputs: Inputs, result: Result) -> None:
    """Everything that follows from a run's inputs. Replay writes it again, and compares."""
    state, traded, quoted, slippage = result.state, 0.0, 0.0, 0.0
    for symbol, quantity, price, cost in result.fills:
        traded += abs(quantity) * price
        quote = inputs.quotes.get(symbol)
        if quote and quote.bid and quote.ask:
            quoted += abs(quantity) * price
            slippage += quantity * (price - (quote.bid + quote.ask) / 2) + cost
    snapshot = {
        **{"cycle": cycle, "date": state.day, "cash": state.cash, "nav": state.nav},
        **{"traded_value": traded, "quoted_value": quoted, "slippage": slippage},
        "positions": json.dumps(state.positions),
        "unfilled": ", ".join(result.unfilled),
        "cuts": json.dumps(result.cuts),
        "state": state.model_dump_json(),
    }
    write_ledger(db, cycle, result)
    insert(db, "snapshots", [snapshot])


def written(
    db: Database, cycle: int, date: str, fills: int, tables: Iterable[str] = _OF_A_RUN
) -> dict[str, list[dict[str, Any]]]:
    """The rows that one run wrote: its fills, and those of `tables`."""
    earlier = "SELECT coalesce(sum(fills), 0) FROM cycle_inputs WHERE date = ?1 AND id < ?2"
    where = f"date = ?1 ORDER BY rowid LIMIT CAST(?3 AS INT) OFFSET CAST(({earlier}) AS INT)"
    rows = {"fills": _select(db, "fills", _FILLS, where, [date, cycle, fills]) if fills else []}
    for table in tables:
        rows[table] = _select(db, table, _OF_A_RUN[table], "cycle = ? ORDER BY rowid", [cycle])
    return rows


def append_run(db: Database, **values: Any) -> None:
    """Add a run, after the rows that it wrote, and seal them all onto the chain."""
    insert(db, "cycle_inputs", [{"id": (cycle := next_id(db)), "fills": 0} | values])
    (run,) = _select(db, "cycle_inputs", _RUN, "id = ?", [cycle])
    name, kind, head = db.execute("SELECT name, kind, head FROM book").fetchone()
    head = _seal([name, kind, head], run, written(db, cycle, run["date"], run["fills"]))
    db.execute("UPDATE cycle_inputs SET hash = ? WHERE id = ?", [head, cycle])
    db.execute("UPDATE book SET head = ?", [head])


def broken_links(db: Database, first: float = -inf) -> Iterator[str]:
    """Each sign that a row was edited, added or deleted, from run `first` on."""
    books = db.execute("SELECT name, kind, head FROM book").fetchall()
    name, kind, head = books[0] if len(books) == 1 else (None, None, None)
    earlier = db.execute("SELECT hash FROM cycle_inputs WHERE id = ?", [first - 1]).fetchone()
    previous, counts = earlier[0] if earlier else None, dict.fromkeys(["fills", *_OF_A_RUN], 0)
    for run in _select(db, "cycle_inputs", [*_RUN, "hash"], "id >= ? ORDER BY id", [first]):
        sealed, rows = run.pop("hash"), written(db, run["id"], run["date"], run["fills"])
        if _seal([name, kind, previous], run, rows) != sealed:
            yield f"{run['date']}: run {run['id']} was edited, or rows in or before it deleted."
        previous = sealed
        counts = {table: rows_seen + len(rows[table]) for table, rows_seen in counts.items()}
    if previous != head:
        yield "The last run is not the one that the book ends with: rows were deleted or added."
    for table, rows_seen in counts.items() if first == -inf else ():
        if extra := db[table].count - rows_seen:
            yield f"{table} has {extra:,} rows that belong to no recorded run."


def _select(db: Database, table: str, columns: Iterable[str], where: str, values: list) -> list:
    rows = db.conn.execute(f"SELECT {', '.join(columns)} FROM {table} WHERE {where}", values)
    return [dict(zip(columns, row, strict=True)) for row in rows]


def _seal(link: list, run: dict[str, Any], rows: dict[str, list]) -> str:
    return hashlib.sha256(json.dumps([link, run, rows], default=repr).encode()).hexdigest()
