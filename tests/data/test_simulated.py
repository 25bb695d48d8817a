import numpy as np
import pytest

from tarebook.data.simulated import MONTHLY_PAYOUT, simulated_fund_market, simulated_funds


@pytest.mark.parametrize(("half_life", "kept"), [(5, 0.5), (np.inf, 1.0)])
def test_discounts_revert_at_the_stated_speed(half_life, kept):
    table = simulated_funds(funds=20, days=2000, half_life=half_life)
    gap = np.log(table.close / table.nav).to_numpy().reshape(20, 2000)
    gap = gap - gap.mean(axis=1, keepdims=True)
    assert (gap[:, 5:] * gap[:, :-5]).sum() / (gap[:, :-5] ** 2).sum() == pytest.approx(
        kept, abs=0.03
    )


def test_the_market_is_labelled_and_its_actions_make_no_false_moves():
    market = simulated_fund_market(funds=10, days=2100)
    assert repr(market).startswith("SIMULATED")
    assert (market.actions.ratio == 2).any()
    assert abs(np.diff(np.log(market.close * market.return_factor), axis=0)).max() < 0.06
    growth = market.return_factor[-1] / market.split_factor[-1]
    assert growth == pytest.approx((1 - MONTHLY_PAYOUT) ** -100)


def test_a_seed_fixes_the_panel():
    one, same, other = (simulated_funds(2, 30, seed) for seed in (1, 1, 2))
    assert one.equals(same)
    assert not one.equals(other)
