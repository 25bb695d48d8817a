"""A made-up panel of closed-end funds, for trying out rules. It is evidence of nothing."""

from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd

from tarebook.calendar import LAST_DAY, get_calendar
from tarebook.data.load import load
from tarebook.market.market import Market

# Each fund's discount drifts back to its own level, closing half of any gap in this many days.
HALF_LIFE_DAYS = 120
DISCOUNT_STEP = 0.003
MONTHLY_PAYOUT = 0.005
SPLITS_A_DAY = 0.0002


def simulated_funds(
    funds: int = 30,
    days: int = 2520,
    seed: int = 0,
    start: str = "2010-01-04",
    half_life: float = HALF_LIFE_DAYS,
) -> pd.DataFrame:
    """A long as-traded table with close, nav, dividend, split and volume.

    With an infinite `half_life` a discount is a random walk, and says nothing about returns.
    """
    rng = np.random.default_rng(seed)
    dates, shape = get_calendar().between(start, LAST_DAY)[:days], (days, funds)
    shared = rng.normal(0.0003, 0.007, (days, 1)) * rng.uniform(0.5, 1.2, funds)
    growth = np.exp((shared + rng.normal(0, 0.003, shape)).cumsum(axis=0))
    gap, kept = rng.normal(0, DISCOUNT_STEP, shape), 0.5 ** (1 / half_life)
    for day in range(1, days):
        gap[day] += kept * gap[day - 1]
    paid = MONTHLY_PAYOUT * (np.arange(days)[:, None] % 21 == rng.integers(1, 21, funds))
    split = np.where((rng.random(shape) < SPLITS_A_DAY) & (paid == 0), 2.0, 1.0)
    split[0] = 1
    nav = rng.uniform(10, 25, funds) * growth * np.cumprod((1 - paid) / split, axis=0)
    close = nav * np.exp(gap + rng.uniform(-0.12, 0, funds))
    columns = {
        "close": close,
        "nav": nav,
        "dividend": close * paid / (1 - paid),
        "split": split,
        "volume": np.round(rng.lognormal(13, 0.4, shape) * split.cumprod(axis=0)),
    }
    names = [f"SIM{number:02}" for number in range(1, funds + 1)]
    index = pd.MultiIndex.from_product([names, pd.DatetimeIndex(dates)], names=["symbol", "date"])
    return pd.DataFrame({name: x.T.ravel() for name, x in columns.items()}, index).reset_index()


def simulated_fund_market(**options: Any) -> Market:
    """`simulated_funds` as a market, which says that it is simulated wherever it shows."""
    market = load(simulated_funds(**options))
    return replace(market, source="made-up closed-end funds", simulated=True)
