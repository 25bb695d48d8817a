import numpy as np
import pandas as pd
import pytest

import tarebook as tb
from tarebook import metrics
from tarebook.book.costs import DEFAULT_COST_BPS
from tarebook.book.ledger import DEFAULT_SEED
from tarebook.errors import TarebookError
from tests.markets import random_walks, wide, without_interest
from tests.rules import scripted


def test_drawdown_counts_from_the_starting_capital():
    run = scripted(wide(A=[100, 100, 88, 92, 95]), {"A": 1})
    assert run.summary.strategy.max_drawdown == pytest.approx(-0.12)
    assert metrics.drawdowns(np.array([1_000, 880, 920, 950])).min() == pytest.approx(-0.12)


def test_a_year_is_252_trading_days():
    assert metrics.annual_growth(np.geomspace(100, 121, 505)) == pytest.approx(0.10)


def test_sharpe_takes_a_daily_rate_and_a_sample_deviation():
    returns = np.array([0.01, -0.005, 0.007, -0.002, 0.004])
    assert metrics.volatility(returns) == pytest.approx(0.098754, abs=5e-7)
    assert metrics.sharpe(returns - metrics.daily_rate(0.05, 252), 252) == pytest.approx(
        6.650905, abs=5e-7
    )
    assert metrics.sharpe(returns, 252) == pytest.approx(7.145010, abs=5e-7)
    assert np.isnan(metrics.sharpe(np.full(5, 0.01), 252))


def test_a_decision_before_a_closed_day_fills_after_it():
    run = scripted(wide("2025-01-08", A=[10, 10, 10]), {"A": 1})
    assert run.fills.date.tolist() == [pd.Timestamp("2025-01-10")]
    assert run.stale.empty


def fill_days(market, **options):
    return tb.backtest("equal_weight", market, **options).fills.date.dt.strftime("%m-%d").unique()


def test_the_first_day_rebalances_and_the_months_last_full_day_still_does():
    market = without_interest(random_walks(62, 3, start="2025-10-01"))
    assert str(market.dates[-1]) == "2025-12-29"
    assert list(fill_days(market)) == ["10-02", "10-31", "11-26"]
    assert list(fill_days(market, start="2025-10-31")) == ["10-31", "11-26"]
    assert list(fill_days(market, start="2025-11-01", end="2025-11-25")) == ["11-03"]
    assert list(fill_days(market, start="1999-01-01", every=["2025-11-08"])) == ["10-02", "11-10"]


def test_nav_opens_at_the_seed_the_day_before_and_day_ones_cost_is_a_drawdown():
    run = tb.backtest("equal_weight", without_interest(wide(A=[10, 10, 10])), start="2021-03-03")
    assert run.nav.index.day.tolist() == [2, 3]
    assert run.nav.tolist() == pytest.approx(
        [DEFAULT_SEED, DEFAULT_SEED / (1 + DEFAULT_COST_BPS / 1e4)]
    )
    assert run.summary.strategy.max_drawdown < 0
    assert run.fills.columns.tolist() == ["date", "symbol", "quantity", "price", "cost"]


def test_equal_weight_is_its_own_benchmark():
    run = tb.backtest(
        "equal_weight", without_interest(random_walks(90, 4)), every="week", cost_bps=9
    )
    assert run.nav.tolist() == run.benchmark.tolist()
    assert run.returns.tolist() == run.benchmark_returns.tolist()
    assert run.returns.tolist() == pytest.approx(run.nav.pct_change()[1:].tolist())


def test_turnover_exposure_and_cost_by_hand():
    run = scripted(wide(A=[10] * 5), {"A": 0.5}, None, {}, cost_bps=100)
    # $500 is bought, leaving 995, and sold, leaving 990, in 4 of a year's 252 days.
    traded = (500 / 995 + 500 / 990) * 63
    assert run.summary.strategy[["turnover", "cost", "exposure"]].tolist() == pytest.approx(
        [traded / 2, traded / 100, 500 / 995 / 2]
    )
    assert run.weights.A.tolist() == pytest.approx([0, 500 / 995, 500 / 995, 0, 0])


def test_equal_weight_is_set_beside_an_index():
    table = wide(A=[10, 10, 12], B=[10, 10, 10])
    run, index = scripted(table, {"A": 1}), pd.Series([50, 50, 52], table.index)
    for given in (index, without_interest(index.to_frame("INDEX"))):
        assert run.against_index(given).loc["total_return"].tolist() == pytest.approx(
            [0.2, 0.1, 0.04]
        )
    with pytest.raises(TarebookError, match="must cover 2021-03-01 to 2021-03-03"):
        run.against_index(index[1:])


def test_markup_in_a_name_shows_as_text():
    name = "<script>$x^^$</script>"
    market = without_interest(wide(**{name: [10, 10, np.nan, 10]}), simulated=True)

    def rule(view):
        return [1]

    rule.__name__ = name
    html = tb.backtest(rule, market)._repr_html_()
    assert "<script>" not in html
    assert "&lt;script&gt;" in html
    assert "SIMULATED" in html
    assert "data:image/png" in html


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"cost": 5}, "'cost' is not a setting"),
        ({"limits": {"max_postion": 0.1}}, "'max_postion' is not a limit"),
        ({"limits": {"max_sector": 0.1}}, "A has none"),
        ({"fill": "noon"}, "close, open"),
        ({"fill": "open"}, "needs opening prices"),
        ({"seed": 0}, "starting cash"),
        ({"volume_cap": 10}, "fraction"),
        ({"cost_bps": -1}, "at least 0"),
        ({"cost_bps": np.nan}, "at least 0"),
        ({"cost_bps": "low"}, "must be a number"),
        ({"cost_bps": {"B": 1}}, "no entry for A"),
        ({"start": "2030-01-01"}, "No day can fill from 2030-01-01"),
    ],
)
def test_a_wrong_setting_is_named(options, message):
    with pytest.raises(TarebookError, match=message):
        tb.backtest("equal_weight", without_interest(wide(A=[1, 1])), **options)
