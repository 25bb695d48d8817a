"""The fidelity gate: a rehearsed book is the backtest, to 1e-12."""

import json
import os

import pandas as pd
import pytest

from tarebook.data.simulated import simulated_funds
from tarebook.errors import RuleError
from tests.markets import eventful
from tests.shadow.books import HALVES, flat, frame, write
from tests.shadow.kinds import CASES, assert_equals_backtest, spec_of

# How many days are each run by a command of their own, around a month end.
SINGLE_DAYS = int(os.environ.get("SHADOW_SINGLE_DAYS", 8))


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


def pass_the_gate(command, book, spec, data, days):
    common = ("shadow", spec, "--data", data, "--book", book)
    assert command(*common, "--on", days[0], "--through", days[14]).code == 0
    for day in days[15 : 15 + SINGLE_DAYS]:
        assert command(*common, "--on", day).code == 0
    done = command(*common, "--on", days[0], "--through", days[-1], "--json")
    assert done.json["days"] == len(days) >= 504
    assert_equals_backtest(book, spec, data, days[0], days[-1])
    booked = frame(book, "actions")
    assert (booked.cash[booked.reason == "distribution"] > 0).sum() > 20
    assert (booked.shares[booked.reason == "split"] != 0).any()
    assert not booked.reason.str.startswith("correction").any()


def test_both_sleeves_on_simulated_data(command, book):
    funds = simulated_funds(funds=6, days=660, start="2019-01-02")
    assets = eventful(days=660, symbols=4, gaps=False)
    pd.concat([funds, assets[list(funds)]]).to_parquet("simulated.parquet")
    names = [table.symbol.unique().tolist() for table in (funds, assets)]
    spec = write("both.toml", two_sleeves(*names))
    days = funds.date.dt.strftime("%Y-%m-%d").unique()[150:]
    pass_the_gate(command, book, spec, "simulated.parquet", days)


@pytest.mark.shared_data
def test_both_sleeves_on_the_real_files(command, book, shared_data):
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
    pass_the_gate(command, book, spec, "real.parquet", days)


@pytest.mark.parametrize("name", CASES)
def test_every_setting_and_kind_of_rule(rehearsed, book, tmp_path, name):
    table = eventful(days=90, symbols=4, seed=3, gaps=False)
    spec = spec_of(name, table)
    rehearsed(table, "2019-02-01", "2019-03-12", spec)
    rehearsed(table, "2019-03-13", "2019-05-10", spec)
    assert_equals_backtest(book, tmp_path / "spec.toml", table, "2019-02-01", "2019-05-10")


@pytest.mark.parametrize("seed", range(3))
def test_on_data_with_gaps_it_equals_the_backtest_that_retries(rehearsed, book, tmp_path, seed):
    table = eventful(days=200, symbols=6, seed=seed)
    spec = f'every = "week"\nno_price = "retry"\n{HALVES}'
    status = rehearsed(table, "2019-03-18", "2019-10-15", spec)
    assert "fired late" in status.rebalances.values()
    assert_equals_backtest(book, tmp_path / "spec.toml", table, "2019-03-18", "2019-10-15")


def test_a_rule_that_keeps_state_outside_its_memory_is_not_rehearsed(rehearsed, book):
    rule = "seen = [0]\ndef rule(view):\n    seen[0] += 1\n    return {'A': 1 / seen[0]}"
    write("rules.py", rule)
    with pytest.raises(RuleError, match="memory"):
        rehearsed(flat(), "2025-01-28", "2025-03-05", '[[sleeve]]\nrule = "rules.py:rule"')
    assert frame(book, "snapshots").empty


def test_a_memory_that_cannot_be_stored_is_named(rehearsed):
    write("rules.py", "def rule(view, memory):\n    memory[1] = (x for x in ())\n    return [1, 0]")
    with pytest.raises(RuleError, match="memory cannot be stored"):
        rehearsed(flat(), "2025-01-28", spec='[[sleeve]]\nrule = "rules.py:rule"')
