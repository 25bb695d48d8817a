"""The fidelity gate: a rehearsed book is the backtest, to 1e-12."""

import json
import os

import numpy as np
import pandas as pd
import pytest

from tarebook.data.simulated import simulated_funds
from tarebook.data.specs import load_market, load_plan
from tarebook.shadow.replay import replay
from tests.markets import eventful
from tests.shadow.books import frame, write

TOLERANCE = 1e-12
# How many days are each run by a command of their own, around a month end.
SINGLE_DAYS = int(os.environ.get("SHADOW_SINGLE_DAYS", 12))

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
"""


def two_sleeves(funds, assets):
    return f"""
        [[sleeve]]
        rule = "cef_discount"
        symbols = {json.dumps(funds)}
        share = 0.5
        params = {{ window = 126, top = 2 }}
        [[sleeve]]
        rule = "trend"
        symbols = {json.dumps(assets)}
        share = 0.5
        params = {{ window = 126 }}
    """


def assert_equals_backtest(book, spec, data, first, last):
    plan = load_plan(spec)
    run = plan.backtest(load_market(plan, data), start=first, end=last)
    for table, navs in (("snapshots", run.nav), ("expected_closes", run.nav)):
        assert frame(book, table).date.tolist() == navs.index[1:].strftime("%Y-%m-%d").tolist()
        np.testing.assert_allclose(frame(book, table).nav, navs[1:], rtol=TOLERANCE)
    np.testing.assert_allclose(frame(book, "equal_closes").nav, run.benchmark[1:], rtol=TOLERANCE)
    fills = frame(book, "fills")
    assert list(fills) == list(run.fills)
    assert len(fills) > 5
    assert fills.symbol.tolist() == run.fills.symbol.tolist()
    assert pd.to_datetime(fills.date).tolist() == run.fills.date.tolist()
    assert fills.price.tolist() == run.fills.price.tolist()
    # A small trade is the difference of two large numbers, so it is measured against NAV.
    off = (fills.quantity - run.fills.quantity) * fills.price
    assert max(abs(off).max(), abs(fills.cost - run.fills.cost).max()) < TOLERANCE * run.nav.min()
    assert replay(book).differences == []


def pass_the_gate(tarebook, command, book, spec, data, days):
    common = ("shadow", spec, "--data", data, "--book", book)
    assert tarebook(*common, "--on", days[0], "--through", days[14]).returncode == 0
    for day in days[15 : 15 + SINGLE_DAYS]:
        assert command(*common, "--on", day).code == 0
    done = tarebook(*common, "--on", days[0], "--through", days[-1], "--json")
    assert json.loads(done.stdout)["days"] == len(days) >= 504
    assert_equals_backtest(book, spec, data, days[0], days[-1])
    booked = frame(book, "actions")
    assert (booked.cash[booked.reason == "distribution"] > 0).sum() > 20
    assert (booked.shares[booked.reason == "split"] != 0).any()
    assert not booked.reason.str.startswith("correction").any()


def test_both_sleeves_on_simulated_data(tarebook, command, book):
    funds = simulated_funds(funds=6, days=660, start="2019-01-02")
    assets = eventful(days=660, symbols=4, gaps=False)
    pd.concat([funds, assets[list(funds)]]).to_parquet("simulated.parquet")
    names = [table.symbol.unique().tolist() for table in (funds, assets)]
    spec = write("both.toml", two_sleeves(*names))
    days = funds.date.dt.strftime("%Y-%m-%d").unique()[150:]
    pass_the_gate(tarebook, command, book, spec, "simulated.parquet", days)


@pytest.mark.shared_data
def test_both_sleeves_on_the_real_files(tarebook, command, book, shared_data):
    funds, stocks = ["CII", "EOS", "PMF", "PZC"], ["AAPL", "KO", "NFLX", "NKE", "SPY", "V"]
    parts = [
        pd.read_parquet(shared_data / name)
        for name in ("cef/cef_price_nav.parquet", "stocks/as_traded.parquet")
    ]
    table = pd.concat(parts).astype({"date": "datetime64[s]"})
    table = table[table.symbol.isin(funds + stocks) & table.date.between("2013-08", "2016-07")]
    table[["date", "symbol", "close", "nav", "dividend", "split"]].to_parquet("real.parquet")
    spec = write("both.toml", two_sleeves(funds, stocks))
    days = sorted(table.date.dt.strftime("%Y-%m-%d").unique())[150:]
    pass_the_gate(tarebook, command, book, spec, "real.parquet", days)


@pytest.mark.parametrize(
    ("settings", "rules"),
    [
        ('every = "day"\nwhole_shares = true', ["rules.py:band"]),
        ('every = "week"\nfill = "open"', ["rules.py:band", "rules.py:sometimes"]),
        ('every = "day"', ["rules.py:dips"]),
        ('every = "week"\nseed = 5e7\ncash_rate = "rate.csv"', ["equal_weight"]),
        (
            'every = "week"\n[limits]\nmax_drawdown = 0.02\nmax_daily_loss = 0.02\n'
            "max_position = 0.4\nmax_turnover = 0.3",
            ["rules.py:band"],
        ),
    ],
)
def test_every_setting_of_a_spec(rehearsed, book, tmp_path, settings, rules):
    write("rules.py", RULES)
    write("rate.csv", "date,rate\n2018-12-03,4.5\n2019-03-01,5.0\n2019-12-02,5.0\n")
    sleeves = "".join(f'\n[[sleeve]]\nrule = "{x}"\nshare = {0.9 / len(rules)}' for x in rules)
    table = eventful(days=90, symbols=4, seed=3, gaps=False)
    rehearsed(table, "2019-02-01", "2019-03-12", settings + sleeves)
    rehearsed(table, "2019-03-13", "2019-05-10", settings + sleeves)
    assert_equals_backtest(book, tmp_path / "spec.toml", table, "2019-02-01", "2019-05-10")
