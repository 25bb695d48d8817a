"""A workspace with a promoted spec, and the stand-ins around it."""

from datetime import date

import pandas as pd

from tarebook import clock
from tarebook.data.specs import load_plan
from tarebook.paper.alpaca import Alpaca
from tarebook.paper.day import run_paper
from tarebook.paper.journal import read_journal
from tarebook.shadow import store
from tarebook.workspace import frozen, modes
from tests import markets

# Two ordinary days in a month, its last day, and three more.
DAYS = ("2025-03-27", "2025-03-28", "2025-03-31", "2025-04-01", "2025-04-02", "2025-04-03")
HISTORY = 30
RULE = """
import tarebook as tb

def planned(view, weights):
    today = weights.get(str(view.today)[:10], weights["default"])
    return [tb.Order(*order) for order in today] if isinstance(today, list) else today
"""


def write_spec(workspace, weights, symbols=("A", "B"), verdict="beats", name="plan", **keys):
    """Write and freeze a spec whose weights are given by the day on which they are decided."""
    import tomli_w

    sleeve = {"rule": "rules.py:planned", "params": {"weights": weights}}
    spec = {"symbols": list(symbols), "sleeve": [sleeve], **keys}
    (workspace.research / "rules.py").write_text(RULE)
    (workspace.research / "specs" / f"{name}.toml").write_text(tomli_w.dumps(spec))
    plan = load_plan(name)
    about = {"study": None, "data": "made up", "fingerprint": "", "snapshot": None}
    record = frozen.Frozen(
        name=name, frozen_on=date(2025, 3, 1), verdict=verdict, pins=frozen.pins(plan), **about
    )
    frozen.write_frozen(record, frozen.frozen_path(plan.file))
    return record


def table(**symbols):
    """Each symbol's columns on DAYS, after a history at its first close."""
    start = markets.get_calendar().between("2025-01-01", DAYS[0])[-HISTORY - 1]
    blank = {"close": None, "dividend": 0, "split": 1}
    full = {
        name: {
            key: [fill if key != "close" else given[key][0]] * HISTORY
            + list(given.get(key, [fill] * len(DAYS)))
            for key, fill in blank.items()
        }
        for name, given in symbols.items()
    }
    return markets.long(start, **full)


class World:
    """A is $20 and B is $50 unless `serve` says otherwise. Quotes have no spread."""

    def __init__(self, workspace, account, yahoo, alpaca_data, set_clock):
        self.workspace, self.account, self.yahoo = workspace, account, yahoo
        self.quotes, self.set_clock = alpaca_data, set_clock
        self.path = store.book_path(workspace, "plan", store.PAPER)
        account.now = lambda: clock.now()
        self.serve()
        self.open(0)

    def serve(self, **symbols):
        flat = {"A": {"close": [20] * len(DAYS)}, "B": {"close": [50] * len(DAYS)}}
        self.table = table(**flat | symbols)
        self.yahoo.serve(self.table)

    def promote(self, first, then=None, **keys):
        """`then` is the weights for the month's end."""
        weights = {"default": then or first, "2025-03-26": first}
        record = write_spec(self.workspace, weights, **keys)
        modes.activate(self.workspace, "plan", record.digest)

    def open(self, day, time="15:30"):
        self.account.close_day()
        self.set_clock(f"{DAYS[day]} {time}")
        today = self.table[self.table.date == pd.Timestamp(DAYS[day])]
        for symbol, close in zip(today.symbol, today.close, strict=True):
            self.account.prices[symbol] = close
            self.quotes.quote(symbol, close, close)

    def run(self, day=None):
        if day is not None:
            self.open(day)
        return run_paper(self.workspace, Alpaca())

    @property
    def book(self):
        with store.read_book(self.path) as db:
            return store.last_state(db)

    @property
    def mode(self):
        return modes.current_mode(self.workspace)

    def tickets(self, day):
        with read_journal(self.path) as journal:
            return {ticket.symbol: ticket for ticket in journal.tickets(DAYS[day])}

    def rearm(self):
        modes.rearm(self.workspace, "Looked into it")
