"""The calibration notebook has a world for each route. These test the machinery that it uses."""

from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from scipy import stats

import tarebook as tb
from tarebook.harness.calibration import Worlds, any_beats, book_beats, calibrate, rates
from tarebook.harness.judge import weekdays
from tarebook.verdict.verdict import LEVEL
from tests.verdict.worlds import judge, leads


def test_worlds_with_no_edge_fool_a_t_test_but_not_the_verdict():
    ours, naive = calibrate(Worlds(50, 504), 300, workers=1).itertuples()
    assert ours.low <= LEVEL and naive.low > 15 * LEVEL


def test_a_lead_that_carries_over_from_day_to_day_gives_no_more_false_alarms():
    worlds = Worlds(1, 252, autocorrelation=0.3)
    long = pd.Series(replace(worlds, days=50_000).draw(0)[:, 0])
    assert long.autocorr() == pytest.approx(0.3, 0.1)
    ours, naive = calibrate(worlds, 600, workers=1).itertuples()
    assert ours.low <= LEVEL < naive.low


def test_an_information_ratio_of_one_and_a_quarter_is_found_about_seven_times_in_ten():
    found = calibrate(Worlds(20, 2_520, information_ratio=1.25), 150, workers=1).loc["tb.judge"]
    assert found.high > 0.7 and found.low > 0.6


def test_a_rate_has_wilsons_interval():
    ((_, rate, *ends),) = rates({"heads": (toss < 30 for toss in range(100))}).itertuples()
    # Wilson's ends are the rates from which the one seen lies 1.96 standard errors away.
    assert [abs(rate - end) / (end * (1 - end) / 100) ** 0.5 for end in ends] == pytest.approx(
        [1.96, 1.96], 1e-4
    )


def test_the_worlds_are_as_hard_as_they_claim():
    returns = Worlds(12, 200_000, information_ratio=1.25).draw(0)
    ratios = returns.mean(axis=0) / returns.std(axis=0) * 252**0.5
    assert ratios == pytest.approx([1.25, *[0] * 11], abs=0.12)
    assert stats.kurtosis(returns).min() > 3
    assert pd.Series(abs(returns[:, 0])).autocorr(5) > 0.05
    assert np.corrcoef(returns.T)[np.triu_indices(12, 1)].max() > 0.5
    assert returns.std(axis=0).max() > 3 * returns.std(axis=0).min()


def test_it_counts_the_labels_that_judge_gives_on_any_number_of_workers():
    worlds = Worlds(5, 504, information_ratio=1.75, seed=3)
    verdicts = [judge(worlds.draw(number), np.zeros(504), draws=999) for number in range(20)]
    found = np.mean([(verdict.label, verdict.name) == ("beats", "0") for verdict in verdicts])
    serial = calibrate(worlds, 20, workers=1)
    assert 0 < found == serial.rate["tb.judge"] < 1
    assert calibrate(worlds, 20, workers=2).equals(serial)


def test_a_book_in_arrays_faces_both_tests_of_hindsight():
    rng = np.random.default_rng(0)
    returns = rng.normal(0, 0.01, (1_500, 10))
    weights = np.eye(10)[rng.integers(10, size=1_500 // 30).repeat(30)]
    assert not book_beats(returns, weights)
    assert book_beats(returns + 0.0015 * weights, weights, size=np.ones((1_500, 10)))
    # The name held is always the smallest, or always the same.
    weights = np.eye(10)[weekdays(1_500).astype("datetime64[M]").astype(int) % 10]
    assert book_beats(returns + 0.0015 * weights, weights)
    assert not book_beats(returns + 0.0015 * weights, weights, size=-np.roll(weights, -1, axis=0))
    same = np.eye(10)[[0] * 1_500]
    assert not book_beats(returns + 0.0015 * same, same)


def test_stopping_early_counts_only_the_ideas_that_came_before():
    ideas = leads([2.9, *[0] * 29])
    assert any_beats(ideas) and not any_beats(ideas[:, ::-1]) and not any_beats(leads([2]))
    ideas[:500, 1:] = np.nan
    assert not any_beats(ideas[:, ::-1])


def test_too_few_days_are_refused():
    with pytest.raises(tb.TarebookError, match="252 days"):
        calibrate(Worlds(days=251))
