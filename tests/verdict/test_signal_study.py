from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from scipy import stats

import tarebook as tb
from tarebook.figures import signals as figures
from tarebook.harness.signal_study import DECAY_MONTHS, measure_signals
from tarebook.sleeves.signals import signal
from tests.markets import random_walks, trading_days

NAMES = ["momentum_6_1", "sharpe_momentum", "monthly_reversal", "low_skew"]


@pytest.fixture(scope="module")
def prices():
    """Each symbol keeps its own drift, so momentum is real and reversal loses."""
    return random_walks(900, 20) * np.exp(np.outer(range(900), np.linspace(-0.004, 0.004, 20)))


@pytest.fixture(scope="module")
def study(prices):
    names = [*NAMES, "illiquidity", "wide_spread"]
    return measure_signals(tb.load(prices), names, cost_bps=10, workers=1)


def test_a_planted_signal_is_found_and_its_twin_is_the_same_bet(study):
    table = study.table
    assert study.verdict.label == "beats" and study.verdict.name in NAMES[:2]
    assert (table.p_value <= 0.05).tolist() == [True, True, False, False]
    assert table.ic.momentum_6_1 > 5 * table.ic_error.momentum_6_1
    assert table.ic.monthly_reversal < 0
    assert table.turnover.monthly_reversal > 2 * table.turnover.momentum_6_1
    assert sorted(study.groups) == [["low_skew"], NAMES[:2], ["monthly_reversal"]]
    assert study.shown.index[0] == study.verdict.name


def test_a_signal_that_cannot_be_measured_says_why(study, prices):
    assert "- illiquidity needs volume, which the data lacks." in str(study)
    assert "needs high and low" in study.skipped["wide_spread"]
    with pytest.raises(tb.TarebookError, match="same_month needs a longer"):
        measure_signals(tb.load(prices[:700]), "same_month")
    with pytest.raises(tb.TarebookError, match="3 symbols"):
        measure_signals(tb.load(prices.iloc[:, :2]))
    with pytest.raises(tb.TarebookError, match="step is 0"):
        measure_signals(tb.load(prices), step=0)


@pytest.mark.parametrize("month", DECAY_MONTHS[:3])
def test_the_ic_is_against_returns_that_start_at_the_next_close(study, prices, month):
    close, expected = prices.to_numpy(), []
    for day in range(126, len(close) - 1 - 21 * month, 5):
        end = day + 1 + 21 * month
        ahead = close[end] / close[end - 21]
        expected.append(stats.spearmanr(close[day - 21] / close[day - 126], ahead)[0])
    assert study.ic(month).momentum_6_1.dropna().tolist() == pytest.approx(expected)
    assert study.decay[month].momentum_6_1 == pytest.approx(np.mean(expected))


def test_splits_and_dividends_count_in_the_returns_ahead(study, prices):
    long = prices.stack().rename("close").rename_axis(["date", "symbol"]).reset_index()
    own, day = long.symbol == "S019", prices.index[400]
    long["split"] = np.where(own & (long.date == day), 4.0, 1.0)
    long.loc[own & (long.date >= day), "close"] /= 4
    split = measure_signals(tb.load(long, prices="as_traded"), NAMES[0], workers=1)
    assert split.table.ic.iloc[0] == pytest.approx(study.table.ic.iloc[0])


def test_the_net_lead_is_the_backtests(study, prices):
    start = study.runs.returns.index[0]
    run = tb.backtest(
        signal, tb.load(prices), params={"name": "low_skew"}, cost_bps=10, start=start
    )
    lead = (run.returns - run.benchmark_returns).mean() * 252
    assert study.table.active_return.low_skew == pytest.approx(lead)
    assert study.table.turnover.low_skew == pytest.approx(run.summary.strategy.turnover)


def test_the_error_allows_for_overlap():
    """A score that never changes has daily ICs that overlap by 21 days."""
    days = 6_000
    steps = np.random.default_rng(0).normal(size=(days, 10)) * 0.001 * 1.3 ** np.arange(10)
    market = tb.load(pd.DataFrame(np.exp(steps.cumsum(axis=0)), trading_days(days)).add_prefix("S"))
    study = measure_signals(market, "low_volatility", step=1, workers=1)
    ic = study.ic().low_volatility.dropna()
    assert study.table.ic_error.iloc[0] == pytest.approx(stats.sem(ic[::21]), rel=0.25)


def test_a_holdout_hides_later_days_from_the_ic_too(workspace, prices):
    hidden = prices.index[600]
    study = measure_signals(tb.load(prices), NAMES[0], holdout=hidden, workers=1)
    assert study.ic().dropna().index[-1] < prices.index[600 - 22]
    assert any("holdout" in note for note in study.notes)


def test_unfilled_orders_are_noted(prices):
    market = tb.load(prices)
    thin = replace(market, fields={**market.fields, "volume": np.full(prices.shape, 500.0)})
    assert "left unfilled" in measure_signals(thin, NAMES[0], workers=1).notes[-1]


def test_the_family_is_judged_against_an_index(study, prices):
    verdict = study.against(tb.load(prices, symbols=["S010"]))
    lead = study.runs.returns[f"name={verdict.name}"] - prices.S010.pct_change()
    assert (verdict.against, verdict.active_return) == ("S010", pytest.approx(252 * lead.mean()))
    with pytest.raises(tb.TarebookError, match="one symbol"):
        study.against(tb.load(prices))


def test_the_figures_draw_the_table(study):
    table, bets = study.table, study.bets
    dots = figures.ic_figure(table.ic, table.ic_error, "").axes[0].lines[0]
    assert list(dots.get_xdata()) == sorted(table.ic)
    bars = figures.lead_figure(table.active_return, table.p_value <= 0.05, "").axes[0].patches
    assert [bar.get_width() for bar in bars] == sorted(table.active_return)
    assert bars[0].get_facecolor() != bars[-1].get_facecolor()
    assert len(figures.decay_figure(study.decay, "").axes[0].texts) == study.decay.size
    boxes = figures.bets_figure(bets, list(table.index), "").axes[0].patches
    assert sorted(box.get_width() for box in boxes) == [1, 1, 2]
