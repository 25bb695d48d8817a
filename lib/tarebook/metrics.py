"""Figures of merit for a NAV that opens at its seed."""

import numpy as np

from tarebook.calendar import TRADING_DAYS_PER_YEAR

# A risk this small is rounding.
NO_RISK = 1e-12


def daily_returns(nav: np.ndarray) -> np.ndarray:
    """A book that has lost everything, as one on margin can, loses 100% and then has no returns."""
    left = np.maximum(nav, 0)
    return np.divide(left[1:], left[:-1], out=np.ones(len(left[1:])), where=left[:-1] != 0) - 1


def annual_growth(nav: np.ndarray, days_per_year: int = TRADING_DAYS_PER_YEAR) -> float:
    """Compound growth, with years counted in trading days."""
    return float((max(nav[-1], 0) / nav[0]) ** (days_per_year / (len(nav) - 1)) - 1)


def volatility(returns: np.ndarray, days_per_year: int = TRADING_DAYS_PER_YEAR) -> float:
    """The annualised sample standard deviation."""
    return float(returns.std(ddof=1) * np.sqrt(days_per_year)) if len(returns) > 1 else np.nan


def sharpe(excess: np.ndarray, days_per_year: int) -> float:
    """Annualised, from returns above cash. NaN if they never vary."""
    return _for_risk(excess.mean() * days_per_year, volatility(excess, days_per_year))


def daily_rate(annual_rate: float | np.ndarray, days_per_year: int) -> np.ndarray:
    return np.power(1 + annual_rate, 1 / days_per_year) - 1


def drawdowns(nav: np.ndarray) -> np.ndarray:
    """Each day's fall from the highest NAV so far, the seed included."""
    return nav / np.maximum.accumulate(nav) - 1


def performance(nav: np.ndarray, cash: np.ndarray, days_per_year: int) -> dict[str, float]:
    """`cash` is what cash earned each day. docs/results.md defines each figure."""
    returns, growth = daily_returns(nav), annual_growth(nav, days_per_year)
    excess, deepest = returns - cash, float(drawdowns(nav).min())
    shortfall = np.sqrt(np.square(np.minimum(excess, 0)).mean() * days_per_year)
    return {
        "total_return": float(nav[-1] / nav[0] - 1),
        "growth": growth,
        "volatility": volatility(returns, days_per_year),
        "sharpe": sharpe(excess, days_per_year),
        "sortino": _for_risk(excess.mean() * days_per_year, shortfall),
        "calmar": _for_risk(growth, -deepest),
        "max_drawdown": deepest,
    }


def _for_risk(reward: float, risk: float) -> float:
    return float(reward / risk) if risk > NO_RISK else np.nan
