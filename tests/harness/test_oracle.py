import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

import tarebook as tb
from tests.harness.plain_loop import plain_nav, undo_split_adjustment
from tests.markets import eventful, without_interest

LOOKBACK, TOP = 60, 4


def everything(view):
    priced = ~np.isnan(view.close())
    return priced / priced.sum()


def plain_everything(indexes):
    return {name: 1 / len(indexes) for name in indexes}


def best(view):
    return tb.top(view.ret(LOOKBACK), TOP)


def plain_best(indexes):
    gains = {
        k: index[-1] / index[-1 - LOOKBACK] for k, index in indexes.items() if index[LOOKBACK:]
    }
    picks = sorted(gains, key=gains.get)[-TOP:]
    return {name: 1 / len(picks) for name in picks}


def assert_agrees(market, as_traded, rule, plain_rule, seed):
    run = tb.backtest(rule, market, cost_bps=7, seed=seed, start=market.dates[1])
    assert_allclose(run.nav, plain_nav(as_traded, plain_rule, cost_bps=7, seed=seed), rtol=1e-9)
    return run


@pytest.mark.parametrize("seed", [1e5, 1e8])
def test_nav_agrees_with_a_plain_loop_through_gaps_delistings_and_volume_caps(seed):
    table = eventful(600, 8, seed=1)
    run = assert_agrees(
        without_interest(table, prices="as_traded"), table, everything, plain_everything, seed
    )
    assert set(run.actions.kind) == {"split", "distribution", "delisting"}
    assert ("volume cap" in set(run.unfilled.reason)) == (seed == 1e8)


def test_total_returns_agree_with_a_plain_loop():
    table = eventful(600, 8, seed=2, gaps=False)
    assert_agrees(without_interest(table, prices="as_traded"), table, best, plain_best, 1e5)


@pytest.mark.shared_data
@pytest.mark.parametrize("name", ["stocks/as_traded", "etf/etf", "stocks/large_cap"])
def test_nav_agrees_with_a_plain_loop_on_real_prices(name, shared_data):
    path = shared_data / f"{name}.parquet"
    table = pd.read_parquet(path).assign(date=lambda rows: pd.to_datetime(rows.date))
    market = without_interest(path)
    if name == "stocks/large_cap":
        # The loop corrects nothing, so it is compared on the names that need no correction.
        changed = {one.symbol for one in market.findings if one.severity == "corrected"}
        assert len(changed) < 5
        table = undo_split_adjustment(table[~table.symbol.isin(changed)])
        market = market.select(sorted(set(table.symbol)))
    assert_agrees(market, table, everything, plain_everything, 1e5)
    assert_agrees(market, table, best, plain_best, 1e5)
