from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from arch.covariance.kernel import Bartlett

import tarebook as tb
from tarebook.errors import DataError
from tarebook.harness.results.attribution import MIN_FACTOR_PERIODS
from tarebook.harness.study import robustness
from tarebook.harness.study.robustness import (
    at_volatility_of,
    baselines,
    random_holdings,
    random_portfolios,
)
from tarebook.workspace.study_plan import StudyPlan
from tests.markets import eventful, random_walks, wide

PRICES = random_walks(700, 12)


def momentum(view):
    return tb.top(view.ret(60), 3)


@pytest.fixture(scope="module")
def run():
    return tb.backtest(momentum, tb.load(PRICES, cash_rate=0), cost_bps=10)


def attribution(run, table):
    return run.factors(table, of_lead=True)


def held_in(run, market, weights):
    (nav,) = baselines(run, StudyPlan(benchmark=weights), market).values()
    return nav


def alpha(run):
    return tb.judge(run, draws=100).alpha


def test_each_rebalance_day_is_a_backtest_on_that_day(run):
    alphas = robustness.by_rebalance_day(run)
    assert list(alphas.index) == list(range(1, 24))
    months = PRICES.index.to_series().groupby(PRICES.index.to_period("M"))
    # The data's last month is cut short, so its last day is not the month's.
    for number, days in ((3, months.nth(2)), (23, months.last()[:-1])):
        moved = tb.backtest(momentum, run.market, every=list(days), cost_bps=10)
        assert alphas[number] == pytest.approx(alpha(moved))


def test_a_week_has_five_rebalance_days_and_a_day_none():
    market = tb.load(PRICES[:120])
    assert len(robustness.by_rebalance_day(tb.backtest(momentum, market, every="week"))) == 5
    assert robustness.by_rebalance_day(tb.backtest(momentum, market, every="day")).empty


def test_random_holdings_keep_the_weights_and_turnover_but_only_in_listed_names():
    rng = np.random.default_rng(0)
    held = np.array(
        [tb.top(scores, 3) * 0.9 for scores in rng.normal(size=(60, 20)).cumsum(axis=0)]
    )
    listed = np.ones(held.shape, bool)
    listed[:, 19] = False
    drawn = random_holdings(held, listed, rng)
    assert np.array_equal(np.sort(drawn), np.sort(held))
    traded = [abs(np.diff(weights, axis=0)).sum(axis=1) for weights in (drawn, held)]
    assert traded[0] == pytest.approx(traded[1])
    assert (drawn != held).any()
    listed[30:, :10] = False
    drawn = random_holdings(held, listed, rng)
    assert np.array_equal(np.sort(drawn), np.sort(held))
    assert not drawn[~listed].any()


def test_random_portfolios_match_the_turnover_and_lack_the_skill():
    market = tb.load(eventful(500, 16))
    closes = market.table() * market.return_factor
    future = (closes.shift(-22) / closes.shift(-1)).rank(axis=1, ascending=False)
    oracle = tb.backtest((future <= 3) / 3, market, every="month")
    books = random_portfolios(oracle, 20)
    assert books.turnover.median() == pytest.approx(oracle.summary.strategy.turnover, rel=0.1)
    assert books.alpha.nunique() == 20
    assert books.alpha.max() < alpha(oracle) / 2
    assert books[:3].equals(random_portfolios(oracle, 3))
    assert random_portfolios(oracle, 0).empty


def test_random_portfolios_go_short_as_the_run_did_and_face_its_own_benchmark():
    def neutral(view):
        return tb.top(view.ret(60), 2) - tb.top(-view.ret(60), 2)

    market, limits = tb.load(PRICES[:300], cash_rate=0), {"max_short": 1.0, "max_gross": 2.0}
    run = tb.backtest(neutral, market, limits=limits, benchmark="cash")
    books = random_portfolios(run, 5)
    assert books.turnover.median() == pytest.approx(run.summary.strategy.turnover, rel=0.2)
    # These prices gain 100% a year, all of which is alpha against cash.
    rising = tb.load(PRICES[:300].mul(np.exp(np.arange(300) * 0.004), axis=0), cash_rate=0)
    assert random_portfolios(tb.backtest(momentum, rising, benchmark="cash"), 3).alpha.min() > 0.6
    assert random_portfolios(tb.backtest(momentum, rising), 3).alpha.mean() < 0.6


def test_attribution_agrees_with_least_squares_and_archs_errors(run):
    active, rng = run.returns - run.benchmark_returns, np.random.default_rng(1)
    factors = pd.DataFrame({"Mom": active + rng.normal(0, 0.01, len(active)), "RF": 0.0001})
    factors["HML"] = rng.normal(0, 0.01, len(active))
    table = attribution(run, factors[5:])
    design = np.column_stack([np.ones(len(active)), factors.Mom, factors.HML])[5:]
    fitted = np.linalg.lstsq(design, active[5:])[0]
    assert list(table.index) == ["alpha", "Mom", "HML"]
    assert table.loading[1:].tolist() == pytest.approx(fitted[1:])
    assert table.a_year.alpha == pytest.approx(fitted[0] * 252)
    assert table.a_year.sum() == pytest.approx(active[5:].mean() * 252)
    scores = design * (active[5:].to_numpy() - design @ fitted)[:, None]
    bread = np.linalg.inv(design.T @ design)
    errors = np.sqrt(
        np.diag(bread @ Bartlett(scores, bandwidth=6).cov.long_run @ bread) * len(scores)
    )
    assert table.t.tolist() == pytest.approx(fitted / errors, rel=0.03)


def test_monthly_factors_meet_monthly_returns(run):
    own, equal = (nav.resample("ME").last().pct_change() for nav in (run.nav, run.benchmark))
    table = attribution(run, pd.DataFrame({"F": (own - equal - 0.001) / 2}))
    assert (table.loading.F, table.a_year.alpha) == pytest.approx((2, 0.012))
    with pytest.raises(DataError, match="daily or monthly"):
        attribution(run, own.to_frame()[::3])
    with pytest.raises(DataError, match="share 23 dates"):
        attribution(run, run.returns.to_frame()[: MIN_FACTOR_PERIODS - 1])


def test_a_second_benchmark_is_a_book_that_pays_costs():
    market = tb.load(wide(A=[10, 10, 20], B=[10, 10, 5], C=[np.nan, np.nan, 1]), cash_rate=0)
    run = tb.backtest(lambda view: {"A": 1}, market, cost_bps=100)
    nav = held_in(run, market, {"A": 0.6, "B": 0.4})
    # By hand: 1% goes in costs, then 0.6 doubles and 0.4 halves.
    assert nav.tolist() == pytest.approx([100_000, 100_000 / 1.01, 140_000 / 1.01])
    with pytest.raises(DataError, match="benchmark's C lacks prices"):
        held_in(run, market, {"A": 0.6, "C": 0.4})


def test_a_second_benchmark_holds_a_fund_that_is_no_member_of_the_universe():
    market = tb.load(wide(A=[10, 10, 10], SPY=[10, 10, 12]), cash_rate=0)
    market = replace(market, members=np.array([[True, False]] * 3))
    run = tb.backtest(lambda view: {"A": 1}, market, cost_bps=0)
    assert held_in(run, market, {"SPY": 1.0}).iloc[-1] == pytest.approx(120_000)
    with pytest.raises(DataError, match="benchmark's SPY lacks prices"):
        held_in(run, market.between(market.dates[1], None), {"SPY": 1.0})


def test_a_second_benchmark_keeps_the_dates_of_a_table_of_weights():
    market = tb.load(PRICES[:60], cash_rate=0)
    table = pd.DataFrame({"S000": 1.0}, PRICES.index[[0, 7, 33]])
    mix = {"S001": 0.6, "S002": 0.4}
    run = tb.backtest(table, market, benchmark=mix)
    assert held_in(run, market, mix).tolist() == run.benchmark.tolist()


def test_a_matched_benchmark_has_the_runs_volatility_and_its_own_sharpe(run):
    matched = at_volatility_of(run, run.benchmark).pct_change().dropna()
    assert matched.std() == pytest.approx(run.returns.std())
    assert matched.mean() / matched.std() * 252**0.5 == pytest.approx(
        run.summary.equal_weight.sharpe
    )
