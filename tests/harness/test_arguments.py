"""What `tb.backtest` and `tb.sweep` make of the ways in which people call them."""

from functools import partial

import pandas as pd
import pytest

import tarebook as tb
from tarebook.errors import RuleError, TarebookError
from tarebook.sleeves.strategy import RAN_SHORT, WARMING_UP
from tests.markets import random_walks, wide, without_interest


@pytest.fixture(scope="module")
def market():
    return tb.load(random_walks(600, 3))


def recent(view, days=30):
    return tb.top(view.ret(days), 1)


@pytest.mark.parametrize("schedule", [{}, {"every": "day"}])
def test_a_table_opens_on_its_newest_row_before_the_start(schedule):
    prices = without_interest(wide(A=[10] * 8, B=[20] * 8))
    table = pd.DataFrame({"A": [1, 0.5, 0]}, ["2021-03-01", "2021-03-02", "2021-03-08"])
    fills = tb.backtest(table, prices, start="2021-03-05", cost_bps=0, **schedule).fills
    assert fills.date.astype(str).tolist() == ["2021-03-05", "2021-03-09"]
    assert fills.quantity.tolist() == [5_000, -5_000]


def test_a_table_trades_on_an_index_of_dates():
    prices = wide(A=[10] * 8)
    table = pd.DataFrame({"A": [1, 0.5]}, prices.index[[0, 2]])
    market = without_interest(prices)
    fills = tb.backtest(table, market, every=prices.index[[5, 6]], cost_bps=0).fills
    assert fills.date.tolist() == prices.index[[1, 5]].tolist()


@pytest.mark.parametrize(
    ("end", "last"),
    [
        ("2001", "2001-12-31"),
        (2002, "2002-12-31"),
        ("2002-02", "2002-02-28"),
        ("2002-02-01", "2002-02-01"),
    ],
)
def test_an_end_includes_its_whole_year_or_month(market, end, last):
    assert tb.backtest("equal_weight", market, end=end).nav.index[-1] == pd.Timestamp(last)


def test_a_run_says_when_it_starts_before_its_rule_can_decide(market):
    # 30 days of history first exist on 14 February: after the opening and January's rebalance.
    early = tb.backtest(recent, market, start="2001-01-10")
    assert f"{WARMING_UP}: 2 times, first on 2001-01-09." in early.notes
    assert WARMING_UP not in repr(tb.backtest(recent, market))


def test_a_run_says_when_its_rule_traded_on_a_window_that_was_not_full(market):
    def hasty(view):
        return tb.top(view.history(3).mean(axis=0), 1)

    notes = tb.backtest(hasty, market, every="day").notes
    assert f"{RAN_SHORT}: 2 times, first on 2001-01-02." in notes
    assert RAN_SHORT not in repr(tb.backtest("equal_weight", tb.load(wide(A=[1, 1], B=[None, 1]))))


def test_a_variant_that_no_longer_matches_its_sweep_is_refused(market):
    constants = {"top": 1}
    runs = tb.sweep(lambda v, days: tb.top(v.ret(days), constants["top"]), market, {"days": [5]})
    assert runs.run("days=5").returns.tolist() == runs.returns["days=5"].tolist()
    constants["top"] = 2
    with pytest.raises(RuleError, match="days=5 no longer gives the returns"):
        runs.run("days=5")


def test_a_sleeve_may_name_a_built_in_rule(market):
    run = tb.backtest([tb.Sleeve("equal_weight")], market)
    assert run.nav.tolist() == run.benchmark.tolist()


def test_a_partial_goes_by_its_function_s_name(market):
    assert tb.backtest(partial(recent, days=5), market).name == "recent"


@pytest.mark.parametrize(
    ("keywords", "message"),
    [
        ({"every": 5}, "every=5 is not one of"),
        ({"benchmark": {"A": 60, "B": 40}}, "weights above 0 that total at most 1"),
        ({"benchmark": pd.Series([0.01])}, "pass the series to tb.judge"),
        ({"watch": 5}, "watch is 5. Give symbols"),
        ({"borrow_rate": 3}, "write 0.01 for 1%"),
        ({"no_price": "wait"}, "not one of expire, retry"),
        ({"limits": {"max_gross": 5}}, "already below its maintenance_margin"),
        ({"cost_bps": [1, 2]}, "cost_bps must be a number"),
        ({"seed": "1"}, "seed is '1', and must be the starting cash"),
        ({"volume_cap": "10%"}, "volume_cap is '10%'"),
        ({"params": 3}, "params is 3"),
        ({"limits": 0.25}, "limits is 0.25"),
        ({"limits": {"max_position": "25%"}}, "max_position is 25%"),
    ],
)
def test_a_setting_of_the_wrong_kind_is_named(market, keywords, message):
    with pytest.raises(TarebookError, match=message):
        tb.backtest("equal_weight", market, **keywords)


def test_a_verdict_does_not_call_months_days(market):
    monthly = market.table().resample("ME").last().pct_change().iloc[1:13]
    paragraph = tb.judge(monthly.S000, monthly.S001).paragraph
    assert "Over 12 periods" in paragraph
    assert "days" not in paragraph


def test_a_runs_notes_do_not_give_away_a_jump_in_the_holdout():
    market = tb.load("sample", symbols=["AMD"])
    assert "2016-04-22" in repr(tb.backtest("equal_weight", market))
    shown = repr(tb.backtest("equal_weight", market, holdout="2015-01-02"))
    assert "2016-04-22" not in shown
    assert "1992-06-18" in shown
