"""A spec for each setting and kind of rule, and the check that a book equals its backtest."""

import numpy as np
import pandas as pd

from tarebook.data.specs import load_market, load_plan
from tarebook.shadow.replay import replay
from tests.shadow.books import frame, write

TOLERANCE = 1e-12
RULES = """
import numpy as np
import tarebook as tb

def band(view, held):
    target = tb.top(view.ret(10), 2)
    return None if abs(target - held).max() < 0.3 else target

def sometimes(view):
    return tb.top(view.ret(5), 1) if view.today.day % 2 else None

def dips(view, held):
    name = view.symbols[view.today.day % 3]
    return [tb.Order(name, 40, limit=view.close(name)), tb.Order(view.symbols[3], 5 - 60 * held[3])]

class Average:
    total = 0

    def add(self, values):
        self.total = 0.7 * self.total + values
        return self.total

def learner(view, memory):
    return tb.top(memory.setdefault("model", Average()).add(view.ret(1)), 2)

def stops(view, positions):
    young = positions.index[(positions.days_held < 3) & (positions.drawdown > -0.03)]
    return {view.symbols[view.today.day % 4]: 0.3} | dict.fromkeys(young, tb.KEEP)

@tb.vectorized
def table(market):
    return tb.top(market.total_return().pct_change(5), 2)

@tb.vectorized
def week_ends(market):
    return tb.top(market.total_return().resample("W").last().pct_change(), 2)

def long_short(view):
    return 1.2 * tb.top(view.ret(3), 2) - 0.6 * tb.top(-view.ret(3), 1)

def watcher(view):
    rising = view.ret(2)[view.symbols.index("S003")] > 0
    return {"S000": 0.9} if rising else {"S001": 0.5, "S002": 0.4}

def by_score(view, scores):
    return tb.top(view.history(1, scores)[-1], 2)
"""
DAILY, WEEKLY = 'every = "day"\n', 'every = "week"\n'
LIMITS = "max_drawdown = 0.02, max_daily_loss = 0.02, max_position = 0.4, max_turnover = 0.3"
CASES = {
    "whole shares": (DAILY + "whole_shares = true", ["band"]),
    "two sleeves at the open": (WEEKLY + 'fill = "open"', ["band", "sometimes"]),
    "orders": (DAILY, ["dips"]),
    "a large book": (WEEKLY + 'seed = 5e7\ncash_rate = "rate.csv"', ["sometimes"]),
    "limits": (f"{WEEKLY}limits = {{ {LIMITS} }}", ["band"]),
    "memory": (DAILY, ["learner", "learner"]),
    "positions": (DAILY, ["stops"]),
    "vectorized": (DAILY, ["table"]),
    "a table's own dates": ("", ["week_ends"]),
    "quarters": ('every = "quarter"', ["table"]),
    "dates": ("every = [2019-02-05, 2019-02-09, 2019-03-20, 2019-04-11]", ["table"]),
    "shorts": (
        DAILY + "cash_rate = 0.04\nlimits = { max_short = 1, max_gross = 2 }",
        ["long_short"],
    ),
    "watch and benchmark": (DAILY + 'watch = ["S003"]\nbenchmark = "S003"', ["watcher"]),
    "own scores": (DAILY + 'scores = { mine = "mine.csv" }', ["by_score"]),
}


def spec_of(name, prices):
    """The spec's text, with the files that it names written beside the current folder's."""
    write("rules.py", RULES)
    write("rate.csv", "date,rate\n2018-12-03,4.5\n2019-03-01,5.0\n2019-12-02,5.0\n")
    prices.pivot(index="date", columns="symbol", values="volume").diff().to_csv("mine.csv")
    settings, rules = CASES[name]
    sleeves = (
        f'[[sleeve]]\nrule = "rules.py:{rule}"\nshare = {0.9 / len(rules)}' for rule in rules
    )
    params = ['params = { scores = "mine" }'] * (name == "own scores")
    return "\n".join([settings, *sleeves, *params])


def assert_equals_backtest(book, spec, data, first, last, table="snapshots"):
    """`table` has the book's NAV at each official close from `first` to `last`."""
    plan = load_plan(spec)
    run = plan.backtest(load_market(plan, data), start=first, end=last)
    dates = run.nav.index[1:].strftime("%Y-%m-%d").tolist()
    for name, navs in (
        (table, run.nav),
        ("expected_closes", run.nav),
        ("equal_closes", run.equal_weight.nav),
    ):
        assert frame(book, name).date.tolist() == dates
        np.testing.assert_allclose(frame(book, name).nav, navs[1:], rtol=TOLERANCE)
    for fills in frame(book, "fills"), frame(book, "expected_fills").drop(columns="cycle"):
        fills = fills[fills.date <= last]
        assert list(fills) == list(run.fills)
        assert len(fills) > 2
        assert fills.symbol.tolist() == run.fills.symbol.tolist()
        assert pd.to_datetime(fills.date).tolist() == run.fills.date.tolist()
        np.testing.assert_allclose(fills.price, run.fills.price, rtol=TOLERANCE)
        # A small trade is the difference of two large numbers, so it is measured against NAV.
        off = (fills.quantity - run.fills.quantity) * fills.price
        assert max(*abs(off), *abs(fills.cost - run.fills.cost)) < TOLERANCE * run.nav.min()
    assert replay(book).differences == []
    return run
