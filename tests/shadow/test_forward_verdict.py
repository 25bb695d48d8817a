"""The confidence sequence, on worlds whose alpha is known. Set FORWARD_WORLDS for more."""

import os

import numpy as np
import pytest
from scipy import integrate, stats

from tarebook.shadow.criteria import (
    FORWARD_LEVEL,
    MIN_FORWARD_DAYS,
    PRIOR_RATIO,
    YEAR,
    forward_verdict,
    sequence_radius,
)

WORLDS = int(os.environ.get("FORWARD_WORLDS", 2_000))


def world(rng, days, ratio, beta=1.4, rate=0.0001):
    """Fat tails, and a market that pays 8% a year above cash."""
    market = 0.08 / YEAR + 0.007 * rng.standard_t(4, days)
    own = 0.005 * (ratio / YEAR**0.5 + rng.standard_t(4, days) / 2**0.5)
    return np.column_stack([rate + beta * market + own, rate + market, np.full(days, rate)])


def test_the_radius_is_where_the_mixtures_likelihood_ratio_reaches_one_over_the_level():
    days = 300
    t = sequence_radius(days, FORWARD_LEVEL) * (days - 1) ** 0.5
    sharpe = stats.norm(0, PRIOR_RATIO / YEAR**0.5)
    grid = np.linspace(-0.1, 0.5, 601)
    mixed = integrate.trapezoid(
        stats.nct.pdf(t, days - 1, grid * days**0.5) * sharpe.pdf(grid), grid
    )
    assert mixed / stats.t.pdf(t, days - 1) == pytest.approx(1 / FORWARD_LEVEL, rel=1e-3)


def test_looked_at_daily_for_five_years_no_edge_seldom_leaves_the_interval():
    leads = np.random.default_rng(0).standard_t(4, (WORLDS, 5 * YEAR))
    days = np.arange(1, 5 * YEAR + 1)
    mean = leads.cumsum(axis=1) / days
    deviation = np.sqrt(np.maximum((leads**2).cumsum(axis=1) / days - mean**2, 0))
    looks = slice(MIN_FORWARD_DAYS - 1, None)
    above = mean[:, looks] > deviation[:, looks] * sequence_radius(days[looks], FORWARD_LEVEL)
    assert 0 < above.any(axis=1).mean() < FORWARD_LEVEL / 2


def test_market_exposure_is_no_edge_and_a_true_one_is_found():
    rng = np.random.default_rng(1)
    labels = {
        ratio: {forward_verdict(world(rng, 10 * YEAR, ratio)).label for _ in range(5)}
        for ratio in (-2, 0, 2)
    }
    assert labels == {-2: {"worse"}, 0: {"no evidence"}, 2: {"beats"}}


def test_each_spec_that_was_frozen_makes_the_test_harder():
    returns = world(np.random.default_rng(2), 4 * YEAR, 2)
    one, many = forward_verdict(returns), forward_verdict(returns, specs=10**9)
    assert (one.label, many.label, one.high) == ("beats", "no evidence", many.high)
    assert one.years_needed < many.years_needed
    assert f"likely to need about {many.years_needed:.1f} years" in many.answer
    assert "over 100 years" in forward_verdict(returns[:10], studied=0.1).answer


def test_with_no_cash_rate_a_bill_fund_is_no_edge():
    returns = world(np.random.default_rng(3), 5 * YEAR, 0, rate=0)
    returns[:, 0] = 0.04 / YEAR
    assert forward_verdict(returns).label != "beats"


def test_a_book_that_trades_every_day_has_365_of_them_in_its_year():
    market = np.tile([0.01, 0.01, -0.01, -0.01], 100)
    own = market + 0.0002 + np.tile([0.001, -0.001], 200)
    returns = np.column_stack([own, market, np.full(400, 0.0001)])
    assert forward_verdict(returns, year=365).alpha == pytest.approx(0.0002 * 365)
