"""Specs, prices and readers that the tests of the daily cycle share."""

import sqlite3
from contextlib import closing
from pathlib import Path

import pandas as pd

from tests.markets import long

HALVES = '[[sleeve]]\nrule = "equal_weight"\n'
FREE = "cost_bps = 0\ncash_rate = 0\n"
SPEC = f'symbols = ["A", "B"]\nshadow = true\n{FREE}{HALVES}[exit]\nmin_days = 4\n'
# 2025-01-31 and 2025-02-28 are month ends.
START = "2025-01-27"


def write(path, text):
    path = Path(path)
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(text)
    return path


def flat(days=50, start=START, **prices):
    """A at 100 and B at 50 unless told otherwise, as a long table to be changed by `move`."""
    closes = prices or {"A": 100, "B": 50}
    columns = {name: {"close": [close] * days} for name, close in closes.items()}
    return long(start, **columns).assign(dividend=0.0, split=1.0)


def move(table, symbol, day, close=None, **action):
    """Set a symbol's close from `day` on, and its dividend or split on that day."""
    table = table.copy()
    own = table.symbol == symbol
    if close is not None:
        table.loc[own & (table.date >= day), "close"] = close
    for column, value in action.items():
        table.loc[own & (table.date == day), column] = value
    return table


def without(table, symbol, first, last=None):
    return table[~((table.symbol == symbol) & table.date.between(first, last or first))]


def query(book, sql, *values):
    with closing(sqlite3.connect(book)) as link, link:
        return link.execute(sql, values).fetchall()


def frame(book, table):
    with closing(sqlite3.connect(book)) as link:
        return pd.read_sql(f"SELECT * FROM {table}", link)


def dump(book):
    with closing(sqlite3.connect(book)) as link:
        return list(link.iterdump())


def states(status):
    return {criterion.name: criterion.state for criterion in status.criteria}


def said(result):
    """What needs attention, in a command's JSON, by its codes."""
    return [concern["code"] for concern in result["concerns"]]


FLAT = flat(260, "2025-01-02")
RISEN = move(FLAT, "A", "2025-01-30", 120)
