"""What a verdict is given, and each step that it takes, against slower ways of working them out."""

from collections import namedtuple
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from scipy import signal, stats

import tarebook as tb
from tarebook.data.scores import FROM_FILES
from tarebook.harness import judge as judge_module
from tarebook.harness.judge import MIN_DRAWS, SIZE_DAYS, weekdays
from tarebook.market.market import Finding
from tarebook.verdict import hindsight
from tarebook.verdict.alpha import (
    CASH_LIKE_DEVIATION,
    LAGS,
    MIN_BETA_PERIODS,
    alpha_beta,
    regress,
    signal_to_noise,
    with_beta_floor,
)
from tarebook.verdict.bootstrap import (
    COLUMNS_AT_ONCE,
    MIN_ACTIVE_DAYS,
    MISSING_MARGIN,
    Draws,
    Luck,
    active_days,
    rivals_of,
)
from tarebook.verdict.statistics import Sharpe
from tarebook.verdict.verdict import LEVEL, MIN_LEAD, MIN_PERIODS
from tarebook.verdict.weigh import MAX_INFORMATION_RATIO, Background, Variants, take_tares
from tests.markets import random_walks
from tests.verdict.worlds import NOISE, benchmark_of, judge, leads, world

DAYS = 300
WEIGHTS = "hindsight: average weights"
BENCHMARK = benchmark_of(DAYS).to_numpy()


@pytest.fixture
def gathered(monkeypatch):
    """`tb.judge`, stopped where it has the variants and the background that it would weigh."""
    stopped = namedtuple("Stopped", "variants background")
    stopped.label = None
    monkeypatch.setattr(judge_module, "weigh", lambda *given, **_: stopped(*given[:2]))
    return tb.judge


def tares_of(returns, benchmark=BENCHMARK, cash=0.0, known=True, draws=200, **background):
    days, table = weekdays(DAYS), returns.reshape(DAYS, -1)
    arrays = days, table, benchmark, np.full(DAYS, cash), np.full(DAYS, known)
    return take_tares(Variants(*arrays, 252, draws), Background(**background))


def intercept(returns, *controls):
    shifted = [np.roll(BENCHMARK, lag) for lag in range(-LAGS, LAGS + 1)]
    return (
        252 * np.linalg.lstsq(np.column_stack([np.ones(DAYS), *shifted, *controls]), returns)[0][0]
    )


def test_a_fee_is_paid_on_its_own_day_or_the_next_open_one(gathered):
    returns, benchmark = world([0], 10)
    dates = ["2021-02-26", "2021-03-01", "2021-03-06", "2021-03-12", "2021-03-15"]
    fees = pd.DataFrame({"model": [9, 1, 2, 3, 9], "data": [9, 0, 0, 1, 9]}, dates) / 1_000
    variants, _ = gathered(returns, benchmark, fees=fees)
    paid = 1_000 * (returns.v0 - variants.returns[:, 0])
    assert paid.tolist() == pytest.approx([1, 0, 0, 0, 0, 2, 0, 0, 0, 4])


def test_cash_earns_each_days_own_rate_and_nothing_outside_the_market(gathered):
    returns, benchmark = world([0], 30)
    rates = np.linspace(0.01, 0.09, 20)
    market = replace(
        tb.load((1 + returns).cumprod()[5:25], cash_rate=0), cash_rate=rates, rated=None
    )
    variants, background = gathered(returns, benchmark, market=market)
    assert variants.cash == pytest.approx(np.pad((1 + rates) ** (1 / 252) - 1, 5))
    assert variants.rate_known.tolist() == [False] * 5 + [True] * 20 + [False] * 5
    assert not background.tilts[25:].any()


def test_size_is_a_months_dollar_volume_where_there_is_any_and_else_price(gathered, monkeypatch):
    seen = []
    monkeypatch.setattr(hindsight, "tilts", lambda *given: seen.append(given) or given[1])
    prices = random_walks(50, 3)
    prices.iloc[30, 1], prices.iloc[:4, 2] = np.nan, np.nan
    volume = np.random.default_rng(0).integers(0, 4, prices.shape).astype(float)
    members = np.arange(50)[:, None] < [50, 50, 40]
    for traded in (volume, 0 * volume):
        market = tb.load(prices)
        market = replace(market, fields={**market.fields, "volume": traded}, members=members)
        gathered(*(prices.S000.pct_change() ** power for power in (1, 2)), market=market)
    (_, returns, size), (_, _, price) = seen
    dollars = (prices.ffill() * volume).mask(volume == 0)
    by_hand = [dollars[: day + 1].tail(SIZE_DAYS).mean() for day in range(50)]
    assert size == pytest.approx(np.array(by_hand), nan_ok=True)
    assert price == pytest.approx(prices.ffill().to_numpy(), nan_ok=True)
    moves = (prices.ffill() / prices.ffill().shift() - 1).where(members)
    assert returns == pytest.approx(moves.to_numpy(), nan_ok=True)


def test_average_weights_are_over_the_days_that_a_name_was_a_member_or_held(gathered):
    def switching(view):
        return {"S000": 0.3, "S001": 0.4} if view.today.month == 1 else {"S000": 0.6}

    prices = random_walks(70, 2)
    members = np.arange(70)[:, None] < [70, 30]
    run = tb.backtest(switching, replace(tb.load(prices, cash_rate=0.05), members=members))
    _, background = gathered(run)
    cash, before = 1.05 ** (1 / 252) - 1, run.weights.shift()[1:]
    counts = members[1:] | (before > 0)
    assert 30 < counts.S001.sum() < 45
    gains = (prices.pct_change()[1:] - cash).where(counts) * before.where(counts).mean()
    assert background.fixed == pytest.approx((cash + gains.sum(axis=1)).to_numpy())
    assert background.interest == pytest.approx(252 * cash * (run.cash / run.nav)[:-1].mean())
    costs = run.summary.loc["cost"]
    assert background.costs == pytest.approx(costs.strategy - costs.equal_weight)
    fee = pd.Series(0.01, run.returns.index[:1])
    _, background = gathered(run, prices.S001.pct_change(), fees=fee)
    assert background.costs == pytest.approx(costs.strategy + 0.01 * 252 / 69)


def test_other_returns_do_not_take_the_name_of_the_runs_own_benchmark():
    prices = random_walks(30, 2)
    run = tb.backtest("equal_weight", tb.load(prices))
    assert tb.judge(run, prices.S001.pct_change(), draws=MIN_DRAWS).against == "the benchmark"


def test_a_fixed_book_by_hand():
    returns = np.array([[0.1, np.nan, np.nan], [0.2, np.nan, np.nan], [0.0, 0.3, np.nan]])
    weights = np.array([[0.0, 0, 0], [0.6, 0, 0], [0.3, 0.5, 0]])
    # The first name averages 0.3, and the second 0.5 on its one day. The rest earns 1% in cash.
    found = hindsight.held_fixed(weights, returns, np.full(3, 0.01))
    assert found == pytest.approx([0.03 + 0.007, 0.06 + 0.007, 0.15 + 0.002])


def test_the_tilts_are_those_of_a_loop_over_the_months():
    # The first month has one day.
    rng, days = np.random.default_rng(0), np.busday_offset("2020-01-31", range(450))
    returns = pd.DataFrame(rng.normal(0, 0.01, (450, 40)), days)
    returns.iloc[:42, 0] = returns.iloc[:300, 1] = returns.iloc[200:, 2] = np.nan
    size = pd.DataFrame(rng.random((450, 40)), days).assign(unknown=np.nan).iloc[:, 1:]
    size.columns, months = returns.columns, returns.index.to_period("M")
    expected = np.zeros((450, 10))
    for month in months.unique()[1:]:
        now = returns[months == month]
        year = returns[(months < month) & (months >= month - hindsight.VOLATILITY_MONTHS)]
        names = now.columns[now.iloc[0].notna() & year.notna().any()]
        scores = size[months < month].iloc[-1], -(year**2).mean()
        now = now[names].fillna(0)
        expected[months == month] = np.transpose(
            [
                now[score[names].sort_values().index[: max(round(share * len(names)), 1)]].mean(
                    axis=1
                )
                - now.mean(axis=1)
                for score in scores
                for share in hindsight.TILT_SHARES
            ]
        )
    assert hindsight.tilts(days, returns.to_numpy(), size.to_numpy()) == pytest.approx(expected)


def test_each_lead_is_the_intercept_of_its_own_regression():
    own, fixed, tilt = (leads([4, 1, 2], DAYS) + np.outer(BENCHMARK, [1.3, 0.8, 0.1])).T
    known = {"fixed": fixed, "tilts": tilt[:, None], "costs": 0.02, "interest": 0.005}
    tares, net = tares_of(own, **known), 252 * (own - BENCHMARK).mean()
    timing, alpha = intercept(own - fixed), intercept(own)
    expected = [net + 0.015, net + 0.02, net, alpha, timing, intercept(own, tilt), alpha, alpha]
    assert [tare.lead for tare in tares.values()] == pytest.approx(expected)
    assert not any(tare.note for tare in tares.values())
    assert tares["market exposure"].needed == MIN_LEAD


def test_a_test_of_hindsight_needs_the_least_lead_however_sure_it_is():
    own, steady = BENCHMARK + leads([4], DAYS)[:, 0], leads([0], DAYS, seed=1)[:, 0] / 1_000
    for share in (0.99, 1.01):
        tare = tares_of(own, fixed=own - steady - share * MIN_LEAD / 252)[WEIGHTS]
        assert (tare.passed, tare.needed) == (share > 1, MIN_LEAD) and tare.p_value < LEVEL
    assert judge(BENCHMARK + steady, BENCHMARK, draws=MIN_DRAWS).detectable_edge == MIN_LEAD


def test_a_p_value_of_just_the_level_passes():
    luck = tares_of(BENCHMARK + leads([9], DAYS)[:, 0], draws=round(1 / LEVEL) - 1)["luck"]
    assert (luck.p_value, luck.passed) == (LEVEL, True) and luck.needed < luck.lead


@pytest.mark.parametrize("beta", [0.5, 2])
def test_alpha_must_pay_for_the_growth_that_its_own_swings_cost(beta):
    cash, benchmark, swings = 0.001, BENCHMARK + 0.003, leads([0], DAYS)[:, 0] * 4
    # Growth loses about half of the variance.
    drag = swings.var() / 2
    for share in (0.8, 1.2):
        own = cash + beta * (benchmark - cash) + swings + share * drag
        assert tares_of(own, benchmark, cash)["market exposure"].passed == (share > 1)


def test_past_the_last_known_rate_the_floor_is_the_plain_lead():
    cash, benchmark = 2e-4, BENCHMARK + 0.002
    own = cash + 0.4 * (benchmark - cash) + leads([3], DAYS)[:, 0]
    exposure = tares_of(own, benchmark, cash, known=False)["market exposure"]
    assert exposure.lead == pytest.approx(252 * (own - benchmark).mean()) and exposure.note
    levered = own + benchmark - cash
    assert not tares_of(levered, benchmark, cash, known=False)["market exposure"].note


@pytest.mark.parametrize("share", [0.9, 1.1])
def test_a_result_is_too_steady_from_the_stated_information_ratio(share):
    t = share * MAX_INFORMATION_RATIO * (DAYS / 252) ** 0.5
    assert tares_of(BENCHMARK + leads([t], DAYS)[:, 0])["later knowledge"].passed == (share < 1)


def test_a_variant_that_cannot_be_tested_is_not_the_best(gathered):
    returns, benchmark = world([0.5], DAYS)
    rare = benchmark + 0.01 * (np.arange(DAYS) % 30 == 0)
    assert gathered(returns.assign(rare=rare), benchmark)[0].best == 0


def test_there_is_a_beta_from_enough_periods_of_a_benchmark_that_moves():
    def has_beta(benchmark):
        return np.isfinite(alpha_beta(benchmark**2, benchmark, 0.0, 252).beta)

    assert has_beta(BENCHMARK[:MIN_BETA_PERIODS]) and not has_beta(
        BENCHMARK[: MIN_BETA_PERIODS - 1]
    )
    still = stats.zscore(BENCHMARK) * CASH_LIKE_DEVIATION
    assert has_beta(1.01 * still) and not has_beta(0.99 * still)
    assert np.isnan(alpha_beta(BENCHMARK, BENCHMARK, 0.0, 252).information_ratio)


def test_a_strategy_is_active_where_it_leaves_the_benchmark_or_cash_whichever_is_rarer():
    benchmark, cash = np.array([1.0, 2, 3, 4]), np.full(4, 0.5)
    returns = np.array([[1, 2, 3, 9], [0.5, 2, 0.5, 0.5], [1, 2, 0.5, 0.5]]).T
    expected = [[0, 0, 0, 1], [0, 1, 0, 0], [0, 0, 1, 1]]
    assert active_days(returns, benchmark, cash).T.tolist() == expected


def test_each_rival_counts_with_the_spread_of_the_variant_however_they_are_grouped():
    days, draws, null_t = weekdays(DAYS), Draws(2, 10, 200, 0), np.resize([3.0, -3.0], 200)
    noise = signal.lfilter([1], [1, -0.5], leads([0] * (COLUMNS_AT_ONCE + 3), DAYS), axis=0)
    groups = [(days, own[:, None] + BENCHMARK[:, None], BENCHMARK) for own in noise.T]
    other = np.roll(BENCHMARK, 100)
    groups.append((days, noise[::-1, :1] + other[:, None], other))
    together = rivals_of(groups, 2, draws)
    assert (together["count"], together["missing"]) == (len(groups) + 2, 2)
    each = np.hstack([Luck(rivals_of([group], 0, draws), null_t).maxima for group in groups])
    assert np.sqrt((each**2).mean(axis=0)) == pytest.approx(3, rel=1e-3)
    assert Luck(together, null_t).maxima[:, 0] == pytest.approx(each.max(axis=1), rel=2e-3)


def test_rivals_at_hand_never_count_for_more_than_if_they_were_lost():
    days, null_t = weekdays(DAYS), np.resize([1.0, -1.0], 200)
    rivals = rivals_of([(days, leads([0], DAYS), 0 * BENCHMARK)], 0, Draws(2, 10, 200, 0))
    luck = Luck(rivals, null_t)
    luck.maxima = np.full((200, 1), 9.0)
    lost = 1 / 201 + stats.norm.sf(2 / MISSING_MARGIN)
    assert luck.p_values(np.array([2.0]), null_t[:, None]) == pytest.approx(lost)


def test_other_trials_deflate_the_sharpe_ratio_as_pure_noise_would():
    returns, benchmark = world([2.5], DAYS)
    lost = {"count": 9, "missing": 9, "maxima": ""}
    verdict = judge(returns, benchmark, rivals=lost, draws=MIN_DRAWS)
    expected = Sharpe.of((returns.v0 - benchmark).to_numpy()).deflated(10, 1 / DAYS)
    assert verdict.dsr == pytest.approx(expected, abs=0.02)
    assert verdict.benchmark_growth == pytest.approx((1 + benchmark).prod() ** (252 / DAYS) - 1)
    assert verdict.alpha == pytest.approx(2.5 * NOISE / DAYS**0.5 * 252)


@pytest.mark.parametrize("scale", [1, 1e-8])
def test_signal_to_noise_is_the_mean_over_the_standard_deviation(scale):
    assert signal_to_noise(np.array([[1.0], [3.0]]) * scale) == pytest.approx([2])


def test_a_beta_above_one_is_not_floored_even_where_that_would_score_worse():
    alphas, falling = leads([3], DAYS), np.full(DAYS, -0.001)
    assert np.array_equal(with_beta_floor(alphas, np.array([1.5]), falling), alphas)


def test_beta_leaves_out_the_slope_on_a_control():
    control = leads([0], DAYS)
    _, beta = regress(0.7 * BENCHMARK[:, None] + 3 * control, BENCHMARK, 0, control)
    assert beta == pytest.approx([0.7])


def test_beta_takes_in_the_slope_on_the_furthest_day_either_side():
    stale = 0.5 * np.roll(BENCHMARK, LAGS) + 0.2 * np.roll(BENCHMARK, -LAGS)
    assert alpha_beta(stale, BENCHMARK, 0, 252).beta == pytest.approx(0.7)


def test_a_verdict_states_the_limit_that_a_result_fell_short_of():
    assert f"at least {MIN_PERIODS} of" in judge(*world([3], days=100)).paragraph
    table, benchmark = world([3])
    assert f"under {MIN_ACTIVE_DAYS} periods" in judge(benchmark, benchmark).paragraph
    slight = benchmark + (table.v0 - benchmark) / 100
    assert f"must be {MIN_LEAD:.1%} a year" in judge(slight, benchmark).paragraph


def test_only_a_result_that_beats_and_earned_less_is_said_to_have():
    for t in (-1, 4):
        assert "earned less" not in judge(*world([t])).paragraph


def test_what_cannot_be_checked_is_said_once_whatever_the_label():
    def noted(verdict):
        return any("cannot check" in note for note in verdict.notes)

    assert noted(tb.judge(*world([0])))
    unchecked = tb.judge(*world([4]))
    assert unchecked.label == "unchecked" and not noted(unchecked)
    watched = tb.judge(tb.backtest("momentum", tb.load(random_walks(600, 8))))
    assert not watched.causes and not noted(watched)


def test_dates_that_are_numbers_in_a_column_are_dates():
    table, benchmark = world([3])
    numbered = table.reset_index(drop=True).assign(date=table.index.strftime("%Y%m%d").astype(int))
    assert judge(numbered, benchmark).alpha == judge(table, benchmark).alpha


def test_scores_from_the_users_files_are_a_cause_if_the_rule_reads_them():
    market = tb.load(random_walks(600, 8))
    market = replace(market, scores={"fusion": np.sin(market.close)})
    marked = market.noting(Finding("warning", f"fusion{FROM_FILES}news.csv", "From a file."))
    run = tb.backtest("score_pick", marked, params={"scores": "fusion"})
    assert "your news.csv" in tb.judge(run).causes[0]
    assert not tb.judge(tb.backtest("momentum", marked)).causes
