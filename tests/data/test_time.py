"""Growth, interest and schedules follow the clock, and every dated input is read alike."""

import numpy as np
import pandas as pd
import pytest

import tarebook as tb
from tarebook.errors import DataError
from tarebook.tables.dated import read_dated
from tests.data.loading import held, sessions
from tests.markets import wide


@pytest.mark.parametrize("own_dates", [False, True])
@pytest.mark.parametrize("code", ["24/7", "XSHG", "XTKS", "XNYS"])
def test_growth_and_interest_are_by_the_year_on_any_calendar(code, own_dates):
    days = sessions("2017-01-04", "2023-01-04", code)
    prices = pd.DataFrame({"A": 1.5 ** ((days - days[0]).days / 365.25)}, days)
    market = tb.load(prices, calendar="data" if own_dates else code, cash_rate=0.05)
    assert held(market, "A")["growth"] == pytest.approx(0.5, abs=0.003)
    idle = tb.backtest(pd.DataFrame({"A": [1e-9]}, days[:1]), market, cost_bps=0, seed=1e12)
    assert idle.summary["strategy"]["total_return"] == pytest.approx(1.05**6 - 1, abs=0.002)


def test_a_row_that_only_lists_a_dividend_is_no_period():
    months = pd.date_range("2010-01-01", "2019-12-01", freq="MS")
    prices = pd.DataFrame({"close": 100 * 1.1 ** (np.arange(len(months)) / 12)}, months)
    paid = pd.DataFrame({"dividend": 1e-6}, months[2:-1:3] + pd.Timedelta(days=14))
    market = tb.load(pd.concat([prices, paid]), calendar="data", prices="as_traded")
    assert held(market, "asset")["growth"] == pytest.approx(0.1, abs=0.001)
    assert len(market.actions.row) == len(paid)


@pytest.mark.parametrize("code", ["data", "24/7"])
def test_a_stock_among_coins_is_rebalanced_on_a_day_when_it_trades(code):
    open_days = sessions("2024-01-02", "2024-04-30")
    stock = pd.Series(np.where(open_days < "2024-03-01", 100.0, 80.0), open_days)
    table = pd.DataFrame({"STOCK": stock, "COIN": 10.0}, pd.date_range("2024-01-02", "2024-04-30"))
    market = tb.load(table, calendar=code, cash_rate=0)

    def leave_in_february(view):
        return {"STOCK" if view.today.month == 1 else "COIN": 1.0}

    assert tb.backtest(leave_in_february, market, every="week", cost_bps=0).nav.nunique() == 1
    # March ended with Good Friday and a weekend.
    assert np.datetime64("2024-03-28") in market.calendar.rebalance_days("month")


@pytest.mark.parametrize(
    ("label", "day"),
    [
        ("2024-02", "2024-02-29"),
        ("2024M02", "2024-02-29"),
        ("Feb 2024", "2024-02-29"),
        ("2024-Q1", "2024-03-31"),
        ("2024", "2024-12-31"),
        (pd.Period("2024-02"), "2024-02-29"),
    ],
)
def test_a_periods_label_means_its_last_day(label, day):
    assert read_dated(pd.Series([1.0], [label]), "here").index.tolist() == [pd.Timestamp(day)]


@pytest.mark.parametrize(
    "months", [["2024-02", "2024-03"], pd.period_range("2024-02", periods=2, freq="M")]
)
def test_weights_labelled_by_month_trade_once_the_month_is_over(months):
    days = sessions("2024-01-02", "2024-04-30")
    rises = {"A": np.where(days < "2024-02-15", 10, 12), "B": np.where(days < "2024-03-15", 5, 6)}
    market = tb.load(pd.DataFrame(rises, days), cash_rate=0)
    run = tb.backtest(pd.DataFrame({"A": [1, 0], "B": [0, 1]}, months), market, cost_bps=0)
    assert (str(run.fills.date[0].date()), run.nav.nunique()) == ("2024-03-01", 1)


def test_weights_find_their_symbols_as_prices_do():
    prices = wide(A=[10, 11, 12], B=5).set_axis([11111, "BRK-B"], axis=1)
    weights = pd.DataFrame(0.5, prices.index[:1], [11111, "brk.b"])
    for table in (weights, weights.stack().rename_axis(["date", "ticker"]).reset_index()):
        assert tb.backtest(table, tb.load(prices)).fills.symbol.tolist() == ["11111", "BRK-B"]
    with pytest.raises(tb.TarebookError, match="two columns for BRK-B"):
        tb.backtest(weights.assign(**{"BRK-B": 0}), tb.load(prices))


def test_a_rule_that_can_fill_runs_although_equal_weights_first_order_cannot():
    table = wide(A=[np.nan, 101, 102, 103], B=[50, np.nan, 50, 50])
    assert held(tb.load(table), "A")["total_return"] == pytest.approx(103 / 101 - 1)


def test_an_index_given_as_returns_is_refused():
    prices = wide(A=100.0 + np.arange(30))
    run = tb.backtest("equal_weight", tb.load(prices))
    with pytest.raises(DataError, match="not a level"):
        run.against_index(pd.Series(np.resize([0.01, -0.008, 0.002], 30), prices.index))
    written = prices.A.set_axis(prices.index.strftime("%d %b %Y"))
    assert run.against_index(written)["index"]["total_return"] == pytest.approx(0.29)
