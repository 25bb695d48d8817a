"""Default costs, which follow each symbol's liquidity."""

import numpy as np
import pandas as pd
import pytest

import tarebook as tb
from tarebook.book.costs import BPS_PER_UNIT, DEFAULT_COST_BPS
from tarebook.book.liquidity import MAX_COST_BPS, WINDOW, Liquidity
from tests.markets import long

DAYS = WINDOW + 5


def stock(dollars, move):
    """It gains `move` each day, and trades `dollars` on the last but one, at the same volume."""
    close = 40 * (1 + move) ** (np.arange(DAYS) - (DAYS - 2.0))
    return {"close": close, "volume": np.full(DAYS, dollars / 40)}


def bps_paid(table, **settings):
    """On the last day, for a little of each symbol."""
    market = tb.load(table, prices="as_traded")
    run = tb.backtest("equal_weight", market, start=market.dates[-1], seed=100, **settings)
    fills = run.fills.set_index("symbol")
    return (fills.cost / (fills.quantity * fills.price) * BPS_PER_UNIT).to_dict()


def test_costs_follow_the_invariance_relation_between_a_floor_and_a_ceiling():
    table = long(
        BENCHMARK=stock(40e6, 0.02),
        THIN=stock(2e6, 0.03),
        EIGHTH=stock(5e6, 0.02),
        FUND=stock(30e9, 0.01),
        DEAD=stock(40, 0.05),
        UNKNOWN=stock(np.nan, 0.05),
    )
    # Kyle and Obizhaeva's benchmark stock pays 8.21. An eighth of its volume doubles that, and
    # the thin one pays 8.21 x 1.5 x (800,000 / 60,000) ^ (1/3).
    expected = {"BENCHMARK": 8.21, "EIGHTH": 16.42, "THIN": 29.20, "DEAD": MAX_COST_BPS}
    expected |= dict.fromkeys(["FUND", "UNKNOWN"], DEFAULT_COST_BPS)
    assert bps_paid(table) == pytest.approx(expected, abs=0.005)
    assert bps_paid(table, cost_bps=2) == pytest.approx(dict.fromkeys(expected, 2))


def test_a_cost_knows_nothing_of_its_own_day_and_is_not_moved_by_a_split():
    plain = stock(5e6, 0.02)
    last_day = {name: np.append(values[:-1], values[-1] * 1.2) for name, values in plain.items()}
    table = {"PLAIN": plain | {"split": np.ones(DAYS)}, "LAST": last_day}
    for name, day in (("EARLY", DAYS - 6), ("TODAY", DAYS - 1)):
        split = np.where(np.arange(DAYS) == day, 4, 1)
        scale = split.cumprod()
        table[name] = {
            "close": plain["close"] / scale,
            "volume": plain["volume"] * scale,
            "split": split,
        }
    assert bps_paid(long(**table)) == pytest.approx(dict.fromkeys(table, 16.42), abs=0.005)


def test_with_too_few_returns_a_symbol_is_as_volatile_as_the_benchmark_stock():
    assert bps_paid(long(A={"close": [40] * 3, "volume": [125_000] * 3})) == {
        "A": pytest.approx(16.42)
    }


@pytest.mark.shared_data
def test_spy_always_pays_the_floor_and_small_caps_several_times_as_much(shared_data):
    def bps(file, **more):
        market = tb.load(shared_data / file, **more)
        rows = np.arange(WINDOW, len(market.dates))
        rates = Liquidity.of(market).cost_rate(rows)[rows]
        return pd.DataFrame(rates * BPS_PER_UNIT).where(market.close[rows] > 0).stack().dropna()

    assert bps("etf/etf.parquet", symbols=["SPY"]).max() == pytest.approx(DEFAULT_COST_BPS)
    assert bps("stocks/small_cap.parquet").median() > 3 * DEFAULT_COST_BPS
