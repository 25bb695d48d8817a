"""The archive of evidence: each record carries the moment at which it became public."""

from bisect import bisect_right
from collections import defaultdict
from collections.abc import Iterable
from datetime import UTC, date, datetime, time
from functools import cache
from operator import attrgetter
from pathlib import Path
from typing import NamedTuple

from sqlite_utils import Database, Migrations

from tarebook import clock
from tarebook.clock import NEW_YORK
from tarebook.workspace.store import open_store, transaction

migrations = Migrations("evidence archive")


class Record(NamedTuple):
    """`subject` is a symbol, or "" for what concerns them all. `public_at` is from `moment`.

    By kind, `item` is a headline ("news"), a series ("macro"), a concept ("fact"), an owner
    ("trade") or a manager ("holding", "report"). `start` to `period` is what was measured.
    """

    kind: str
    subject: str
    public_at: str
    item: str
    source: str
    period: str = ""
    start: str = ""
    unit: str = ""
    value: float | None = None
    price: float | None = None


@migrations()
def create_archive(db: Database) -> None:
    db.execute(
        "CREATE TABLE records (kind TEXT, subject TEXT, public_at TEXT, item TEXT, source TEXT, "
        "period TEXT, start TEXT, unit TEXT, value REAL, price REAL, "
        "PRIMARY KEY (subject, kind, public_at, item, source, period, start, unit)) WITHOUT ROWID"
    )
    db.execute("CREATE TABLE fetches (name TEXT PRIMARY KEY, at TEXT)")


def moment(when: datetime) -> str:
    """UTC as text that sorts. A time with no zone is New York's."""
    zoned = when if when.tzinfo else when.replace(tzinfo=NEW_YORK)
    return zoned.astimezone(UTC).strftime("%Y-%m-%dT%H:%M:%SZ")


@cache
def end_of(day: date | str) -> str:
    """What is dated but not timed may have come after the close, so it counts from midnight."""
    return moment(datetime.combine(date.fromisoformat(str(day)), time.max))


class Archive:
    """Records in memory, which can be read only as of some moment."""

    def __init__(self, records: Iterable[Record] = ()) -> None:
        self._shelves: dict[tuple[str, str], list[Record]] = defaultdict(list)
        for record in sorted(records, key=attrgetter("public_at", "item", "period")):
            self._shelves[record.kind, record.subject].append(record)

    def known(self, kind: str, subject: str, by: str, after: str = "") -> list[Record]:
        """What became public after `after` and no later than `by`, oldest first."""
        shelf = self._shelves.get((kind, subject), [])
        first, end = (bisect_right(shelf, at, key=attrgetter("public_at")) for at in (after, by))
        return shelf[first:end]


def save_records(path: Path, records: Iterable[Record], name: str) -> None:
    """Add what is new, and note that the fetch called `name` is complete as of now."""
    with open_store(path, migrations) as db, transaction(db):
        marks = ", ".join("?" * len(Record._fields))
        db.conn.executemany(f"INSERT OR IGNORE INTO records VALUES ({marks})", records)
        now = moment(clock.now())
        db.conn.execute("INSERT OR REPLACE INTO fetches VALUES (?, ?)", [name, now])


def read_records(path: Path, subjects: Iterable[str]) -> list[Record]:
    with open_store(path, migrations) as db:
        query = "SELECT * FROM records WHERE subject = ?"
        return [Record(*row) for subject in subjects for row in db.execute(query, [subject])]


def read_fetches(path: Path) -> dict[str, str]:
    """When each fetch was last completed."""
    with open_store(path, migrations) as db:
        return dict(db.execute("SELECT * FROM fetches").fetchall())
