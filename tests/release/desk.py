"""Run a workspace's books a day at a time, by the commands that the manual shows.

The release that made the fixture and today's code are both driven from here.
"""

import io
import json
import os
import sqlite3
import sys
from contextlib import closing, redirect_stderr, redirect_stdout
from pathlib import Path
from unittest import mock

import pandas as pd

from tarebook.cli.main import main

BOOKS = {
    "forward built_in": ".tarebook/books/built_in.sqlite",
    "forward own": ".tarebook/books/own.sqlite",
    "forward waiting": ".tarebook/books/waiting.sqlite",
    "paper own": ".tarebook/books/paper/own.sqlite",
    "rehearsal own": ".tarebook/books/rehearsal/own.sqlite",
    "rehearsal unfrozen": ".tarebook/books/rehearsal/unfrozen.sqlite",
}
# A Friday, on which every book rebalances and a dividend is paid.
NEXT_DAY = "2025-03-28"


def run(*arguments):
    """The command's exit code, output and errors."""
    out, err = io.StringIO(), io.StringIO()
    with (
        mock.patch.object(sys, "argv", ["tarebook", *map(str, arguments)]),
        redirect_stdout(out),
        redirect_stderr(err),
    ):
        try:
            main()
        except SystemExit as stop:
            code = stop.code or 0
    if isinstance(code, str):
        return 1, out.getvalue(), err.getvalue() + code
    return code, out.getvalue(), err.getvalue()


def command(*arguments):
    """The JSON of a command that must succeed."""
    code, out, err = run(*arguments, "--json")
    assert code == 0, f"tarebook {arguments} gave {code}: {out}{err}"
    return json.loads(out)


def recorded(book, day):
    """What a book holds for a day, from the tables that the manual describes."""
    with closing(sqlite3.connect(BOOKS[book])) as db:
        fills = "SELECT symbol, quantity, price, cost FROM fills WHERE date = ?"
        figures = {
            f"{name} of {symbol}": value
            for symbol, *values in db.execute(fills, [day])
            for name, value in zip(("quantity", "price", "cost"), values, strict=True)
        }
        state = "SELECT cash, nav, positions FROM snapshots WHERE date = ? ORDER BY rowid DESC"
        cash, nav, positions = db.execute(state, [day]).fetchone()
    figures |= {f"shares of {symbol}": held for symbol, held in json.loads(positions).items()}
    status = command("status", "--book", BOOKS[book])
    return figures | {"cash": cash, "nav": nav, "expected_nav": status["expected_nav"]}


class Desk:
    """The stand-ins for the clock, Yahoo and Alpaca, serving the fixture's prices."""

    def __init__(self, yahoo, quotes, account, set_clock):
        self.yahoo, self.quotes, self.account, self.set_clock = yahoo, quotes, account, set_clock
        self.prices = pd.read_csv(Path("..") / "yahoo.csv", parse_dates=["date"])
        yahoo.serve(self.prices)

    def open(self, day, unquoted=None):
        """Go to the half hour before the close. `unquoted` has had no quote since the morning."""
        now = self.set_clock(f"{day} 15:30")
        self.account.close_day()
        self.account.now = lambda: now
        self.yahoo.last.clear()
        for row in self.prices[self.prices.date == day].itertuples():
            price, stale = round(row.close * 1.002, 2), f"{day} 09:31"
            self.account.prices[row.symbol] = price
            self.yahoo.last[row.symbol] = price, stale if row.symbol == unquoted else f"{day} 15:30"
            at = stale if row.symbol == unquoted else None
            self.quotes.quote(row.symbol, price - 0.01, price + 0.01, at)
            if row.split != 1:
                self.account.positions[row.symbol] *= int(row.split)

    def trade(self, book, day):
        kind, spec = book.split()
        if kind == "paper":
            return command("paper", "--no-report")
        if kind == "rehearsal":
            return command("shadow", spec, "--data", "prices.csv", "--on", day, "--no-report")
        with mock.patch.dict(os.environ):
            if spec != "own":
                # With no keys, a fill pays the spec's own cost.
                del os.environ["APCA_API_KEY_ID"], os.environ["APCA_API_SECRET_KEY"]
            return command("shadow", spec, "--no-report")
