"""Run recorded days again in a scratch book, and compare. Nothing here uses the network."""

import json
import sqlite3
from collections.abc import Iterator
from dataclasses import dataclass, field
from math import isclose
from pathlib import Path
from typing import Any

from sqlite_utils import Database

from tarebook.calendar import DateLike, as_day
from tarebook.shadow import store
from tarebook.shadow.cycle import advance
from tarebook.shadow.records import Inputs, State

RELATIVE_TOLERANCE = 1e-9
MATCH, DIFFERS, NOTHING_RECORDED = 0, 1, 2
_COMPARED = ("snapshots", "actions", "closes")


@dataclass
class Replay:
    """`notes` say what changed in the code or the data, whether or not a decision did."""

    days: int = 0
    differences: list[str] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)

    @property
    def exit_code(self) -> int:
        return DIFFERS if self.differences else MATCH if self.days else NOTHING_RECORDED


def replay(
    path: Path, first: DateLike | None = None, last: DateLike | None = None, decide: bool = False
) -> Replay:
    """Rebuild the runs from `first` to `last`. The chain is checked from end to end regardless."""
    span = [str(as_day(day)) if day else edge for day, edge in ((first, "0"), (last, "9"))]
    found, scratch = Replay(), Database(memory=True, execute_plugins=False)
    store.migrations.apply(scratch)
    with store.read_book(Path(path)) as db:
        db.execute("BEGIN")
        if not db.table_names():
            return found
        try:
            found.differences += store.broken_links(db)
            query = "SELECT * FROM cycle_inputs WHERE outcome = ? AND date BETWEEN ? AND ?"
            runs = list(db.query(f"{query} ORDER BY id", [store.OK, *span]))
            for run in runs:
                found.differences += (f"{run['date']}: {x}" for x in _rebuild(db, scratch, run))
        except (sqlite3.OperationalError, sqlite3.IntegrityError) as cause:
            return Replay(differences=[f"The book's tables were altered: {cause}."])
    found.days = len({run["date"] for run in runs})
    if decide and not found.differences:
        from tarebook.shadow.redecide import redecide

        found.differences, found.notes = redecide([run for run in runs if run["rebalance"]])
    return found


def recorded(run: dict[str, Any]) -> tuple[State | None, Inputs]:
    before = State.model_validate_json(run["before"]) if run["before"] else None
    return before, Inputs.model_validate_json(run["inputs"])


def differences(where: str, was: Any, now: Any) -> Iterator[str]:
    """Each place at which two nested values differ, with numbers compared by ratio."""
    if was == now:
        return
    if isinstance(was, str) and isinstance(now, str) and was[:1] == now[:1] == "{":
        was, now = json.loads(was), json.loads(now)
    if isinstance(was, list) and isinstance(now, list):
        was, now = ({str(at + 1): x for at, x in enumerate(rows)} for rows in (was, now))
    if isinstance(was, dict) and isinstance(now, dict):
        where += f" ({was['symbol']})" if "symbol" in was else ""
        for key in was | now:
            yield from differences(f"{where} {key}", was.get(key), now.get(key))
    elif not (type(was) is type(now) is float and isclose(was, now, rel_tol=RELATIVE_TOLERANCE)):
        yield f"{where}: recorded {was}, replayed {now}"


def _rebuild(db: Database, scratch: Database, run: dict[str, Any]) -> list[str]:
    cycle, date = run["id"], run["date"]
    try:
        before, inputs = recorded(run)
        result = advance(before, inputs)
        store.write_result(scratch, cycle, inputs, result)
        was = store.written(db, cycle, date, run["fills"], _COMPARED)
        now = store.written(scratch, cycle, inputs.day, len(result.fills), _COMPARED)
        return [line for name in was for line in differences(name, was[name], now[name])]
    except (ValueError, LookupError, TypeError) as cause:
        return [f"the recorded run cannot be rebuilt: {str(cause).splitlines()[0]}"]
    finally:
        scratch.conn.rollback()
