"""The archive of evidence: each record carries the moment at which it became public."""

from bisect import bisect_right
from collections import defaultdict
from collections.abc import Iterable
from contextlib import AbstractContextManager
from datetime import UTC, date, datetime, time, timedelta
from functools import cache
from operator import attrgetter
from typing import NamedTuple

import numpy as np
from sqlite_utils import Database, Migrations

from tarebook import clock
from tarebook.calendar import Calendar
from tarebook.clock import NEW_YORK
from tarebook.market.view import MarketView
from tarebook.workspace.folders import Workspace
from tarebook.workspace.store import open_store, transaction

FILE = "evidence.sqlite"
# Assumed for a price file's own dates, which have no trading hours.
USUAL_CLOSE = time(16)
# Begins the source of a record from a user's file, whose name follows.
OWN = "file "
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

    @property
    def file(self) -> str:
        return self.source.removeprefix(OWN) if self.source.startswith(OWN) else ""

    @property
    def public_day(self) -> str:
        return str(datetime.fromisoformat(self.public_at).astimezone(NEW_YORK).date())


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


def close_of(calendar: Calendar, day: date) -> str:
    has_hours = calendar.closes is not None
    return moment(calendar.close_time(day) if has_hours else datetime.combine(day, USUAL_CLOSE))


class Archive:
    """Records in memory, which can be read only as of some moment."""

    def __init__(self, records: Iterable[Record] = ()) -> None:
        self._records: dict[tuple[str, str], list[Record]] = defaultdict(list)
        for record in sorted(records, key=attrgetter("public_at", "item", "period")):
            self._records[record.kind, record.subject].append(record)

    def known(self, kind: str, subject: str, by: str, after: str = "") -> list[Record]:
        """What became public after `after` and no later than `by`, oldest first."""
        records = self._records.get((kind, subject), [])
        first, end = (bisect_right(records, at, key=attrgetter("public_at")) for at in (after, by))
        return records[first:end]


class AsOf:
    """All that an analyst may know at one close: prices until then, and what was public by then."""

    def __init__(self, view: MarketView, archive: Archive, calendar: Calendar) -> None:
        self.view, self._archive, self._calendar = view, archive, calendar
        self.day: date = view.today.date()
        self.close = close_of(calendar, self.day)

    def records(self, kind: str, subject: str, days: int | None = None) -> list[Record]:
        """Oldest first; with `days`, only what came out in that many calendar days."""
        after = "" if days is None else end_of(self.day - timedelta(days))
        return self._archive.known(kind, subject, self.close, after)

    def days_since(self, day: str) -> int:
        return (self.day - date.fromisoformat(day)).days

    def growth(self, symbol: str, first: str, last: str) -> float:
        """The total-return multiple between two past dates; NaN if unknown."""
        rows = self._calendar.days.searchsorted(np.array([first, last, self.day], "M8[D]"), "right")
        returns = self.view.ret(int(rows[2] - rows[0]), int(rows[2] - rows[1]))
        return 1 + returns[self.view.symbols.index(symbol)]


def _open(workspace: Workspace, *, create: bool = False) -> AbstractContextManager[Database]:
    return open_store(workspace.home / FILE, migrations, workspace=workspace, create=create)


def save_records(workspace: Workspace, records: Iterable[Record], name: str) -> None:
    """Add what is new, and note that the fetch called `name` is complete as of now."""
    with _open(workspace, create=True) as db, transaction(db):
        marks = ", ".join("?" * len(Record._fields))
        db.conn.executemany(f"INSERT OR IGNORE INTO records VALUES ({marks})", records)
        now = moment(clock.now())
        db.conn.execute("INSERT OR REPLACE INTO fetches VALUES (?, ?)", [name, now])


def read_records(workspace: Workspace, subjects: Iterable[str]) -> list[Record]:
    with _open(workspace) as db:
        query = "SELECT * FROM records WHERE subject = ?"
        return [Record(*row) for subject in subjects for row in db.execute(query, [subject])]


def read_fetches(workspace: Workspace) -> dict[str, str]:
    """When each fetch was last completed."""
    with _open(workspace) as db:
        return dict(db.execute("SELECT * FROM fetches").fetchall())
