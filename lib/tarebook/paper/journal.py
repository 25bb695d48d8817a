"""What was meant, sent and filled. Each entry is on disk before the step that it describes."""

from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path

from sqlite_utils import Database, Migrations

from tarebook.paper.order_states import State, Ticket
from tarebook.paper.reconcile import Check
from tarebook.paper.tickets import Day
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


def journal_path(book: Path) -> Path:
    return book.with_suffix(".orders.db")


@contextmanager
def read_journal(book: Path) -> Iterator["Journal"]:
    """A paper book's journal, which is empty if it has none. Nothing is written."""
    if journal_path(book).exists():
        with open_store(journal_path(book), migrations, read_only=True) as db:
            if db.table_names():
                yield Journal(db)
                return
    migrations.apply(empty := Database(memory=True, execute_plugins=False))
    yield Journal(empty)


class Journal:
    def __init__(self, db: Database) -> None:
        self.db = db

    def begin(self, day: Day, check: Check) -> None:
        """Keep a day's inputs until its book is written, so that a rerun can finish that day."""
        with transaction(self.db):
            self.add_check(day.inputs.day, "before", check)
            self.db.execute("insert into unfinished values (?)", [day.model_dump_json()])

    def unfinished(self) -> Day | None:
        row = self.db.execute("select day from unfinished").fetchone()
        return row and Day.model_validate_json(row[0])

    def finish(self) -> None:
        self.db.execute("delete from unfinished")

    def intend(self, date: str, tickets: Iterable[Ticket]) -> None:
        """Store orders before any is sent. One that is there already stays as it is."""
        rows = [{"date": date, **ticket._asdict()} for ticket in tickets]
        with transaction(self.db):
            self.db.table("orders").insert_all(rows, ignore=True)

    def tickets(self, date: str) -> list[Ticket]:
        rows = self.db.query("select * from orders where date = ? order by rowid", [date])
        tickets = (Ticket(*(row[name] for name in Ticket._fields)) for row in rows)
        return [ticket._replace(state=State(ticket.state)) for ticket in tickets]

    def record(self, old: Ticket, new: Ticket) -> Ticket:
        """Book the difference between two running totals."""
        if new != old:
            with transaction(self.db):
                self.db.execute(
                    "update orders set state = ?, filled = ?, value = ?, note = ? "
                    "where client_id = ?",
                    [new.state, new.filled, new.value, new.note, new.client_id],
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

    def last_check(self) -> Check | None:
        row = self.db.execute("select result from checks order by id desc limit 1").fetchone()
        return row and Check.model_validate_json(row[0])
