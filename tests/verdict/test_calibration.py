import os
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from scipy import stats

import tarebook as tb
from tarebook.figures.verdict import rates_figure
from tarebook.harness.calibration import Worlds, calibrate
from tarebook.verdict.verdict import POWER, SIZE

WORLDS = int(os.environ.get("CALIBRATION_WORLDS", 500))


def test_worlds_with_no_edge_fool_a_t_test_but_not_the_verdict():
    ours, naive = calibrate(Worlds(100, 2_520), WORLDS, workers=1).itertuples()
    # The lower bound shows that the test is not merely timid.
    assert ours.low <= SIZE and ours.rate > SIZE / 2
    assert naive.low > 0.5
    # Wilson's ends are the rates from which the one seen lies 1.96 standard errors away.
    for end in (ours.low, ours.high):
        assert abs(ours.rate - end) == pytest.approx(1.96 * (end * (1 - end) / WORLDS) ** 0.5, 1e-4)


def test_a_lead_that_carries_over_from_day_to_day_gives_no_more_false_alarms():
    worlds = Worlds(1, 252, autocorrelation=0.3)
    assert pd.Series(replace(worlds, days=50_000).draw(0)[:, 0]).autocorr() == pytest.approx(
        0.3, 0.1
    )
    ours, naive = calibrate(worlds, 2 * WORLDS, workers=1).itertuples()
    assert ours.low <= SIZE < naive.low


def test_a_real_edge_is_found():
    rates = calibrate(Worlds(20, 2_520, information_ratio=1.25), WORLDS, workers=1)
    assert rates.rate["tb.judge"] >= POWER
    bars = rates_figure(rates, POWER, "promised", "Power").axes[0].patches
    assert [bar.get_width() for bar in bars] == rates.rate.tolist()


def test_the_worlds_are_as_hard_as_they_claim():
    returns = Worlds(12, 200_000, information_ratio=1.25).draw(0)
    ratios = returns.mean(axis=0) / returns.std(axis=0) * 252**0.5
    assert ratios == pytest.approx([1.25, *[0] * 11], abs=0.12)
    assert stats.kurtosis(returns).min() > 3
    assert pd.Series(abs(returns[:, 0])).autocorr(5) > 0.05
    assert np.corrcoef(returns.T)[np.triu_indices(12, 1)].max() > 0.5
    assert returns.std(axis=0).max() > 3 * returns.std(axis=0).min()


def test_it_counts_the_labels_that_judge_gives_on_any_number_of_workers():
    worlds = Worlds(5, 504, information_ratio=1.25, seed=3)
    verdicts = [tb.judge(worlds.draw(number), np.zeros(504)) for number in range(30)]
    found = np.mean([(verdict.label, verdict.name) == ("beats", "0") for verdict in verdicts])
    serial = calibrate(worlds, 30, workers=1)
    assert 0 < found == serial.rate["tb.judge"] < 1
    assert calibrate(worlds, 30, workers=2).equals(serial)


def test_too_few_days_are_refused():
    with pytest.raises(tb.TarebookError, match="252 days"):
        calibrate(Worlds(days=251))
