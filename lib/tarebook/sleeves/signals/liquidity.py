"""Signals from volume and from the cost of trading."""

import numpy as np

from tarebook.market.view import MarketView
from tarebook.sleeves.signals.parts import MONTH, WEEK, YEAR, daily, mean, published, spread, window


@published("liquidity", "Amihud 2002", "volume")
def illiquidity(view: MarketView) -> np.ndarray:
    """The year's mean absolute return for each dollar traded."""
    return mean(abs(daily(view, YEAR)) / _dollars(view, YEAR))


@published("liquidity", "Brennan, Chordia and Subrahmanyam 1998", "volume")
def low_dollar_volume(view: MarketView) -> np.ndarray:
    """Few dollars traded in the month before last."""
    return -np.log(mean(_dollars(view, 2 * MONTH)[:MONTH]))


@published("liquidity", "Chordia, Subrahmanyam and Anshuman 2001", "volume")
def steady_volume(view: MarketView) -> np.ndarray:
    """Little variation in the year's daily dollar volume, for its size."""
    dollars = _dollars(view, YEAR)
    return -spread(dollars) / mean(dollars)


@published("liquidity", "Gervais, Kaniel and Mingelgrin 2001", "volume")
def volume_surge(view: MarketView) -> np.ndarray:
    """The week's volume over that of the nine weeks before."""
    volume = window(view, 10 * WEEK, "volume")
    return mean(volume[-WEEK:]) / mean(volume[:-WEEK])


@published("liquidity", "Amihud and Mendelson 1986; Abdi and Ranaldo 2017", "high", "low")
def wide_spread(view: MarketView) -> np.ndarray:
    """The month's bid-ask spread, estimated from where closes lie in their two days' ranges."""
    high, low, close = (np.log(window(view, MONTH + 1, name)) for name in ("high", "low", "close"))
    middle = (high + low) / 2
    return mean(2 * np.sqrt(np.maximum((close - middle)[:-1] * (close[:-1] - middle[1:]), 0)))


def _dollars(view: MarketView, days: int) -> np.ndarray:
    """Dollar volume. A day with none is unknown, as feeds write zero for missing."""
    dollars = window(view, days, "volume") * window(view, days)
    return np.where(dollars > 0, dollars, np.nan)
