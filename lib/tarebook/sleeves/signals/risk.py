"""Signals from the shape of returns, and from how they move with the market."""

import numpy as np

from tarebook.market.view import MarketView
from tarebook.sleeves.signals.parts import (
    MONTH,
    YEAR,
    beta,
    centred,
    correlation,
    daily,
    highest,
    market,
    mean,
    published,
    residuals,
    spread,
)


@published("volatility", "Blitz and van Vliet 2007")
def low_volatility(view: MarketView) -> np.ndarray:
    """Low volatility of the year's daily returns."""
    return -spread(daily(view, YEAR))


@published("volatility", "Ang, Hodrick, Xing and Zhang 2006")
def low_residual_volatility(view: MarketView) -> np.ndarray:
    """Low volatility of what the month's market regression leaves."""
    return -spread(residuals(daily(view, MONTH)))


@published("volatility", "Bali, Cakici and Whitelaw 2011")
def low_best_day(view: MarketView) -> np.ndarray:
    """A small best day in the month: no lottery ticket."""
    return -highest(daily(view, MONTH))


@published("volatility", "Bali, Engle and Murray 2016")
def low_skew(view: MarketView) -> np.ndarray:
    """Low skewness of the month's daily returns."""
    returns = daily(view, MONTH)
    return -mean((centred(returns) / spread(returns)) ** 3)


@published("volatility", "Atilgan, Bali, Demirtas and Gunaydin 2020")
def thin_left_tail(view: MarketView) -> np.ndarray:
    """A mild third-worst day in the year, which is about the 1% value at risk."""
    returns = daily(view, YEAR)
    return np.where(np.isnan(mean(returns)), np.nan, np.partition(returns, 2, axis=0)[2])


@published("beta", "Frazzini and Pedersen 2014")
def low_beta(view: MarketView) -> np.ndarray:
    """Low beta to the market over the year."""
    returns = daily(view, YEAR)
    return -beta(returns, market(returns))


@published("beta", "Asness, Frazzini, Gormsen and Pedersen 2020")
def low_correlation(view: MarketView) -> np.ndarray:
    """Low correlation with the market over the year."""
    returns = daily(view, YEAR)
    return -correlation(returns, market(returns))


@published("beta", "Ang, Chen and Xing 2006")
def downside_beta(view: MarketView) -> np.ndarray:
    """Beta on the year's days when the market was below its mean."""
    returns = daily(view, YEAR)
    down = returns[centred(market(returns))[:, 0] < 0]
    return beta(down, market(down))


@published("beta", "Harvey and Siddique 2000")
def low_coskewness(view: MarketView) -> np.ndarray:
    """Doing badly, beyond beta, on the year's days when the market moved most."""
    returns = daily(view, YEAR)
    left, swing = residuals(returns), centred(market(returns)) ** 2
    return -mean(left * swing) / (spread(left) * mean(swing))


@published("beta", "Hou and Moskowitz 2005")
def price_delay(view: MarketView) -> np.ndarray:
    """The share of the year's fit to the market that comes from the market's day before."""
    returns = daily(view, YEAR + 1)
    factor = market(returns)
    late, prompt = (correlation(returns[1:], days) ** 2 for days in (factor[:-1], factor[1:]))
    return late / (late + prompt)
