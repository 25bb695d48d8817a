from dataclasses import replace

import numpy as np
import pytest

import tarebook as tb
from tarebook.book.costs import DEFAULT_COST_BPS
from tarebook.book.liquidity import BENCHMARK_BPS, BENCHMARK_VOLATILITY
from tarebook.harness.results import presentation
from tarebook.harness.results.recharge import MAX_BREAK_EVEN_BPS, undercharge
from tests.markets import wide, without_interest
from tests.rules import scripted


def test_a_recharge_compounds_and_never_asks_the_rule():
    market, asked = without_interest(wide(A=[10, 10, 20, 20], B=[10] * 4)), []

    def rule(view):
        asked.append(view.today)
        return {"A": 1} if view.today < market.index[2] else {"B": 1}

    run = tb.backtest(rule, market, every="day", cost_bps=0)
    table = run.recharge([0, 100, {"A": 100, "default": 0}])
    # By hand: 1% of the book to buy A, and after it doubles 2% to switch, or 1% if B is free.
    assert table.total_return.tolist() == pytest.approx(
        [1, 0.99 * 2 * 0.98 - 1, 0.99 * 2 * 0.99 - 1]
    )
    assert table.index.tolist() == [0, 100, "per symbol"]
    assert run.recharge(9_000).total_return.tolist() == [-1]
    assert len(asked) == 3


def test_a_recharge_refunds_too():
    run = scripted(wide(A=[10, 10]), {"A": 0.5}, cost_bps=100)
    assert run.recharge([0, 100]).total_return.tolist() == pytest.approx([0, -0.005])


def test_the_break_even_cost_charges_equal_weight_alike():
    table = wide(A=[10, 10, 10.2, 10.2], B=[10] * 4)
    run = scripted(table, {"A": 1}, None, {"B": 1}, every=[table.index[3]])
    # By hand: 1.02 (1 - c)(1 - 2c) = (1 - c)(1.01 - 0.01 c), as equal weight trades 1% of its seed.
    assert run.break_even_bps == pytest.approx(1e4 * 0.01 / 2.03)
    assert "gone at a cost of 49.3 bps" in presentation.break_even(run)
    level = run.recharge(run.break_even_bps).iloc[0]
    assert level.total_return == pytest.approx(level.benchmark_total_return)


@pytest.mark.parametrize(
    ("weights", "bps", "words"),
    [
        ({"B": 1}, 0, "even at no cost"),
        ([0.5, 0.5], 0, "even at no cost"),
        ({"A": 1}, np.inf, "any cost"),
    ],
)
def test_a_lead_may_be_absent_or_outlast_any_cost(weights, bps, words):
    run = scripted(wide(A=[10, 10, 12], B=[10] * 3), weights, every="month")
    assert run.break_even_bps == bps
    assert words in presentation.break_even(run)


def test_a_lead_of_cents_breaks_even_under_one_basis_point():
    table = wide(A=[10, 10, 10.001, 10.001], B=[10] * 4)
    run = scripted(table, {"A": 1}, None, {"B": 1}, every=[table.index[3]])
    # By hand, as above: a lead of 0.5 bps is spent on a switch that pays the cost twice.
    assert run.break_even_bps == pytest.approx(0.25, rel=1e-3)


@pytest.mark.parametrize("share", [0.999, 1.001])
def test_a_break_even_cost_is_given_only_up_to_the_limit(share):
    cost = share * MAX_BREAK_EVEN_BPS / 1e4
    # By hand, as above: A's growth g breaks even where g (1 - 2c) = (g + 1 - (g - 1) c) / 2.
    growth = (1 + cost) / (1 - 3 * cost)
    table = wide(A=[10, 10, 10 * growth, 10 * growth], B=[10] * 4)
    run = scripted(table, {"A": 1}, None, {"B": 1}, every=[table.index[3]])
    assert run.break_even_bps == pytest.approx(1e4 * cost if share < 1 else np.inf)


def test_a_tie_at_no_cost_is_no_lead_even_for_a_rule_that_trades_less():
    run = scripted(wide(A=[10] * 3, B=[10] * 3), {"A": 0.5})
    assert run.recharge(5).total_return.item() > run.recharge(5).benchmark_total_return.item()
    assert run.break_even_bps == 0


@pytest.mark.parametrize("volume", [None, [np.nan, 1e6]])
def test_an_unknown_volume_is_charged_as_the_benchmark_stocks(volume):
    closes = np.cumprod(1 + BENCHMARK_VOLATILITY * np.resize([1, -1], 30))
    market, unknown = tb.load(wide(A=closes, B=closes), cash_rate=0), 0.7
    if volume:
        fields = {**market.fields, "volume": np.tile(volume, (30, 1))}
        market, unknown = replace(market, fields=fields), 0.5
    run = tb.backtest(lambda view: [0.5, 0.2], market, start=market.dates[25], every="never")
    extra = unknown * run.nav.iloc[0] * (BENCHMARK_BPS - DEFAULT_COST_BPS) / 1e4
    assert (undercharge(run) * run.nav).tolist() == pytest.approx([0, extra, 0, 0, 0, 0])
