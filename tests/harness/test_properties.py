from dataclasses import replace

import numpy as np
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose

import tarebook as tb
from tarebook.market.actions import Actions
from tests.markets import eventful

DAYS = 130
markets = st.integers(0, 10_000).map(lambda seed: eventful(DAYS, 4, seed))
settings = st.fixed_dictionaries(
    {
        "every": st.sampled_from(["day", "week", "month"]),
        "fill": st.sampled_from(["close", "open"]),
        "whole_shares": st.booleans(),
        "cost_bps": st.sampled_from([0, 3.5, 80]),
        "seed": st.sampled_from([1e4, 1e8]),
        "limits": st.sampled_from(
            [
                {},
                {"max_position": 0.4, "min_cash": 0.1},
                {"max_turnover": 0.1, "max_drawdown": 0.05},
            ]
        ),
    }
)


def rule(view):
    return tb.top(view.ret(5) + view.close() / view.history(8).mean(axis=0), 2)


def load(table):
    return tb.load(table, prices="as_traded", cash_rate=0)


def run(market, options):
    return tb.backtest(rule, market, start=market.dates[10], **options)


@given(markets, settings, st.integers(60, DAYS - 2))
def test_later_days_change_nothing_earlier(table, options, last):
    market = load(table)
    later = np.arange(DAYS)[:, None] > last
    scramble = np.random.default_rng(last).uniform(0.1, 0.2, market.close.shape)
    split = Actions(*map(np.array, ([last + 1], [0], [7.0], [0.0])))
    kept = market.actions.take(market.actions.row <= last)
    rewritten = replace(
        market,
        # Whether a symbol ever trades again is the one later fact that a backtest does use.
        fields={name: np.where(later, x * scramble, x) for name, x in market.fields.items()},
        actions=Actions(*map(np.concatenate, zip(kept, split, strict=True))),
    )
    whole, day = run(market, options), market.index[last]
    for other in (run(rewritten, options), run(market.until(day), options)):
        assert other.nav[:day].equals(whole.nav[:day])
        assert other.benchmark[:day].equals(whole.benchmark[:day])
        assert other.fills[other.fills.date <= day].equals(whole.fills[whole.fills.date <= day])


@given(markets, settings)
def test_money_is_conserved(table, options):
    done = run(load(table), options)
    fills, actions = done.fills, done.actions
    spent = (fills.quantity * fills.price + fills.cost).groupby(fills.date).sum()
    flows = actions.groupby("date").cash.sum().sub(spent, fill_value=0)
    cash = options["seed"] + flows.reindex(done.nav.index, fill_value=0).cumsum()
    closes = table.pivot(index="date", columns="symbol", values="close").ffill()
    assert_allclose(done.cash, cash, atol=1e-10 * options["seed"])
    assert_allclose(done.nav, cash + (done.positions * closes).sum(axis=1)[cash.index], rtol=1e-10)
    assert done.positions.iloc[-1].tolist() == done.record.book.shares.tolist()
    assert done.cash.min() >= 0
    assert done.positions.min().min() >= 0


@given(markets, settings, st.permutations(["S000", "S001", "S002", "S003"]))
def test_symbol_order_does_not_matter(table, options, order):
    market = load(table)
    assert_allclose(run(market.select(order), options).nav, run(market, options).nav, rtol=1e-11)


@given(markets, settings, st.lists(st.floats(0, 9_999), min_size=2, max_size=6))
def test_more_cost_never_recharges_to_more_return(table, options, costs):
    done = run(load(table), options)
    assert done.recharge(sorted(costs)).total_return.is_monotonic_decreasing
    own = done.recharge(options["cost_bps"]).total_return.iloc[0]
    assert_allclose(own, done.nav.iloc[-1] / options["seed"] - 1, atol=1e-9, rtol=0)
