"""A workspace with a promoted spec, and the stand-ins around it."""

from datetime import date

import pandas as pd
import pytest

import tarebook as tb
from tarebook import clock
from tarebook.data.costs import quotes
from tarebook.data.costs.quotes import Quote
from tarebook.data.specs import load_plan
from tarebook.paper.day import run_paper
from tarebook.paper.journal import read_journal
from tarebook.shadow import live, store
from tarebook.workspace import frozen, modes
from tarebook.workspace.events import read_events
from tests import markets

# Two ordinary days in a month, its last day, and three more.
DAYS = ("2025-03-27", "2025-03-28", "2025-03-31", "2025-04-01", "2025-04-02", "2025-04-03")
HISTORY = 30
either = pytest.mark.parametrize("account", ["alpaca", "gateway"], indirect=True)
on_ibkr = pytest.mark.parametrize("account", ["gateway"], indirect=True)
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
    spec = {"symbols": list(symbols), "sleeve": [sleeve], "cash_rate": 0, "cost_bps": 0} | keys
    (workspace.research / "rules.py").write_text(RULE)
    (workspace.research / "specs" / f"{name}.toml").write_text(tomli_w.dumps(spec))
    plan = load_plan(name)
    study = {"holdout": {"label": "beats"}, "simulated": False}
    about = {"study": study, "data": "made up", "fingerprint": "", "snapshot": None}
    record = frozen.Frozen(
        name=name, frozen_on=date(2025, 3, 1), verdict=verdict, pins=frozen.pins(plan), **about
    )
    frozen.write_frozen(record, frozen.frozen_path(plan.file))
    return record


def table(**symbols):
    """Each symbol's columns on DAYS, after its `history` of closes, which is flat by default."""
    start = markets.get_calendar().between("2025-01-01", DAYS[0])[-HISTORY - 1]
    full = {
        name: {
            "close": given.get("history", given["close"][:1] * HISTORY) + given["close"],
            "dividend": [0] * HISTORY + given.get("dividend", [0] * len(DAYS)),
            "split": [1] * HISTORY + given.get("split", [1] * len(DAYS)),
        }
        for name, given in symbols.items()
    }
    return markets.long(start, **full)


class World:
    """A is $20 and B is $50 unless `serve` says otherwise. Quotes have no spread.

    For speed, prices come from memory until `use_stand_ins` is called.
    """

    def __init__(self, workspace, account, set_clock, request):
        self.workspace, self.account, self.set_clock = workspace, account, set_clock
        self.path = store.book_path(workspace, "plan", store.PAPER)
        self._request, self._patch = request, pytest.MonkeyPatch()
        self.yahoo = self.quotes = None
        request.addfinalizer(self._patch.undo)
        self._patch.setattr(live, "open_history", self._history)
        self._patch.setattr(quotes, "live_quotes", self._quotes)
        account.now = lambda: clock.now()
        self.serve()
        self.open(0)

    def use_stand_ins(self):
        """From now on, prices come through yfinance and alpaca-py."""
        self._patch.undo()
        self.yahoo, self.quotes = map(self._request.getfixturevalue, ("yahoo", "alpaca_data"))
        self.yahoo.serve(self.table)
        self.open(self.day)

    def serve(self, **symbols):
        flat = {"A": {"close": [20] * len(DAYS)}, "B": {"close": [50] * len(DAYS)}}
        self.table, self._market = table(**flat | symbols), None
        if self.yahoo:
            self.yahoo.serve(self.table)

    def _history(self, runner):
        if self._market is None:
            self._market = tb.load(self.table, prices="as_traded", cash_rate=0)
        market = self._market.select(list(runner.plan.symbols))
        today = {x.symbol: (x.split, x.dividend) for x in self._today if x.split != 1 or x.dividend}
        return market.until(market.calendar.previous_day(DAYS[self.day])), today

    def _quotes(self, tickers, calendar, own):
        closes = {read_events().ticker(row.symbol): row.close for row in self._today}
        both = {
            x: [Quote(closes[x], closes[x], closes[x], source=y) for y in "12"] for x in tickers
        }
        return both, []

    def promote(self, first, then=None, **keys):
        """`then` is the weights for the month's end."""
        weights = {"default": then or first, "2025-03-26": first}
        record = write_spec(self.workspace, weights, **keys)
        modes.activate(self.workspace, "plan", record.digest)

    def open(self, day, time="15:30"):
        self.account.close_day()
        self.set_clock(f"{DAYS[day]} {time}")
        self.day = day
        self._today = list(self.table[self.table.date == pd.Timestamp(DAYS[day])].itertuples())
        for row in self._today:
            self.account.prices[row.symbol] = row.close
            if self.quotes:
                self.quotes.quote(row.symbol, row.close, row.close)

    def run(self, day=None):
        if day is not None:
            self.open(day)
        with self.account.connect() as broker:
            return run_paper(self.workspace, broker)

    @property
    def book(self):
        return store.read_book(self.path).state if self.path.exists() else None

    @property
    def mode(self):
        return modes.current_mode(self.workspace)

    def orders(self, day):
        with read_journal(self.path) as journal:
            return {order.symbol: order for order in journal.orders(DAYS[day])}

    def rearm(self):
        modes.rearm(self.workspace, "Looked into it")
