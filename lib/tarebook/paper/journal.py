"""What was meant, sent and filled. Each entry is on disk before the step that it describes."""

import json
from collections.abc import Iterable, Iterator
from contextlib import closing, contextmanager
from pathlib import Path
from typing import Any

from sqlite_utils import Database, Migrations

from tarebook.paper.order_states import BrokerOrder, State
from tarebook.paper.reconcile import Check
from tarebook.workspace.store import open_store, transaction

migrations = Migrations("order journal")


@migrations()
def create_tables(db: Database) -> None:
    db.table("unfinished").create({"day": str})
    db.table("orders").create(
        {"client_id": str, "date": str, "symbol": str, "state": str, "note": str}
        | dict.fromkeys(("quantity", "quote", "limit", "filled", "value"), float),
        pk="client_id",
    )
    db.table("orders").create_index(["date"])
    db.table("order_events").create(
        {"id": int, "client_id": str, "state": str, "quantity": float, "value": float}, pk="id"
    )
    db.table("checks").create({"id": int, "date": str, "moment": str, "result": str}, pk="id")


@migrations()
def add_reasons_and_commissions(db: Database) -> None:
    db.execute("alter table orders add reason text not null default ''")
    db.execute("alter table orders add commission float not null default 0")
    codes = {"under the broker's minimum": "too_small", "cut to what the sells raised": "cut"}
    for note, reason in codes.items():
        db.execute("update orders set reason = ?, note = '' where note = ?", [reason, note])


def journal_path(book: Path) -> Path:
    return book.with_suffix(".orders.db")


@contextmanager
def read_journal(book: Path) -> Iterator["OrderJournal"]:
    """A copy of a paper book's journal, which is empty if it has none. No file is changed."""
    copy = Database(memory=True, execute_plugins=False)
    if journal_path(book).exists():
        with open_store(journal_path(book), migrations, read_only=True) as db:
            db.conn.backup(copy.conn)
    migrations.apply(copy)
    with closing(copy):
        yield OrderJournal(copy)


class OrderJournal:
    def __init__(self, db: Database) -> None:
        self.db = db

    def begin(self, date: str, day: dict[str, Any], check: Check) -> None:
        """Keep a day's inputs until its book is written, so that a rerun can finish that day."""
        with transaction(self.db):
            self.add_check(date, "before", check)
            self.db.execute("insert into unfinished values (?)", [json.dumps(day)])

    def unfinished(self) -> dict[str, Any] | None:
        row = self.db.execute("select day from unfinished").fetchone()
        return row and json.loads(row[0])

    def finish(self, date: str, check: Check) -> None:
        with transaction(self.db):
            self.add_check(date, "after", check)
            self.db.execute("delete from unfinished")

    def intend(self, date: str, orders: Iterable[BrokerOrder]) -> None:
        """Store orders before any is sent. One that is there already stays as it is."""
        with transaction(self.db):
            rows = [{"date": date, **order._asdict()} for order in orders]
            self.db.table("orders").insert_all(rows, ignore=True)

    def orders(self, date: str) -> list[BrokerOrder]:
        rows = self.db.query("select * from orders where date = ? order by rowid", [date])
        orders = (BrokerOrder(*(row[name] for name in BrokerOrder._fields)) for row in rows)
        return [order._replace(state=State(order.state)) for order in orders]

    def dates_after(self, date: str) -> list[str]:
        query = "select distinct date from orders where date > ? order by date"
        return [later for (later,) in self.db.execute(query, [date])]

    def last_fill(self) -> str | None:
        return self.db.execute("select max(date) from orders where filled != 0").fetchone()[0]

    def record(self, old: BrokerOrder, new: BrokerOrder) -> BrokerOrder:
        """Store an order's new state, and the shares and dollars that it added."""
        if new != old:
            with transaction(self.db):
                self.db.execute(
                    "update orders set state = :state, filled = :filled, value = :value, "
                    "note = :note, reason = :reason, commission = :commission "
                    "where client_id = :client_id",
                    new._asdict(),
                )
                self.db.execute(
                    "insert into order_events values (null, ?, ?, ?, ?)",
                    [new.client_id, new.state, new.filled - old.filled, new.value - old.value],
                )
        return new

    def add_check(self, date: str, moment: str, check: Check) -> None:
        self.db.execute(
            "insert into checks values (null, ?, ?, ?)", [date, moment, check.model_dump_json()]
        )

    def rewind_to(self, day: str) -> None:
        """If the book was restored and the journal was not, go back to the check of its `day`."""
        query = "select date from checks where moment = 'after' order by id desc limit 1"
        if (self.db.execute(query).fetchone() or [""])[0] > day:
            self.db.execute(
                "insert into checks select null, date, 'after', result from checks "
                "where date <= ? order by id desc limit 1",
                [day],
            )

    def last_check(self) -> Check | None:
        row = self.db.execute("select date, result from checks order by id desc limit 1").fetchone()
        # A check from 0.1 has no `activities_from`. Its cash includes all those before its date.
        return row and Check.model_validate({"activities_from": row[0]} | json.loads(row[1]))
