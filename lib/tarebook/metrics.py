"""Figures of merit for a NAV that opens at its seed."""

import numpy as np

from tarebook.calendar import TRADING_DAYS_PER_YEAR


def daily_returns(nav: np.ndarray) -> np.ndarray:
    """A book that has lost everything, as one on margin can, loses 100% and then has no returns."""
    left = np.maximum(nav, 0)
    return np.divide(left[1:], left[:-1], out=np.ones(len(nav) - 1), where=left[:-1] != 0) - 1


def annual_growth(nav: np.ndarray, days_per_year: int = TRADING_DAYS_PER_YEAR) -> float:
    """Compound growth, with years counted in trading days."""
    return float((max(nav[-1], 0) / nav[0]) ** (days_per_year / (len(nav) - 1)) - 1)


def volatility(returns: np.ndarray, days_per_year: int = TRADING_DAYS_PER_YEAR) -> float:
    """The annualised sample standard deviation."""
    return float(returns.std(ddof=1) * np.sqrt(days_per_year)) if len(returns) > 1 else np.nan


def sharpe(
    returns: np.ndarray,
    annual_rate: float | np.ndarray = 0.0,
    days_per_year: int = TRADING_DAYS_PER_YEAR,
) -> float:
    """Annualised, above a risk-free rate that compounds daily. NaN if the excess never varies."""
    excess = returns - daily_rate(annual_rate, days_per_year)
    risk = volatility(excess, days_per_year)
    return float(excess.mean() * days_per_year / risk) if risk > 1e-12 else np.nan


def sortino(
    returns: np.ndarray,
    annual_rate: float | np.ndarray = 0.0,
    days_per_year: int = TRADING_DAYS_PER_YEAR,
) -> float:
    """As `sharpe`, but risk is the root mean square of each day's shortfall from that rate."""
    excess = returns - daily_rate(annual_rate, days_per_year)
    risk = np.sqrt(np.square(np.minimum(excess, 0)).mean() * days_per_year)
    return float(excess.mean() * days_per_year / risk) if risk > 1e-12 else np.nan


def daily_rate(annual_rate: float | np.ndarray, days_per_year: int) -> np.ndarray:
    return np.power(1 + annual_rate, 1 / days_per_year) - 1


def drawdowns(nav: np.ndarray) -> np.ndarray:
    """Each day's fall from the highest NAV so far, the seed included."""
    return nav / np.maximum.accumulate(nav) - 1


def performance(
    nav: np.ndarray,
    annual_rate: float | np.ndarray = 0.0,
    days_per_year: int = TRADING_DAYS_PER_YEAR,
) -> dict[str, float]:
    returns, growth = daily_returns(nav), annual_growth(nav, days_per_year)
    deepest = float(drawdowns(nav).min())
    return {
        "total_return": float(nav[-1] / nav[0] - 1),
        "growth": growth,
        "volatility": volatility(returns, days_per_year),
        "sharpe": sharpe(returns, annual_rate, days_per_year),
        "sortino": sortino(returns, annual_rate, days_per_year),
        "calmar": growth / -deepest if deepest < -1e-12 else np.nan,
        "max_drawdown": deepest,
    }


def lead(active: np.ndarray, days_per_year: int) -> dict[str, float]:
    """The mean return above a benchmark, a year, and its ratio to its own volatility."""
    ratio = sharpe(active, 0.0, days_per_year)
    return {"active_return": float(active.mean() * days_per_year), "information_ratio": ratio}
