from itertools import combinations
from math import inf, sqrt

import numpy as np
import pytest
from scipy import signal, stats

from tarebook.verdict import statistics
from tarebook.verdict.bootstrap import (
    ERA_WEEKS,
    MAX_AUTOCORRELATION,
    MIN_ACTIVE_DAYS,
    MISSING_MARGIN,
    Draws,
    Luck,
    Resampled,
    confidence_p_values,
    draws_for,
    persistence,
    resample,
    spa_p_value,
    week_counts,
)
from tarebook.verdict.statistics import (
    SAME_BET,
    Sharpe,
    expected_maximum,
    independent_bets,
    long_run_covariance,
    mean_error,
    overfitting_probability,
    splits,
)


def noise(*shape, seed=0):
    return np.random.default_rng(seed).normal(size=shape)


def weekdays(count, start="1969-12-29"):
    """By default, from the Monday of week 0."""
    return np.busday_offset(start, range(count))


def day_counts(days, draws):
    """A row a draw, with how often it holds each of `weekdays(days)`."""
    weeks = week_counts(0, draws.weeks, draws.number, draws.seed)
    return weeks.repeat(5, axis=0)[:days].T.astype(int)


def stepm_p_values(variants):
    return Luck(None, variants.null_t[:, 0]).stepm_p_values(variants)


def six_decimals(value):
    return pytest.approx(value, abs=5e-7)


def test_the_expected_maximum_is_the_published_one():
    assert expected_maximum(100) == pytest.approx(2.5306028932, abs=1e-10)
    assert expected_maximum(100, 0.5 / 250) == six_decimals(0.113172)
    assert expected_maximum(1) == 0 < expected_maximum(2)


@pytest.mark.parametrize(
    ("trials", "skew", "kurtosis", "published"),
    [(100, -3, 10, 0.900397), (46, -3, 10, 0.950502), (88, 0, 3, 0.950491)],
)
def test_the_deflated_sharpe_is_the_published_one(trials, skew, kurtosis, published):
    ratio = Sharpe(2.5 / sqrt(250), 1250, skew, kurtosis)
    assert ratio.deflated(trials, 0.5 / 250) == six_decimals(published)


@pytest.mark.parametrize(
    ("months", "moments", "published"),
    [(24, (), 0.981675), (24, (-2.448, 10.164), 0.913361), (36, (-2.448, 10.164), 0.953505)],
)
def test_the_probabilistic_sharpe_is_the_published_one(months, moments, published):
    assert Sharpe(0.458, months, *moments).probabilistic() == six_decimals(published)


@pytest.mark.parametrize(("per_year", "years"), [(252, 2.7310), (52, 2.8288), (12, 3.2398)])
def test_the_minimum_track_record_is_the_published_one(per_year, years):
    periods = Sharpe(2 / sqrt(per_year), 0).min_track_record(1 / sqrt(per_year))
    assert periods / per_year == pytest.approx(years, abs=5e-5)


def test_sixty_days_need_a_sharpe_of_about_three_and_a_half():
    assert Sharpe(3.3709 / sqrt(252), 60).probabilistic() < 0.95
    assert Sharpe(3.45 / sqrt(252), 60).probabilistic() > 0.95
    assert Sharpe(0.0, 60).min_track_record() == inf
    # By hand: 1 + (1 + 0.1 ** 2 / 2) x (1.644854 / 0.1) ** 2.
    assert Sharpe(0.1, 60).min_track_record() == pytest.approx(272.907, abs=1e-3)


def test_moments_are_measured_with_raw_kurtosis():
    returns = np.exp(noise(500))
    expected = (
        returns.mean() / stats.tstd(returns),
        500,
        stats.skew(returns),
        stats.kurtosis(returns, fisher=False),
    )
    assert Sharpe.of(returns) == pytest.approx(expected)
    assert Sharpe.of(np.zeros(9)) == Sharpe(0, 9)


def test_a_draw_holds_each_week_once_on_average_in_blocks_of_the_asked_length():
    counts = week_counts(0, 10, 3_000, 0)
    assert abs(counts.mean(axis=1) - 1).max() < 0.08 and not counts.flags.writeable
    assert abs(counts.var(axis=1) - 1).max() < 0.15
    # A block goes on to the next week nine times in ten.
    assert np.mean((counts[1:] - 1) * (counts[:-1] - 1)) == pytest.approx(0.9, abs=0.02)


def test_a_weeks_draws_are_the_same_whatever_other_dates_are_drawn():
    days, draws = weekdays(4_000, "1960-01-04"), Draws(3, 15, 50, 0)
    values = noise(4_000, 2)
    values[:1_502] = values[3_333:] = 0
    inside = draws.sums(days[1_502:3_333], values[1_502:3_333])
    assert draws.sums(days, values) == pytest.approx(inside, abs=1e-3)
    assert draws.sums(days, values, 7) == pytest.approx(inside[:7], abs=1e-3)


def test_the_weeks_on_both_sides_of_an_eras_end_are_drawn():
    days = weekdays(5 * ERA_WEEKS + 5)[-10:]
    last, first = week_counts(0, 3, 50, 0)[-1], week_counts(1, 3, 50, 0)[0]
    assert Draws(3, 15, 50, 0).sums(days, np.ones((10, 1)))[:, 0] == pytest.approx(
        5 * (last + first)
    )


def test_blocks_grow_with_persistence_but_leave_at_least_four():
    def block(lead):
        return draws_for(weekdays(len(lead)), lead, 1, 0).block

    assert block(noise(8_000)) == 20
    # By hand, for rho = 0.5: 20 x (1 / 0.75) ** (2 / 3) = 24.2, which is five weeks.
    assert block(signal.lfilter([1], [1, -0.5], noise(8_000))) == 25
    assert block(signal.lfilter([1], [1, 0.9], noise(8_000))) == 20
    assert block(np.arange(100.0)) == 25
    months = np.arange("1990-01", "2008-01", dtype="datetime64[M]").astype("datetime64[D]")
    assert draws_for(months, noise(216), 1, 0)[:2] == (26, pytest.approx(6, abs=0.01))


def test_each_draw_is_scaled_by_its_own_standard_deviation():
    leads, draws = np.exp(noise(200, 3)) * [1e-8, 1e-2, 1], Draws(2, 10, 20, 0)
    found = resample(weekdays(200), leads, leads != 0, draws)
    assert found.t == pytest.approx(leads.mean(axis=0) / leads.std(axis=0) * sqrt(200))
    # An autoregression's variance, summed over lags, and what blocks of ten days keep of it.
    centred, lags = leads - leads.mean(axis=0), np.abs(np.arange(-99, 100))[:, None]
    rho = ((centred[1:] * centred[:-1]).sum(axis=0) / (centred**2).sum(axis=0)).clip(0)
    hidden = np.sqrt((rho**lags).sum(axis=0) / ((0.9 * rho) ** lags).sum(axis=0))
    for counts, null_t in zip(day_counts(200, draws), found.null_t, strict=True):
        drawn = centred.repeat(counts, axis=0)
        slow = drawn.mean(axis=0) / drawn.std(axis=0) * sqrt(len(drawn))
        assert null_t == pytest.approx(slow * hidden * (1 + 3 * 10 / 200), abs=1e-4)


def test_the_sharpe_gaps_interval_is_the_middle_of_its_draws():
    pair, draws = noise(200, 2) * [1e-8, 1] + [1e-9, 0], Draws(2, 10, 200, 0)
    drawn = [pair.repeat(counts, axis=0) for counts in day_counts(200, draws)]
    gaps = [np.subtract(*(x.mean(axis=0) / x.std(axis=0))) * 2 for x in drawn]
    _, interval = statistics.sharpe_gap(weekdays(200), *pair.T, draws, 4)
    assert interval == pytest.approx(np.percentile(gaps, [2.5, 97.5]), abs=1e-5)


def test_a_column_is_tested_from_the_minimum_of_active_days():
    leads = np.zeros((300, 2))
    leads[:MIN_ACTIVE_DAYS] = 1 + noise(MIN_ACTIVE_DAYS, 1) / 10
    leads[0, 0] = 0
    found = resample(weekdays(300), leads, leads != 0, Draws(1, 5, 100, 0))
    assert found.t[0] == 0 and not found.null_t[:, 0].any()
    assert found.t[1] > 4


def test_the_step_down_by_hand():
    null_t = np.array([[0, 0, 3.0], [2.0, 0, 0], [0, 0.5, 2.5], [0, 1.5, 0]])
    # Best first. Column 2 meets draws 3, 2, 2.5, 1.5, of which one reaches 3. Then it leaves, and
    # no draw of 0, 2, 0.5, 1.5 reaches 2.1, but column 0 may not pass column 2. One reaches 1.
    assert stepm_p_values(Resampled(np.array([2.1, 1, 3]), null_t)).tolist() == [0.4, 0.4, 0.4]
    assert stepm_p_values(Resampled(np.array([2.1, 0.5, 4]), null_t)).tolist() == [0.2, 0.6, 0.2]


def test_a_missing_trial_adds_its_whole_chance_with_a_margin():
    null_t = np.resize([2.0, -2.0], 99)
    luck = Luck({"count": 3, "missing": 3, "maxima": ""}, null_t)
    expected = 1 / 100 + 3 * stats.norm.sf(5 / 2 / MISSING_MARGIN)
    assert luck.p_values(np.array([5.0]), null_t[:, None]) == pytest.approx(expected)
    assert luck.bar(null_t, expected + 1e-9) == 5


def test_a_stepm_p_value_is_the_largest_of_any_subset_that_holds_the_column():
    t, null_t = noise(6) + 1.5, noise(500, 6, seed=1)
    subsets = [list(some) for size in range(1, 7) for some in combinations(range(6), size)]
    p = [(1 + (null_t[:, some].max(axis=1) >= t[some].max()).sum()) / 501 for some in subsets]
    closed = [max(x for x, some in zip(p, subsets, strict=True) if i in some) for i in range(6)]
    assert stepm_p_values(Resampled(t, null_t)).tolist() == closed


def test_spa_drops_the_luck_of_plain_losers_only():
    null_t = np.array([[0, 2.5], [0, 0], [0, 0]])
    # By hand, for 1,000 days: sqrt(2 ln ln 1000) = 1.966.
    assert spa_p_value(Resampled(np.array([2, -1.96]), null_t), 1_000) == 0.5
    assert spa_p_value(Resampled(np.array([2, -1.97]), null_t), 1_000) == 0.25
    assert spa_p_value(Resampled(np.array([-9.0, -9]), null_t), 1_000) == 1
    assert spa_p_value(Resampled(np.array([0.5]), np.array([[0.7], [0], [0]])), 1_000) == 0.5


@pytest.mark.parametrize(
    "returns",
    [
        noise(300, 8) * np.linspace(0.5, 2, 8) + np.linspace(0.4, 0, 8),
        # Each is a noisier copy of the one before.
        (stats.zscore(noise(300, 8)) - np.linspace(0.2, 0.03, 8))
        * 5.0 ** np.arange(8)
        @ np.tri(8).T,
    ],
    ids=["unrelated", "chained"],
)
def test_the_confidence_set_is_the_one_that_plain_elimination_gives(returns):
    draws, mean = Draws(2, 10, 400, 0), returns.mean(axis=0)
    drawn = day_counts(300, draws) @ (returns - mean) / 300
    left, expected, highest = list(range(8)), np.ones(8), 0
    while len(left) > 1:
        gaps = drawn[:, left, None] - drawn[:, None, left]
        error = np.sqrt((gaps**2).mean(axis=0)) + np.eye(len(left))
        t = (mean[None, left] - mean[left, None]) / error
        highest = max(highest, (1 + ((gaps / error).max(axis=(1, 2)) >= t.max()).sum()) / 401)
        expected[left.pop(t.max(axis=1).argmax())] = highest
    assert expected.min() < 0.05 and len(set(expected)) > 4
    assert confidence_p_values(weekdays(300), returns, draws) == pytest.approx(expected)


def test_overfitting_takes_every_split_of_sixteen_blocks():
    assert len(np.unique(splits(), axis=0)) == 12_870
    assert (splits().sum(axis=1) == 8).all()


def test_overfitting_is_what_the_definition_gives(monkeypatch):
    monkeypatch.setattr(statistics, "CELLS_AT_ONCE", 10)
    returns = noise(120, 6) * np.arange(1, 7) + 0.1
    blocks, below = returns.reshape(6, 20, 6), []
    for taken in combinations(range(6), 3):
        halves = blocks[list(taken)], np.delete(blocks, taken, axis=0)
        inside, outside = (x.mean(axis=(0, 1)) / x.std(axis=(0, 1)) for x in halves)
        below.append(stats.rankdata(outside)[inside.argmax()] / 7 < 0.5)
    assert 0 < np.mean(below) == overfitting_probability(returns, 6) < 1


@pytest.mark.parametrize("variants", [3, 50])
def test_noise_is_overfitted_half_of_the_time(variants):
    found = [overfitting_probability(noise(960, variants, seed=seed)) for seed in range(100)]
    assert np.mean(found) == pytest.approx(0.5, abs=3 * stats.sem(found))


def test_a_real_winner_is_not_overfitted_and_one_variant_has_no_answer():
    assert overfitting_probability(noise(32, 2) + np.array([9, 0])) == 0
    assert np.isnan(overfitting_probability(noise(960, 1)))
    assert np.isnan(overfitting_probability(noise(31, 3)))


@pytest.mark.parametrize("lags", [0, 7, None])
def test_newey_west_agrees_with_arch(lags):
    from arch.covariance.kernel import Bartlett

    values = signal.lfilter([1], [1, -0.6], noise(400, 2), axis=0) + 3
    # By hand: 4 x 4 ** (2 / 9) = 5.4.
    expected = Bartlett(values, 5 if lags is None else lags).cov.long_run
    assert long_run_covariance(values, lags) == pytest.approx(expected)
    assert mean_error([np.nan, *values[:, 0]], lags) == pytest.approx(sqrt(expected[0, 0] / 400))
    assert np.isnan(mean_error([1, np.nan]))


def test_planted_bets_are_recovered_whatever_their_sign():
    planted = np.array([0, 1, 0, 2, 1, 0, 0])
    returns = noise(2_000, 3)[:, planted] * [1, 1, -1, 1, 5, 1, 1] + noise(2_000, 7, seed=1) / 10
    bets = independent_bets(returns)
    assert ((bets.group == bets.group[:, None]) == (planted == planted[:, None])).all()
    assert np.count_nonzero(np.diff(bets.group[bets.order])) == 2
    assert bets.correlation == pytest.approx(np.corrcoef(returns.T))
    assert bets.effective == pytest.approx(7**2 / (4**2 + 2**2 + 1), rel=0.03)


@pytest.mark.parametrize(("excess", "count"), [(0.02, 1), (-0.02, 2)])
def test_bets_merge_at_the_stated_correlation(excess, count):
    rho = SAME_BET + excess
    returns = noise(50_000, 2) @ np.array([[1, rho], [0, sqrt(1 - rho**2)]])
    assert independent_bets(returns).group.max() == count
    assert independent_bets(returns[:, :1]).effective == 1


def test_the_draws_have_the_true_spread_of_a_persistent_mean():
    rho, days = 0.8, 20_000
    lead = signal.lfilter([1], [1, -rho], noise(days))[:, None]
    # Blocks this short would show under half of the variance, which is (1 + rho) / (1 - rho).
    null_t = resample(weekdays(days), lead, lead != 0, Draws(1, 5, 1_000, 0)).null_t
    assert null_t.var() == pytest.approx(9, rel=0.2)


def test_a_lead_that_changes_course_once_is_too_few_bets_to_pass():
    lead = np.repeat([-1.0, 2.0], 500)[:, None]
    draws = draws_for(weekdays(1_000), lead[:, 0], 1_000, 0)
    found = resample(weekdays(1_000), lead, lead != 0, draws)
    assert found.t[0] > 10 and stepm_p_values(found)[0] > 0.2


@pytest.mark.parametrize("scale", [1, 0.01, 1e-9])
def test_blocks_are_politis_and_whites_whatever_the_size_of_the_lead(scale):
    lead = signal.lfilter([scale], [1, -0.9], noise(27_000))
    rho = np.corrcoef(lead[1:], lead[:-1])[0, 1]
    days = 30 * (2 * rho / (1 - rho**2)) ** (2 / 3)
    assert draws_for(weekdays(27_000), lead, 1, 0).weeks == round(days / 5)


def test_a_block_is_never_under_a_week_or_under_one_period():
    assert draws_for(weekdays(10), noise(10), 1, 0)[:2] == (1, 5)
    years = np.arange("1990", "1992", dtype="datetime64[Y]").astype("datetime64[D]")
    assert draws_for(years, np.array([1.0, -1.0]), 1, 0).block == 1


def test_a_lead_that_only_trends_has_a_finite_correction():
    assert persistence(np.arange(5_000.0)[:, None]).tolist() == [MAX_AUTOCORRELATION]


def test_missing_trials_take_the_variants_spread_however_small_and_a_p_value_stops_at_one():
    null_t = np.resize([0.5, -0.5], 99)
    luck = Luck({"count": 40, "missing": 40, "maxima": ""}, null_t)
    expected = 1 / 100 + 40 * stats.norm.sf(2 / 0.5 / MISSING_MARGIN)
    both = np.column_stack([null_t, null_t])
    assert luck.p_values(np.array([2.0, 0.1]), both) == pytest.approx([expected, 1])
