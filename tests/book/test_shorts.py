import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

import tarebook as tb
from tarebook.book.settings import Settings
from tests.harness.plain_loop import month_ends
from tests.markets import eventful, long, random_walks, wide
from tests.rules import scripted, trades

LONG_SHORT = {"limits": {"max_short": 1, "max_gross": 2}}
FIELDS = ("close", "split", "dividend")
NO_FEES = {"borrow_rate": 0, "margin_spread": 0}


def test_a_short_keeps_its_proceeds_as_cash_follows_a_split_and_pays_the_dividend():
    table = long(A={"close": [10, 10, 4, 3], "split": [1, 1, 2, 1], "dividend": [0, 0, 0, 1]})
    run = scripted(table, {"A": -0.5}, **LONG_SHORT, **NO_FEES)
    assert run.positions.A.tolist() == [0, -50, -100, -100]
    assert run.cash.tolist() == [1_000, 1_500, 1_500, 1_400]
    assert run.nav.tolist() == [1_000, 1_000, 1_100, 1_100]


def test_borrowing_shares_and_cash_is_never_free_by_default():
    flat, default = wide(A=[10] * 254), Settings()
    short = scripted(flat, {"A": -1}, **LONG_SHORT)
    fee = 252 * 1_000 * ((1 + default.borrow_rate) ** (1 / 252) - 1)
    assert fee > 0
    assert short.nav.iloc[-1] == pytest.approx(1_000 - fee)
    levered = scripted(tb.load(flat, cash_rate=0.03), {"A": 2}, **LONG_SHORT)
    seed = 1_000 * 1.03 ** (1 / 252)
    assert default.margin_spread > 0
    assert levered.nav.iloc[-1] == pytest.approx(seed * (2 - (1.03 + default.margin_spread)))
    assert f"It paid ${fee:,.0f} to borrow shares" in " ".join(short.notes)


def test_orders_can_go_short_only_when_a_limit_allows_it():
    orders = [tb.Order("A", 5)], [tb.Order("A", -8)]
    assert scripted(wide(A=[10] * 3), *orders).positions.A.iloc[-1] == 0
    assert scripted(wide(A=[10] * 3), *orders, **LONG_SHORT).positions.A.iloc[-1] == -3


def test_weights_beyond_a_limit_that_was_given_are_trimmed_to_it():
    run = scripted(wide(A=[10] * 2), {"A": 3}, **LONG_SHORT)
    assert trades(run.refusals, "quantity", "reason") == [(100, "leverage")]


def test_a_book_below_its_maintenance_margin_is_closed_for_good_and_says_so():
    # At 16, equity of 400 is exactly a quarter of the 1,600 that is short. At 17 it is less.
    prices = wide(A=[10, 10, 16, 17, 18, 5, 5])
    limits = {"max_short": 1, "max_gross": 2, "max_order": 0.01}
    run = scripted(prices, {"A": -1}, *[None] * 4, {"A": -1}, limits=limits, **NO_FEES)
    assert trades(run.fills, "date", "quantity") == [
        (prices.index[1], -100),
        (prices.index[4], 100),
    ]
    assert run.nav.tolist()[-3:] == [200, 200, 200]
    note = f"On {prices.index[3]:%F} its equity fell below the maintenance margin of 25%"
    assert note in " ".join(run.notes) and note in " ".join(run[prices.index[5] :].notes)
    assert "maintenance" not in " ".join(run[: prices.index[2]].notes)


def test_a_book_that_loses_more_than_it_has_loses_everything_once():
    run = scripted(wide(A=[10, 10, 25, 25, 25]), {"A": -1}, **LONG_SHORT, borrow_rate=0)
    assert run.nav.tolist() == [1_000, 1_000, -500, -500, -500]
    assert run.returns.tolist() == [0, -1, 0, 0]
    assert run.summary.strategy.growth == -1


def test_selling_out_keeps_to_the_volume_cap_and_pays_its_costs():
    table = long(A={"close": [10, 10, 17, 17, 17, 17], "volume": [1_000, 200, 200, 200, 200, 200]})
    run = scripted(table, {"A": -1}, **LONG_SHORT, **NO_FEES, cost_bps=None, every="never")
    assert trades(run.fills, "quantity") == [(-100,), (20,), (20,), (20,)]
    assert (run.fills.cost > 0).all()


def plain_levered_nav(table, weights, *, cost, cash_rate, borrow_rate, margin_spread):
    """Daily NAV from $100,000, a day and a symbol at a time, on as-traded rows with no gaps."""
    days = {
        x: table.pivot(index="date", columns="symbol", values=x).to_dict("index") for x in FIELDS
    }
    dates = sorted(days["close"])
    rebalances = month_ends(dates[0], dates[-1]) | {dates[1]}
    cash, shares, short, navs = 100_000, dict.fromkeys(weights, 0), 0, [100_000]
    for day in dates[1:]:
        close, split, dividend = (days[name][day] for name in FIELDS)
        cash *= (1 + cash_rate + (margin_spread if cash < 0 else 0)) ** (1 / 252)
        cash -= short * ((1 + borrow_rate) ** (1 / 252) - 1)
        for name in shares:
            cash += shares[name] * dividend[name]
            shares[name] *= split[name] or 1
        if day in rebalances:
            nav = cash + sum(shares[name] * close[name] for name in shares)
            for name, weight in weights.items():
                dollars = weight * nav - shares[name] * close[name]
                cash -= dollars + abs(dollars) * cost
                shares[name] += dollars / close[name]
        short = sum(max(-shares[name] * close[name], 0) for name in shares)
        navs.append(cash + sum(shares[name] * close[name] for name in shares))
    return navs


def agrees_with_a_plain_loop(market, table, weights):
    fees = {"borrow_rate": 0.03, "margin_spread": 0.02}
    limits = {"max_short": 1, "max_gross": 2.5}
    run = tb.backtest(
        lambda view: weights, market, cost_bps=7, volume_cap=None, limits=limits, **fees
    )
    assert {"split", "distribution"} <= set(run.actions.kind)
    expected = plain_levered_nav(table, weights, cost=7e-4, cash_rate=0.02, **fees)
    assert_allclose(run.nav, expected, rtol=1e-9)


@pytest.mark.parametrize("weights", [(0.7, 0.3, -0.4, -0.6), (0.9, 0.6, 0.3, -0.2)])
def test_long_short_and_levered_books_agree_with_a_plain_loop(weights):
    table = eventful(300, 4, gaps=False, splits=0.01)
    market = tb.load(table, cash_rate=0.02)
    agrees_with_a_plain_loop(market, table, dict(zip(market.symbols, weights, strict=True)))


@pytest.mark.shared_data
@pytest.mark.parametrize("weights", [(0.5, 0.4, -0.3, -0.4), (0.5, 0.5, 0.6, -0.2)])
def test_they_agree_on_real_prices_with_splits_and_dividends(weights, shared_data):
    names = ["AAPL", "NKE", "KO", "V"]
    table = pd.read_parquet(shared_data / "stocks" / "as_traded.parquet")
    table = table[table.symbol.isin(names) & (table.date >= "2012-01-03")]
    market = tb.load(table, cash_rate=0.02)
    agrees_with_a_plain_loop(market, table, dict(zip(names, weights, strict=True)))


@pytest.mark.peers
def test_a_long_short_book_with_no_financing_agrees_with_vectorbt():
    import vectorbt as vbt

    prices, weights = random_walks(300, 4), np.array([0.5, 0.3, -0.2, -0.4])
    market = tb.load(prices, cash_rate=0)
    run = tb.backtest(lambda view: weights, market, cost_bps=5, **LONG_SHORT, **NO_FEES)
    size = np.where(prices.index.isin(run.fills.date)[:, None], weights, np.nan)
    theirs = vbt.Portfolio.from_orders(
        prices,
        size,
        size_type="targetpercent",
        direction="both",
        cash_sharing=True,
        group_by=True,
        call_seq="auto",
        val_price=np.inf,
        fees=5e-4,
        init_cash=run.nav.iloc[0],
    )
    assert_allclose(run.nav, theirs.value(), rtol=1e-9)


@pytest.mark.parametrize(
    ("weight", "limits", "prices"),
    [(-1, {"max_short": 1}, [10, 10, 17, 17, 10]), (2, {"max_gross": 2}, [10, 10, 6, 6, 10])],
)
def test_a_margin_call_comes_between_decisions_with_either_limit_alone(weight, limits, prices):
    run = scripted(wide(A=prices), {"A": weight}, limits=limits, **NO_FEES)
    assert run.positions.A.tolist() == [0, 100 * weight, 100 * weight, 0, 0]


def test_a_short_of_under_a_dollar_pays_its_fee_and_a_long_one_pays_none():
    run = scripted(wide(A=[10] * 3, B=[10] * 3), {"A": -0.0005, "B": 0.0005}, **LONG_SHORT)
    daily = (1 + Settings().borrow_rate) ** (1 / 252) - 1
    assert run.record.daily.borrow_fee[-1] == pytest.approx(0.5 * daily)


def test_cents_of_cash_earn_the_cash_rate_and_not_the_margin_rate():
    run = scripted(tb.load(wide(A=[10] * 3), cash_rate=0.03), {}, seed=0.5, **LONG_SHORT)
    assert run.nav.iloc[-1] == pytest.approx(0.5 * 1.03 ** (2 / 252), rel=1e-12)
