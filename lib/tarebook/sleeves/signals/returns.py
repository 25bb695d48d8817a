"""Signals from past returns: momentum, reversal, trend and seasonality."""

import numpy as np

from tarebook.market.view import MarketView
from tarebook.sleeves.signals.parts import (
    MONTH,
    WEEK,
    YEAR,
    daily,
    highest,
    mean,
    published,
    residuals,
    spread,
    window,
)


@published("momentum", "Jegadeesh and Titman 1993")
def momentum_12_1(view: MarketView) -> np.ndarray:
    """The year's return, without its last month."""
    return view.ret(YEAR, skip=MONTH)


@published("momentum", "Jegadeesh and Titman 1993")
def momentum_6_1(view: MarketView) -> np.ndarray:
    """The half year's return, without its last month."""
    return view.ret(6 * MONTH, skip=MONTH)


@published("momentum", "Novy-Marx 2012")
def intermediate_momentum(view: MarketView) -> np.ndarray:
    """The return from twelve months ago to six months ago."""
    return view.ret(YEAR, skip=6 * MONTH)


@published("momentum", "Blitz, Huij and Martens 2011")
def residual_momentum(view: MarketView) -> np.ndarray:
    """Momentum in what a three-year market regression leaves, over its volatility."""
    recent = residuals(daily(view, 3 * YEAR))[-YEAR:-MONTH]
    return mean(recent) / spread(recent)


@published("momentum", "Rachev, Jasic, Stoyanov and Fabozzi 2007")
def sharpe_momentum(view: MarketView) -> np.ndarray:
    """The half year's mean daily return over its volatility."""
    returns = daily(view, 6 * MONTH)
    return mean(returns) / spread(returns)


@published("momentum", "Da, Gurun and Warachka 2014")
def steady_momentum(view: MarketView) -> np.ndarray:
    """Up days less down days in the year, without its last month: gains made in small steps."""
    return mean(np.sign(daily(view, YEAR)[:-MONTH]))


@published("momentum", "Lou, Polk and Skouras 2019", "open")
def overnight_momentum(view: MarketView) -> np.ndarray:
    """The month's return from each close to the next open, which is said to recur overnight."""
    return mean(np.log(window(view, MONTH, "open") / window(view, MONTH + 1)[:-1]))


@published("reversal", "Lehmann 1990")
def weekly_reversal(view: MarketView) -> np.ndarray:
    """The week's loss."""
    return -view.ret(WEEK)


@published("reversal", "Jegadeesh 1990")
def monthly_reversal(view: MarketView) -> np.ndarray:
    """The month's loss."""
    return -view.ret(MONTH)


@published("reversal", "Blitz, Huij, Lansdorp and Verbeek 2013")
def residual_reversal(view: MarketView) -> np.ndarray:
    """The month's loss in what a three-year market regression leaves, over its volatility."""
    left = residuals(daily(view, 3 * YEAR))
    return -mean(left[-MONTH:]) / spread(left)


@published("reversal", "De Bondt and Thaler 1985")
def long_term_reversal(view: MarketView) -> np.ndarray:
    """The loss from three years ago to one year ago."""
    return -view.ret(3 * YEAR, skip=YEAR)


@published("reversal", "Wilder 1978")
def oversold(view: MarketView) -> np.ndarray:
    """One less the 14-day relative strength index, as a fraction and with plain averages."""
    changes = np.diff(window(view, 15), axis=0)
    return mean(np.maximum(-changes, 0)) / mean(abs(changes))


@published("trend", "George and Hwang 2004")
def near_year_high(view: MarketView) -> np.ndarray:
    """The close over the year's highest close."""
    closes = window(view, YEAR)
    return closes[-1] / highest(closes)


@published("trend", "Brock, Lakonishok and LeBaron 1992")
def above_average(view: MarketView) -> np.ndarray:
    """The close over its 200-day average."""
    closes = window(view, 200)
    return closes[-1] / mean(closes)


@published("trend", "Avramov, Kaplanski and Subrahmanyam 2021")
def average_distance(view: MarketView) -> np.ndarray:
    """The 21-day average close over the 200-day average."""
    closes = window(view, 200)
    return mean(closes[-MONTH:]) / mean(closes)


@published("seasonality", "Heston and Sadka 2008")
def same_month(view: MarketView) -> np.ndarray:
    """The mean return of the coming month in each of the last three years."""
    return np.mean([view.ret(ago * YEAR, skip=ago * YEAR - MONTH) for ago in (1, 2, 3)], axis=0)
