"""What must be true of a book's file before a run is called a success."""

import json
from math import fsum, inf

from sqlite_utils import Database

from tarebook.errors import TarebookError
from tarebook.shadow import store

# As a share of NAV.
TOLERANCE = 1e-9


class BookError(TarebookError):
    """A book that does not add up."""


def check_book(db: Database, seed: float | None, since: float = -inf) -> None:
    """Check the last snapshot against the seed, its own marks, and the runs from `since` on."""
    fault = next(store.broken_links(db, since), None) or _fault(db, seed, since)
    if fault:
        path = db.execute("PRAGMA database_list").fetchone()[2]
        raise BookError(
            f"The book {path} does not add up. {fault} `tarebook replay` lists what differs. "
            "Restore the file from a copy, or move it away to start a new book."
        )


def _fault(db: Database, seed: float | None, since: float) -> str | None:
    query = "SELECT cash, nav, positions FROM snapshots WHERE cycle < ? ORDER BY cycle DESC LIMIT 1"
    last = db.execute(query, [store.next_id(db)]).fetchone()
    seeds = [row[0] for row in db.execute("SELECT seed FROM seed")]
    if seed is not None and (seeds != [seed] or not last):
        return f"Its seed of ${seed:,.2f}, or its first day, is not there."
    state = store.last_state(db)
    if state is None:
        return None
    cash, nav, positions = last[0], last[1], json.loads(last[2])
    worth = cash + fsum(shares * state.marks[symbol] for symbol, shares in positions.items())
    if not (nav > 0 and abs(nav - worth) <= TOLERANCE * nav):
        return f"Its NAV is {nav:,.2f}, and its cash and positions are worth {worth:,.2f}."
    earlier = db.execute(query, [since]).fetchone()
    held = json.loads(earlier[2]) if earlier else {}
    changes = """
        SELECT symbol, shares FROM actions WHERE cycle >= ?1 AND shares != 0 UNION ALL
        SELECT * FROM (SELECT symbol, quantity FROM fills ORDER BY rowid DESC
                       LIMIT (SELECT total(fills) FROM cycle_inputs WHERE id >= ?1))"""
    sizes = dict(held)
    for symbol, change in db.execute(changes, [since]):
        held[symbol] = held.get(symbol, 0.0) + change
        sizes[symbol] = sizes.get(symbol, 0.0) + abs(change)
    for symbol in held.keys() | positions.keys():
        has, should = positions.get(symbol, 0.0), held.get(symbol, 0.0)
        if not abs(has - should) <= TOLERANCE * sizes.get(symbol, 0.0):
            return f"It holds {has:g} {symbol}, but its fills and actions come to {should:g}."
    return None
